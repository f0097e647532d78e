import sys
import threading
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

import anyio
import pytest

from open_scaffold import (
    AgentError,
    Image,
    Message,
    ProviderError,
    Retry,
    Text,
    ToolError,
    agent,
    append,
    context,
    execute,
    open_runtime,
    resume,
    run,
    tool,
)
from open_scaffold.providers import Reply, ToolCall
from open_scaffold_testing.clock import ManualClock
from tests.core.agents.parts import Script, SkippingClock, call, helper, until, using
from tests.support.flows import names, one_phase, payloads, scripted

PICTURE = Image.from_bytes(b"\x89PNG")


async def add(a: int, b: int) -> int:
    return a + b


async def test_each_turn_and_each_tool_call_is_logged():
    model = Script(call("add", a=1, b=2), call("add", a=3, b=4))
    async with scripted(model) as runtime:
        result = await run(using(add), runtime=runtime)
        logged = [name for name in await names(runtime, result.session_id) if name.startswith(("agent", "tool"))]
    turn = ["agent:replied", "tool:called", "tool:result", "agent:continued"]
    assert logged == ["agent:started", *turn, *turn, "agent:completed"]
    assert (result.state["out"], model.told) == (["Done"], ["3", "7"])
    asked = [each.id for message in model.requests[-1].messages for each in message.tool_calls]
    assert asked == [message.tool_call_id for message in model.results]
    assert len(set(asked)) == 2


async def test_calls_of_one_turn_run_side_by_side_and_are_told_in_the_order_asked():
    finished = []

    async def wait(turn: int):
        await until(lambda: len(finished) == turn)
        finished.append(turn)
        return turn

    model = Script([call("wait", turn=turn) for turn in (2, 1, 0)])
    async with scripted(model) as runtime:
        await run(using(wait), runtime=runtime)
    assert (finished, model.told) == ([0, 1, 2], ["2", "1", "0"])


async def test_sync_tools_run_side_by_side_on_threads():
    barrier = threading.Barrier(3)

    def meet():
        return barrier.wait(60)

    model = Script([call("meet")] * 3)
    async with scripted(model) as runtime:
        await run(using(meet), runtime=runtime)
    assert sorted(model.told) == ["0", "1", "2"]


@pytest.mark.parametrize("text", ["Let me see.", ""])
async def test_text_before_a_tool_call_does_not_end_the_call(text):
    async def model(request):
        if request.messages[-1].role == "tool":
            yield request.messages[-1].content
        else:
            yield text
            yield Reply(tool_calls=[call("add", a=1, b=1)])

    class Observer(list):
        def streamed(self, chunk):
            self.append((chunk.turn, chunk.delta))

    async with scripted(model) as runtime:
        assert (await run(using(add), runtime=runtime, observer=(seen := Observer()))).state["out"] == ["2"]
    assert seen == [(1, text)] * bool(text) + [(2, "2")]


async def in_a_task_group():
    async def fail():
        raise KeyError("inner")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(fail)


def failing(how: str):
    if how == "group":
        return in_a_task_group()
    if how == "exit":
        sys.exit(3)
    raise {"plain": ValueError("lone \ud800"), "typed": ToolError("No such order."), "stop": StopIteration()}[how]


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        (call("ad", a=1), "There is no tool 'ad'. Did you mean 'add'?"),
        (call("add", a=1), "'b'"),
        (call("add", a=1, b="two"), "two"),
        (call("add", a=1, b=2, c=3), "'c'"),
        (ToolCall("add", '{"a": 1, "b'), "not a JSON object"),
        (ToolCall("add", [1, 2]), "not a JSON object"),
        (call("failing", how="plain"), "Tool 'failing' failed: ValueError: lone \ufffd"),
        (call("failing", how="typed"), "No such order."),
        (call("failing", how="stop"), "StopIteration"),
        (call("failing", how="exit"), "sys.exit(3)"),
        (call("failing", how="group"), "KeyError: 'inner'"),
    ],
)
async def test_what_goes_wrong_is_told_to_the_model_which_can_try_again(asked, told):
    model = Script(asked, call("add", a=1, b=2))
    async with scripted(model) as runtime:
        assert (await run(using(add, failing), runtime=runtime)).status == "completed"
    assert [message.is_error for message in model.results] == [True, False]
    assert told in model.told[0]


class Markup(str):
    pass


@dataclass
class Order:
    placed: date
    total: Decimal


def circular():
    (loop := []).append(loop)
    return loop


async def told_of(value):
    model = Script(call("give"))
    async with scripted(model) as runtime:
        await run(using(tool(lambda: value, name="give")), runtime=runtime)
    return model.results[0]


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (None, "null"),
        ("", ""),
        ("nul \0 lone \ud800", "nul \0 lone \ufffd"),
        (Markup("<b>"), "<b>"),
        (Order(date(2030, 1, 2), Decimal("1.10")), '{"placed":"2030-01-02","total":"1.10"}'),
        ({1: ("é",)}, '{"1":["é"]}'),
        (PICTURE, [PICTURE]),
        (["A chart:", PICTURE], [Text("A chart:"), PICTURE]),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_results_become_text_or_parts(value, content):
    message = await told_of(value)
    assert (message.content, message.is_error) == (content, False)


async def test_a_gap_in_a_result_is_told_as_null():
    assert (await told_of([{"x": float("nan")}])).content == '[{"x":null}]'


@pytest.mark.parametrize("make", [object, circular, lambda: Image("x" * 20_000_001)])
async def test_a_result_that_cannot_be_stored_is_told_as_such(make):
    message = await told_of(make())
    assert message.is_error
    assert message.content.startswith("The tool ran, but its result cannot be stored")


@pytest.mark.parametrize("make", [lambda: "x" * 10**6, lambda: ["x" * 10**5] * 9, lambda: [Text("x" * 10**5)] * 9])
async def test_a_huge_result_is_cut(make):
    text = (await told_of(make())).text
    assert 200_000 < len(text) < 200_200
    assert text.endswith("Ask for less.]")


async def test_max_turns_fails_the_call_and_a_larger_one_goes_on_from_there():
    model = Script(*(call("add", a=turn, b=0) for turn in range(4)))
    async with scripted(model) as runtime:
        with pytest.raises(AgentError, match="max_turns=3") as failure:
            await run(using(add, max_turns=3), runtime=runtime, session_id="s")
        assert (failure.value.code, len(model.requests)) == ("MAX_TURNS", 3)
        assert (await resume(using(add, max_turns=5), "s", runtime=runtime)).state["out"] == ["Done"]
        assert len(await payloads(runtime, "s", "tool:called")) == 4
    assert len(model.requests) == 5


async def test_a_failure_in_turn_30_repeats_none_of_the_first_29(tmp_path):
    script = Script(*(call("add", a=turn, b=0) for turn in range(30)))

    async def failing_late(request):
        if len(script.requests) == 29:
            raise ProviderError("AUTH_FAILED")
        return await script(request)

    async with scripted(failing_late, tmp_path / "db") as runtime:
        with pytest.raises(AgentError):
            await run(using(add), runtime=runtime, session_id="s")
    async with scripted(script, tmp_path / "db") as runtime:
        await resume(using(add), "s", runtime=runtime)
        assert len(await payloads(runtime, "s", "tool:called")) == 30
    assert (len(script.requests), script.told) == (31, [str(turn) for turn in range(30)])


async def test_a_tool_is_retried_with_one_key_and_its_last_failure_is_told():
    seen = []

    async def flaky(works_at: int):
        seen.append((context().key, context().attempt))
        if context().attempt < works_at:
            raise ConnectionError("down")
        return "up"

    model = Script(call("flaky", works_at=3), call("flaky", works_at=4))
    async with scripted(model, clock=SkippingClock()) as runtime:
        await run(using(tool(flaky, retry=Retry(attempts=3))), runtime=runtime)
    assert model.told == ["up", "Tool 'flaky' failed: ConnectionError: down"]
    assert seen == [(key, attempt) for key in (seen[0][0], seen[-1][0]) for attempt in (1, 2, 3)]
    assert seen[0][0] != seen[-1][0]


async def test_a_timeout_is_told_to_the_model():
    async def stuck():
        await anyio.sleep_forever()

    model = Script(call("stuck"))
    async with scripted(model) as runtime:
        await run(using(tool(stuck, timeout=0.01)), runtime=runtime)
    assert "timed out after 0.01 s" in model.told[0]


async def test_a_long_tool_is_not_started_a_second_time(tmp_path):
    starts, may_end, clock = [], anyio.Event(), ManualClock()

    async def slow():
        starts.append(1)
        await may_end.wait()

    flow, probe = using(slow), one_phase(name="probe")
    async with (
        scripted(Script(call("slow")), tmp_path / "db", clock=clock) as first,
        scripted(Script(call("slow")), tmp_path / "db", clock=clock) as second,
        execute(flow, runtime=first) as execution,
    ):
        await until(lambda: starts)
        clock.advance(30 * 86_400)
        async with second.worker([flow, probe]):
            await second.sessions.wait_for((await second.sessions.start("probe")).id, "workflow:completed")
            may_end.set()
            assert (await execution.result()).status == "completed"
    assert starts == [1]


async def test_pause_lets_a_tool_finish_and_sends_no_further_turn():
    async def pausing():
        await context().sessions.pause(context().session_id)
        return "finished"

    model = Script(call("pausing"))
    async with scripted(model) as runtime:
        paused = await run(using(pausing), runtime=runtime)
        assert (paused.status, len(model.requests)) == ("paused", 1)
        await resume(using(), paused.session_id, runtime=runtime)
    assert model.told == ["finished"]


async def test_tools_may_depend_on_the_state_and_the_item():
    def offered(state, item):
        return [tool(lambda: f"{item} {context().state['out']}", name="which")]

    def model(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else Reply(tool_calls=[call("which")])

    async with scripted(model) as runtime:
        result = await run(one_phase(run=helper(tools=offered), for_each=lambda s: "ab", parallel=2), runtime=runtime)
    assert result.state["out"] == ["a []", "b []"]


@dataclass
class Chat:
    history: list[Message] = field(default_factory=list)


@pytest.mark.parametrize("typed", [True, False])
async def test_a_transcript_holds_tool_turns_and_images_and_prompt_takes_it_back(typed, tmp_path):
    question = Message("user", [Text("What is this?"), PICTURE])

    def history(state):
        return state.history if typed else state["history"]

    chat = agent(
        "chat",
        model="fake:m",
        prompt=lambda state: [question, *history(state)],
        tools=[add, tool(lambda: PICTURE, name="draw")],
        transcript=append("history"),
    )
    flow = one_phase(Chat() if typed else {"history": []}, run=chat, until=lambda state: len(history(state)) > 5)
    model = Script([call("add", a=1, b=2), call("draw"), call("nothing")])
    async with scripted(model) as runtime:
        await run(flow, runtime=runtime)
    assert model.requests[0].messages == [question]
    assert model.requests[2].messages == [*model.requests[1].messages, Message("assistant", "Done")]
    assert model.told[:2] == ["3", [PICTURE]]


async def test_a_typed_output_follows_tools():
    def model(request):
        last = request.messages[-1]
        return f"[{last.content}]" if last.role == "tool" else Reply(tool_calls=[call("add", a=1, b=2)])

    async with scripted(model) as runtime:
        assert (await run(using(add, output=list[int]), runtime=runtime)).state["out"] == [[3]]


async def test_a_recorded_loop_plays_back_with_no_provider(tmp_path):
    async with scripted(Script([call("add", a=1, b=2)] * 2), recordings=tmp_path / "tape") as runtime:
        await run(using(add), runtime=runtime)
    async with open_runtime(":memory:", mode="playback", recordings=tmp_path / "tape") as runtime:
        played = await run(using(add), runtime=runtime)
        assert [each.content for each in await payloads(runtime, played.session_id, "tool:result")] == ["3", "3"]
    assert played.state["out"] == ["Done"]
