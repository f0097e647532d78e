"""Tools that change state or end a call, sub-agents, fallback, checks and compaction."""

from dataclasses import dataclass

import pytest

from open_scaffold import (
    AgentError,
    Budget,
    BudgetExceeded,
    Compact,
    DefinitionError,
    Message,
    Price,
    ProviderError,
    Rejected,
    Usage,
    agent,
    context,
    durable,
    human,
    partial_output,
    resume,
    run,
    tool,
    verify,
)
from open_scaffold.domain.tokens import request_tokens
from open_scaffold.providers import Reply
from open_scaffold_testing import ManualClock, check_every_prefix
from tests.core.agents.parts import Script, SkippingClock, call, helper, using
from tests.support.flows import names, one_phase, payloads, scripted


@dataclass
class Seat:
    row: int


async def book(row: int) -> Seat:
    return Seat(row)


async def seats() -> list[int]:
    return context().state["out"]


booking = tool(book, update=lambda seat, draft, *_: draft["out"].append(seat.row))


async def test_a_tools_update_is_seen_by_the_next_turn():
    async with scripted(model := Script([call("book", row=2), call("book", row=1)], call("seats"))) as runtime:
        forks = await check_every_prefix(flow := using(booking, seats), runtime=runtime)
        assert await runtime.sessions.state(forks[0].id) == {"out": [2, 1, "Done"]}
        assert (await verify(flow, forks[0].id, runtime=runtime)).ok
    assert model.told[-1] == "[2,1]"


async def test_in_a_fan_out_a_tools_update_waits_its_turn():
    work = helper(booking, seats, prompt=lambda state, item: "Go.")
    flow = one_phase(run=work, for_each=lambda state: "ab", parallel=2)
    async with scripted(model := Script(call("book", row=2), call("seats"))) as runtime:
        forks = await check_every_prefix(flow, runtime=runtime)
        assert await runtime.sessions.state(forks[0].id) == {"out": [2, "Done", 2, "Done"]}
        assert (await verify(flow, forks[0].id, runtime=runtime)).ok
    assert model.told[-1] == "[]"


async def test_a_tools_update_is_applied_also_when_its_agent_then_fails():
    work = helper(booking, max_turns=1, prompt=lambda state, item: "Go.")
    async with scripted(Script(call("book", row=2), call("book", row=3))) as runtime:
        for handler in ({"on_item_error": lambda *_: None}, {"on_error": lambda *_: "done"}):
            result = await run(one_phase(run=work, for_each=lambda state: "a", **handler), runtime=runtime)
            assert result.state["out"] == [2]


async def test_a_final_tool_ends_the_call_with_its_result_but_not_when_it_fails():
    got = []
    flow = using(tool(book, final=True), update=lambda seat, draft: got.append(seat))
    async with scripted(model := Script(call("book", row="x"), call("book", row=4))) as runtime:
        await run(flow, runtime=runtime)
    assert (got, len(model.requests)) == ([Seat(4)], 2)


async def test_a_tool_with_a_schema_of_its_own():
    def echo(**arguments):
        return arguments

    schema = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
    async with scripted(model := Script([call("echo", n=1), call("echo", n="x")])) as runtime:
        await run(using(tool(echo, parameters=schema)), runtime=runtime)
    assert model.told[0] == '{"n":1}' and model.results[1].is_error
    with pytest.raises(DefinitionError, match="JSON Schema"):
        tool(echo, parameters={"properties": 3})


async def test_an_approval_that_times_out_is_a_denial():
    flow = using(tool(book, approval=True, approval_timeout=60))
    async with scripted(model := Script(call("book", row=1)), clock=(clock := ManualClock())) as runtime:
        await run(flow, runtime=runtime, session_id="s")
        clock.advance(61)
        await resume(flow, "s", runtime=runtime)
    assert "in time" in model.told[0] and model.results[0].is_error


def delegating(request):
    """Calls the agent's first tool once, and then repeats what that said."""
    if request.messages[-1].role == "tool":
        return Reply(request.messages[-1].text, usage=Usage(10))
    name = request.tools[0].name
    return Reply(tool_calls=[call(name, row=7) if name == "book" else call(name, input="Go.")], usage=Usage(10))


async def test_an_approval_three_sub_agents_deep_is_answered_at_the_top():
    below = tool(book, approval=True)
    for name in ("third", "second", "first"):
        below = tool(agent(name, model="fake:m", tools=[below]))
    async with scripted(delegating, quiet_time=0.2) as runtime:
        waiting = await run(using(below), runtime=runtime, session_id="s")
        await runtime.sessions.respond("s", True, waiting.pending[0].id)
        result = await resume(using(below), "s", runtime=runtime)
        assert (result.state["out"], result.usage.tokens) == (['{"row":7}'], 80)
        with pytest.raises(BudgetExceeded):
            await run(using(below), runtime=runtime, session_id="poor", budget=Budget(tokens=25))
        assert (await resume(using(below), "poor", runtime=runtime, budget=Budget(tokens=99))).usage.tokens == 40


async def test_a_workflow_as_a_tool_takes_the_fields_of_its_input():
    @durable
    async def move(seat: Seat) -> int:
        """Move to another row."""
        return seat.row + 1

    async with scripted(model := Script(call("move", row=1))) as runtime:
        await run(using(tool(move)), runtime=runtime)
    assert model.told == ["2"] and model.requests[0].tools[0].description == "Move to another row."


async def test_a_sub_agent_that_calls_itself_stops_and_the_model_is_told():
    endless = agent("endless", model="fake:m", tools=lambda _: [tool(endless)])
    async with scripted(delegating) as runtime:
        assert "the limit is 12" in (await run(using(tool(endless)), runtime=runtime)).state["out"][0]


async def test_a_turn_falls_back_at_once_and_is_priced_by_the_model_that_answered():
    booked, script = [], Script(call("note"), usage=Usage(1_000_000))

    async def note():
        booked.append(1)

    async def model(request):
        if request.model == "fake:first" and len(request.messages) > 1:
            raise ProviderError("RATE_LIMITED", retry_after=0)
        return await script(request)

    prices = {"fake:first": Price(input=1, output=0), "fake:second": Price(input=10, output=0)}
    async with scripted(model, prices=prices, clock=(clock := SkippingClock())) as runtime:
        result = await run(using(note, model=["fake:first", "fake:second"]), runtime=runtime)
    assert (result.usage.usd, booked, clock.waits) == (11, [1], [])


async def test_the_list_is_retried_as_a_whole_while_any_model_may_recover():
    asked = []

    def model(request):
        asked.append(request.model_name)
        if len(asked) < 5:
            raise ProviderError("NETWORK" if request.model_name == "a" else "AUTH_FAILED")
        return Reply("ok", model="fake:proxy")

    async with scripted(model, clock=SkippingClock()) as runtime:
        await run(using(model=["fake:a", "fake:b"]), runtime=runtime, session_id="s")
        assert (await payloads(runtime, "s", "agent:completed"))[0].model == "fake:proxy"
    assert asked == list("ababa")


async def test_a_check_sends_its_reason_back_and_may_ask_a_person():
    async def check(text):
        if text == "1":
            raise Rejected("Too few.")
        await context().ask(human.approval(f"Is {text} right?"))

    async with scripted(lambda request: str(len(request.messages)), quiet_time=0.2) as runtime:
        forks = await check_every_prefix(using(check=check), runtime=runtime, answers=[True])
        assert await runtime.sessions.state(forks[0].id) == {"out": ["3"]}
        verdicts = await payloads(runtime, forks[0].id, "agent:checked")
    assert "Too few." in verdicts[0].rejected and verdicts[1].rejected is None


@pytest.mark.parametrize(("check", "words"), [(lambda text: False, "rejected 4"), (lambda text: 1 / 0, "check raised")])
async def test_a_check_that_never_passes_is_a_typed_error_and_can_be_mended(check, words):
    async with scripted() as runtime:
        with pytest.raises(AgentError, match=words):
            await run(using(check=check), runtime=runtime, session_id="s")
        assert (await resume(using(check=lambda text: None), "s", runtime=runtime)).status == "completed"


@pytest.mark.parametrize("in_function", [False, True])
async def test_a_check_that_raises_keeps_its_finished_calls_for_the_resume(in_function):
    ran = []

    async def test(name):
        ran.append(name)
        if ran == ["paid", "flaky"]:
            raise OSError("Try again.")

    async def check(text):
        await context().call(test, "paid")
        await context().call(test, "flaky")

    @durable
    async def function():
        return await context().run(helper(check=check))

    flow = function if in_function else using(check=check)
    async with scripted(model := Script()) as runtime:
        with pytest.raises(Exception, match="Try again"):
            await run(flow, runtime=runtime, session_id="s")
        unchecked = await runtime.sessions.fork("s")
        assert (await resume(flow, "s", runtime=runtime)).status == "completed"
        assert in_function or (await resume(using(), unchecked.id, runtime=runtime)).status == "completed"
    assert (ran, len(model.requests)) == (["paid", "flaky", "flaky"], 1)


class Narrow(list):
    """A model with a small window, which calls a tool `turns` times."""

    def __init__(self, window, turns=0):
        self.window, self.turns, self.summaries = window, turns, []

    async def __call__(self, request):
        if request_tokens(request) > self.window:
            raise ProviderError("CONTEXT_EXCEEDED")
        if request.model == "fake:summary":
            self.summaries.append(request.prompt)
            return f"Summary {len(self.summaries)}."
        assert request.messages[0].role == "user"
        self.append(request)
        return Reply(tool_calls=[call("read")]) if len(self) <= self.turns else "word " * 20


async def read():
    return "word " * 40


@pytest.mark.parametrize("tokens", [800, None])
async def test_a_long_tool_loop_stays_inside_the_window(tokens):
    flow = using(read, max_turns=100, compact=Compact(tokens=tokens, model="fake:summary"))
    async with scripted(model := Narrow(1_000, turns=60)) as runtime:
        await run(flow, runtime=runtime, session_id="s")
        log = await runtime.sessions.events("s")
        last = max(event.position for event in log if event.name == "agent:continued")
        assert (await runtime.sessions.prompt("s", last)).messages == model[-1].messages
    assert len(model) == 61 and 3 <= len(model.summaries) == len(set(model.summaries)) < 25
    assert all(request.messages[1].role != "tool" for request in model[1:])


async def test_later_calls_use_a_summary_and_the_state_keeps_everything():
    talk = helper(
        prompt=lambda state: [*state["out"], Message("user", "More?")],
        transcript=lambda messages, draft: draft["out"].extend([{"role": "user", "content": "More?"}, *messages]),
        update=None,
        compact=Compact(tokens=500, model="fake:summary"),
    )
    async with scripted(model := Narrow(700)) as runtime:
        result = await run(one_phase(run=talk, until=lambda state: len(state["out"]) >= 120), runtime=runtime)
    assert len(result.state["out"]) == 120 and 3 <= len(model.summaries) <= 8


async def test_one_message_larger_than_the_window_is_a_typed_error():
    async with scripted(Narrow(100)) as runtime:
        with pytest.raises(AgentError) as raised:
            await run(using(prompt="word " * 1000, compact=Compact(tokens=80)), runtime=runtime, session_id="s")
        assert raised.value.code == "CONTEXT_EXCEEDED" and "agent:compacted" not in await names(runtime, "s")


@pytest.mark.parametrize(
    ("text", "value"),
    [("", None), ('<think>{"a', None), ('```json\n{"a": [1, "tw', {"a": [1, "tw"]}), ('{"a": 1}\n```', {"a": 1})],
)
def test_partial_output(text, value):
    assert partial_output(text) == value
