"""What reaches sub-agents three deep and side by side, and what becomes of those that fail or never stop."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from open_scaffold import (
    Budget,
    BudgetExceeded,
    CannotResume,
    ProviderError,
    Retry,
    Usage,
    WorkflowError,
    agent,
    human,
    resume,
    run,
    tool,
    verify,
)
from open_scaffold.engine.calls import subagents
from open_scaffold.providers import Reply
from tests.core.agents.parts import Script, SkippingClock, call, helper, until, using
from tests.support.flows import collect, one_phase, scripted

WIDTH = 3


def three_deep(leaf, system="Be brief."):
    below = tool(agent("third", model="fake:m", system=system, tools=[leaf]))
    for name in ("second", "first"):
        below = tool(agent(name, model="fake:m", tools=[below]))
    return using(below)


def delegating(request):
    """The agent at the top calls its tool several times at once, and the others once. Each repeats what it is told."""
    if told := [message.text for message in request.messages if message.role == "tool"]:
        return Reply(" ".join(told), usage=Usage(1))
    inputs = map(str, range(WIDTH)) if request.agent == "helper" else [request.prompt]
    return Reply(tool_calls=[call(request.tools[0].name, input=each) for each in inputs], usage=Usage(1))


def family(database=":memory:", model=delegating):
    return scripted(model, database, quiet_time=0.2)


async def pay(input: str) -> str:
    return f"paid{input}"


class Held(list):
    """A tool that stays in flight until it is let go."""

    def __init__(self):
        self.go = anyio.Event()

    async def hold(self, input: str) -> str:
        self.append(input)
        await self.go.wait()
        return input


async def statuses(runtime, id):
    below = [await statuses(runtime, child.id) for child in await runtime.sessions.list(parent=id)]
    return [(await runtime.sessions.get(id)).status, *(status for each in below for status in each)]


async def approve_all(database):
    async with family(database) as runtime:
        for request in (await runtime.sessions.get("s")).pending:
            await runtime.sessions.respond("s", True, request.id)


async def test_approvals_are_answered_at_the_top_from_another_process(tmp_path):
    flow, database = three_deep(tool(pay, approval=True)), tmp_path / "family.db"
    code = f"import anyio, sys, {__spec__.name} as tests; anyio.run(tests.approve_all, sys.argv[1])"
    async with family(database) as runtime:
        assert len((await run(flow, runtime=runtime, session_id="s")).pending) == WIDTH
        subprocess.run([sys.executable, "-c", code, database], cwd=Path(__file__).parents[3], check=True)
        result = await resume(flow, "s", runtime=runtime)
    assert (result.state["out"], result.usage.tokens) == (["paid0 paid1 paid2"], 2 + 6 * WIDTH)


async def test_a_fork_has_sub_agents_of_its_own_and_delete_takes_only_the_sources():
    flow = three_deep(tool(pay, approval=True))
    async with family() as runtime:
        await run(flow, runtime=runtime, session_id="s")
        fork = await runtime.sessions.fork("s")
        await runtime.sessions.abort("s")
        assert await statuses(runtime, "s") == ["aborted"] * (1 + 3 * WIDTH)
        await runtime.sessions.delete("s")
        assert len(await runtime.sessions.list()) == 1 + 3 * WIDTH
        for request in (await resume(flow, fork.id, runtime=runtime)).pending:
            await runtime.sessions.respond(fork.id, True, request.id)
        result = await resume(flow, fork.id, runtime=runtime)
        assert (result.state["out"], result.usage.tokens) == (["paid0 paid1 paid2"], 2 + 6 * WIDTH)
        await runtime.sessions.delete(fork.id)
        assert await runtime.sessions.list() == []


async def test_an_abort_cancels_the_work_of_every_sub_agent():
    flow = three_deep((held := Held()).hold)
    async with family() as runtime:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: run(flow, runtime=runtime, session_id="s"))
            await until(lambda: len(held) == WIDTH)
            await runtime.sessions.abort("s")
        assert await statuses(runtime, "s") == ["aborted"] * (1 + 3 * WIDTH)


async def test_a_pause_lets_the_tools_in_flight_finish_and_starts_nothing():
    flow = three_deep((held := Held()).hold)
    async with family() as runtime:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: run(flow, runtime=runtime, session_id="s"))
            await until(lambda: len(held) == WIDTH)
            tasks.start_soon(runtime.sessions.pause, "s")
            while "workflow:pausing" not in [event.name for event in await runtime.sessions.events("s")]:
                await anyio.sleep(0.005)
            held.go.set()
        paused = await runtime.sessions.get("s")
        assert (paused.status, paused.usage.tokens) == ("paused", 1 + 3 * WIDTH)
        assert "running" not in await statuses(runtime, "s")
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == ["0 1 2"]
    assert len(held) == WIDTH


@pytest.mark.parametrize("tokens", [5, 42])
async def test_no_model_call_starts_once_sub_agents_side_by_side_have_spent_the_budget(tokens):
    asked = []

    async def busy(request):
        asked.append(request)
        if request.agent == "third" and len(request.messages) < 30:
            return Reply(tool_calls=[call("pay", input="x")], usage=Usage(1))
        return delegating(request)

    async with family(model=busy) as runtime:
        with pytest.raises(BudgetExceeded):
            await run(three_deep(pay), runtime=runtime, session_id="s", budget=Budget(tokens=tokens))
        assert tokens <= len(asked) == (await runtime.sessions.get("s")).usage.tokens < tokens + WIDTH
        result = await resume(three_deep(pay), "s", runtime=runtime, budget=Budget(tokens=999))
    assert result.usage.tokens == len(asked) == 2 + 20 * WIDTH


async def test_verify_finds_a_change_three_sub_agents_deep():
    async with family() as runtime:
        await run(three_deep(pay), runtime=runtime, session_id="s")
        same = await verify(three_deep(pay), "s", runtime=runtime)
        changed = await verify(three_deep(pay, system="Be long."), "s", runtime=runtime)
    assert (same.ok, same.note, changed.ok) == (True, None, False)
    assert "In child 'third'" in changed.difference and "Be long." in changed.difference


async def test_a_waiting_sub_agent_that_todays_code_cannot_continue_refuses_the_resume_and_loses_nothing():
    def asking(version):
        flow = {"version": version, "migrate": lambda state, from_version: None}
        return using(tool(one_phase(name="child", human=human.approval("Go?"), flow=flow)))

    async with family(model=Script(call("child", input="Go."))) as runtime:
        waiting = await run(asking(2), runtime=runtime, session_id="s")
        assert not (await verify(asking(1), "s", runtime=runtime)).resumable
        await runtime.sessions.respond("s", True, waiting.pending[0].id)
        with pytest.raises(CannotResume):
            await resume(asking(1), "s", runtime=runtime)
        assert (await resume(asking(2), "s", runtime=runtime)).status == "completed"


async def test_a_sub_agent_that_times_out_ends_with_all_below_it():
    inner = tool(agent("inner", model="fake:m", tools=[(held := Held()).hold]))
    async with family() as runtime:
        flow = using(tool(agent("outer", model="fake:m", tools=[inner]), timeout=0.5))
        assert "timed out" in (await run(flow, runtime=runtime, session_id="s")).state["out"][0]
        top, *below = await statuses(runtime, "s")
    assert (top, set(below)) == ("completed", {"aborted"}) and len(held) <= WIDTH


async def test_a_sub_agent_that_fails_is_a_tool_error():
    def refusing(request):
        if request.agent == "third":
            raise ProviderError("REFUSED", "Not today.")
        return delegating(request)

    async with family(model=refusing) as runtime:
        result = await run(three_deep(pay), runtime=runtime)
    assert result.state["out"][0].count("Not today.") == WIDTH


async def test_a_retry_of_a_sub_agent_goes_on_from_where_it_failed():
    ran = []

    async def flaky(state):
        ran.append("flaky")
        if ran.count("flaky") < 2:
            raise ProviderError("NETWORK")

    child = one_phase(name="child", run=[collect(lambda state: ran.append("sound"), "sound"), collect(flaky)])
    async with scripted(model := Script(call("child", input="Go.")), clock=SkippingClock()) as runtime:
        await run(using(tool(child, retry=Retry(attempts=3))), runtime=runtime)
    assert sorted(ran) == ["flaky", "flaky", "sound"] and not model.results[0].is_error


@dataclass
class Finding:
    text: str = "found"


async def test_a_sub_agents_typed_output_reaches_its_update_and_may_be_final():
    got, finder = [], agent("finder", model="fake:m", output=Finding)
    script = Script(call("finder", input="Go."))

    async def model(request):
        return '{"text": "it"}' if request.agent == "finder" else await script(request)

    def keep(finding, draft):
        got.append(finding)

    async with scripted(model) as runtime:
        await run(one_phase(run=helper(tool(finder, update=keep, final=True), update=keep)), runtime=runtime)
    assert got == [Finding("it")] * 2


@pytest.mark.parametrize("branches", [1, 3], ids=["retrying", "branching"])
async def test_a_sub_agent_that_never_stops_calling_itself_fails_the_session(branches, monkeypatch):
    monkeypatch.setattr(subagents, "MAX_SELF_CALLS", 20)
    endless = agent("endless", model="fake:m", tools=lambda _: [tool(endless)])

    async def model(request):
        return Reply(tool_calls=[call("endless", input="Go.")] * (1 if request.agent == "helper" else branches))

    async with family(model=model) as runtime:
        with pytest.raises(WorkflowError, match="called itself over 20 times"):
            await run(using(tool(endless)), runtime=runtime, session_id="s")
        assert len(found := await statuses(runtime, "s")) <= 22 and "running" not in found
