from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import attrs
import pytest

from open_scaffold import (
    Budget,
    DefinitionError,
    Retry,
    Usage,
    agent,
    append,
    assign,
    human,
    phase,
    run,
    step,
    subflow,
    workflow,
)
from tests.support.flows import Post, blog, one_phase, scripted, writer

done = phase.terminal()
noop = step("noop", run=lambda state: None)


@dataclass
class Other:
    n: int = 0


async def awaits(state):
    return True


WRONG = {
    "Did you mean 'done'": lambda: workflow("w", initial_state={}, phases={"a": phase(next="dnoe"), "done": done}),
    "start_phase is 'b'": lambda: workflow("w", initial_state={}, phases={"a": done}, start_phase="b"),
    "renamed.'old'. is 'gone'": lambda: workflow("w", initial_state={}, phases={"a": done}, renamed={"old": "gone"}),
    "Did you mean 'topic'": lambda: one_phase(Post(), flow={"start": assign("topik")}),
    "Did you mean 'notes'": lambda: one_phase(Post(), run=step("s", run=str, update=append("note"))),
    "Did you mean 'count'": lambda: one_phase({"count": 0}, run=step("s", run=str, update=assign("cuont"))),
    "needs a list": lambda: one_phase(Post(), run=step("s", run=str, update=append("text"))),
    "Did you mean 'prompt'": lambda: agent("a", model="x:y", promt="hi"),
    "all else is by keyword": lambda: agent("a", "x:y", "hi"),
    "model must be text": lambda: agent("a", model="", prompt="hi"),
    "prompt must be str or a function": lambda: agent("a", model="x:y", prompt=3),
    "name of a step": lambda: step("", run=str),
    "run must be a function": lambda: step("s", run=None),
    "timeout must be seconds": lambda: step("s", run=str, timeout=-1),
    "retry must be a Retry": lambda: step("s", run=str, retry=3),
    "output is not a type that can be stored": lambda: step("s", run=str, output=type(open)),
    "attempts must be a whole number": lambda: Retry(attempts=0),
    "takes no 'attemps'. Did you mean 'attempts'": lambda: Retry(attemps=3),
    "usd must be a number": lambda: Budget(usd=-1),
    "tokens must be a whole number": lambda: Budget(tokens=1.5),
    "not True": lambda: Budget(usd=True),
    "Did you mean 'tokens'": lambda: Budget(token=5),
    "Budget.*All is by keyword": lambda: Budget(5),
    "Did you mean 'input_tokens'": lambda: Usage(inputTokens=5),
    "Did you mean 'failed'": lambda: phase.terminal(faild=True),
    "failed must be a bool": lambda: phase.terminal("done"),
    r"start_phase is \['a'\]": lambda: workflow("w", initial_state={}, phases={"a": done}, start_phase=["a"]),
    "has no signature": lambda: agent("a", model="x:y", prompt="hi", tools=[dict]),
    "next is missing": lambda: phase(run=noop),
    "Wrap a function": lambda: phase(run=print, next="x"),
    "Wrap it: subflow": lambda: phase(run=blog, next="x"),
    "takes a workflow": lambda: subflow(noop),
    "for_each needs run": lambda: phase(for_each=list, next="x"),
    "parallel needs for_each": lambda: phase(run=noop, parallel=2, next="x"),
    "on_response needs human": lambda: phase(on_response=assign("x"), next="x"),
    r"called as run\(state, item\)": lambda: phase(run=noop, for_each=list, next="x"),
    "until must be a plain function": lambda: phase(until=awaits, next="x"),
    "options is empty": lambda: human.choice("?", []),
    "is not one of": lambda: human.choice("?", ["a"], timeout=1, default="b"),
    "timeout and default go together": lambda: human.approval("?", timeout=5),
    "the default": lambda: human.approval("?", timeout=5, default="yes"),
    "either phases, or agent": lambda: workflow("w", initial_state={}),
    "Pass an instance": lambda: workflow("w", initial_state=Post, agent=writer),
    "initial_state must be": lambda: workflow("w", initial_state=[1], agent=noop),
    "written for Post": lambda: workflow("w", initial_state=Other(), agent=writer),
    "must be made by phase": lambda: workflow("w", initial_state={}, phases={"a": noop}),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_definition_names_its_fault(message):
    with pytest.raises(DefinitionError, match=message):
        WRONG[message]()


def test_definitions_are_immutable():
    for definition, name in ((writer, "model"), (blog, "name"), (blog.phases["write"], "next")):
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(definition, name, "other")
    with pytest.raises(TypeError):
        blog.phases["extra"] = done


def test_a_workflow_keeps_its_own_copy_of_the_initial_state():
    state = {"out": []}
    flow = one_phase(state)
    state["out"].append(1)
    assert flow.initial_state == {"out": []}


async def test_a_budget_of_1e6_tokens_is_read_back():
    async with scripted(lambda request: "") as runtime:
        result = await run(one_phase({}, flow={"budget": Budget(tokens=1e6)}), runtime=runtime)
        assert (await runtime.sessions.get(result.session_id)).budget == Budget(tokens=1_000_000)
        assert await runtime.sessions.events(result.session_id)


def test_a_steps_output_needs_only_its_return_annotation_resolved():
    def typed(state: "OnlyForTheTypeChecker") -> "list[Other]": ...  # noqa: F821

    def unknown(state) -> "attrs.Missing": ...

    assert step("s", run=typed).output == list[Other]
    assert step("s", run=unknown).output is Any


def test_durations_are_seconds_or_timedeltas():
    assert step("s", run=str, timeout=timedelta(minutes=2)).timeout == step("s", run=str, timeout=120).timeout == 120


def test_backoff_doubles_up_to_its_cap_with_bounded_jitter():
    retry = Retry(attempts=9, backoff=2, max_backoff=10)
    assert [retry.delay(failures, 0) for failures in (1, 2, 3, 4, 5000)] == [2, 4, 8, 10, 10]
    assert retry.delay(1, 1) == 2.5
