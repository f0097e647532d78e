"""Sessions that could once be left stuck or silently wrong, also by the first release."""

import anyio
import pytest
import svcs

from open_scaffold import (
    CannotResume,
    ScaffoldError,
    append,
    assign,
    context,
    human,
    open_runtime,
    resume,
    run,
    step,
    subflow,
    tool,
    verify,
)
from tests.core.agents.parts import Script, call, helper
from tests.core.durability.parts import asking, reaches
from tests.support.flows import one_phase, payloads, scripted
from tests.support.release import run_release


def noting(on_signal):
    return asking(flow={"on_signal": on_signal})


def shout(value, draft):
    draft["out"].append(value.upper())


async def refuse_a_signal(runtime):
    await run(noting(shout), runtime=runtime, session_id="s")
    for value in (42, "next"):
        await runtime.sessions.signal("s", value)
    await runtime.sessions.respond("s", True)
    with pytest.raises(ScaffoldError, match="on_signal"):
        await resume(noting(shout), "s", runtime=runtime)


async def test_a_signal_that_is_refused_twice_is_dropped(runtime):
    await refuse_a_signal(runtime)
    for id in ((await runtime.sessions.fork("s")).id, "s"):
        assert (await resume(noting(shout), id, runtime=runtime)).state["out"] == [True, "NEXT"]
        assert [dropped.value for dropped in await payloads(runtime, id, "signal:dropped")] == [42]
        assert (await verify(noting(shout), id, runtime=runtime)).ok


async def test_mended_code_gets_the_signal_that_was_refused(runtime):
    await refuse_a_signal(runtime)
    assert (await resume(noting(append("out")), "s", runtime=runtime)).state["out"] == [True, 42, "next"]


async def test_each_bad_signal_fails_the_session_once(runtime):
    await refuse_a_signal(runtime)
    await runtime.sessions.signal("s", 43)
    with pytest.raises(ScaffoldError, match="on_signal"):
        await resume(noting(shout), "s", runtime=runtime)
    assert (await resume(noting(shout), "s", runtime=runtime)).status == "completed"


def claims(version=1, migrate=None, **more_state):
    settings = {"start": assign("amount"), "version": version, "migrate": migrate}
    child = one_phase({"amount": 0, **more_state}, name="claim", human=human.approval("Pay?"), flow=settings)
    work = subflow(child, input=lambda state, item: item, update=append("out"))
    return one_phase(run=work, for_each=lambda state: [5, 7], parallel=2)


def to_cents(state, version):
    state["amount"] *= 100


async def finish_one_child(runtime):
    first, second = (await run(claims(), runtime=runtime, session_id="s")).pending
    await runtime.sessions.respond("s", True, first.id)
    await resume(claims(), "s", runtime=runtime)
    return second


async def test_a_child_that_finished_before_a_deploy_is_migrated_once(runtime):
    second = await finish_one_child(runtime)
    for _ in range(2):
        await resume(claims(2, to_cents), "s", runtime=runtime)
    await runtime.sessions.respond("s", True, second.id)
    result = await resume(claims(2, to_cents), "s", runtime=runtime)
    assert result.state["out"] == [{"amount": 500}, {"amount": 700}]


async def test_a_finished_child_gets_new_fields(runtime):
    await finish_one_child(runtime)
    await runtime.sessions.respond("s", True)
    result = await resume(claims(currency="EUR"), "s", runtime=runtime)
    assert [claim["currency"] for claim in result.state["out"]] == ["EUR", "EUR"]


async def test_a_finished_child_that_cannot_be_migrated_is_refused_with_nothing_changed(runtime):
    await finish_one_child(runtime)
    before = await runtime.sessions.get("s")
    (finished,) = await runtime.sessions.list(parent="s", status="completed")
    amount = (await runtime.sessions.state(finished.id))["amount"]
    flow = claims(2, lambda state, version: {"amount": 1 // (state["amount"] - amount)})
    assert not (await verify(flow, "s", runtime=runtime)).resumable
    with pytest.raises(CannotResume, match="In child 'claim'"):
        await resume(flow, "s", runtime=runtime)
    assert await runtime.sessions.get("s") == before


async def test_a_fork_keeps_an_answer_that_came_while_a_child_wound_down():
    finish, closing, answered = anyio.Event(), anyio.Event(), anyio.Event()

    async def slow_to_close():
        yield "service"
        closing.set()
        await answered.wait()

    async def slow(state):
        await context().services.aget(str)
        await finish.wait()

    async def pay():
        return "paid"

    services = svcs.Registry()
    services.register_factory(str, slow_to_close)
    child = one_phase(name="child", run=[helper(tool(pay, approval=True)), step("slow", run=slow)])
    top = one_phase(run=subflow(child))
    async with scripted(Script(call("pay")), services=services) as runtime:
        sessions = runtime.sessions
        async with runtime.worker([top]):
            await sessions.start("flow", session_id="s")
            await sessions.wait_for("s", "input:requested")
            await sessions.pause("s")
            finish.set()
            await closing.wait()
            await sessions.respond("s", True)
            await anyio.sleep(0.05)
            answered.set()
            paused = await reaches(runtime, "s", "paused")
        assert (await resume(top, "s", runtime=runtime)).status == "completed"
        fork = await sessions.fork("s", paused.length)
        assert (await resume(top, fork.id, runtime=runtime)).status == "completed"


STUCK = """
import asyncio, contextlib, sys
from open_scaffold import *
from tests.core.durability.parts import asking
from tests.support.flows import one_phase

signalled = asking(flow={"on_signal": lambda value, draft: value.upper()})
child = one_phase({"amount": 0}, name="claim", human=human.approval("Pay?"), flow={"start": assign("amount")})
work = subflow(child, input=lambda state, item: item, update=append("out"))
batch = one_phase(run=work, for_each=lambda state: [5, 7], parallel=2)

async def main():
    async with open_runtime(sys.argv[1]) as runtime:
        await run(signalled, runtime=runtime, session_id="signalled")
        await runtime.sessions.signal("signalled", 42)
        await runtime.sessions.respond("signalled", True)
        with contextlib.suppress(ScaffoldError):
            await resume(signalled, "signalled", runtime=runtime)
        first, _ = (await run(batch, runtime=runtime, session_id="batch")).pending
        await runtime.sessions.respond("batch", True, first.id)
        await resume(batch, "batch", runtime=runtime)

asyncio.run(main())
"""


async def test_sessions_that_the_release_left_go_on_and_come_out_right(tmp_path):
    run_release(STUCK, tmp_path / "s.db")
    async with open_runtime(tmp_path / "s.db") as runtime:
        assert (await resume(noting(shout), "signalled", runtime=runtime)).status == "completed"
        await runtime.sessions.respond("batch", True)
        result = await resume(claims(2, to_cents), "batch", runtime=runtime)
    assert result.state["out"] == [{"amount": 500}, {"amount": 700}]
