"""Answers, signals, pauses and aborts, for sessions that run and sessions that do not."""

import anyio
import pytest

from open_scaffold import (
    AlreadyAnswered,
    InvalidInput,
    SessionFinished,
    StateError,
    append,
    context,
    execute,
    human,
    phase,
    resume,
    run,
    subflow,
    workflow,
)
from open_scaffold.services import Letter, unwrap
from tests.core.durability.parts import Gate, asking, counting, family
from tests.support.flows import names, one_phase, payloads

SIGNALS = {"on_signal": append("out")}


async def test_signals_apply_between_rounds_in_order(runtime):
    gate = Gate()
    async with execute(counting(4, gate.run, flow=SIGNALS), runtime=runtime) as execution:
        await gate.begun.wait()
        for value in ("a", {"b": None}):
            await runtime.sessions.signal(execution.session_id, value)
        assert await runtime.sessions.state(execution.session_id) == {"out": []}
        gate.opened.set()
        assert (await execution.result()).state == {"out": [1, "a", {"b": None}, 2]}


async def test_a_signal_waits_for_a_session_that_has_not_begun_or_is_waiting(runtime):
    flow, info = asking(flow=SIGNALS), await runtime.sessions.start("flow")
    await runtime.sessions.signal(info.id, "early")
    await resume(flow, info.id, runtime=runtime)
    await runtime.sessions.signal(info.id, "meanwhile")
    assert (await runtime.sessions.get(info.id)).status == "waiting"
    await runtime.sessions.respond(info.id, True)
    assert (await resume(flow, info.id, runtime=runtime)).state == {"out": ["early", True, "meanwhile"]}


async def test_a_signal_is_applied_or_refused_however_late_it_comes(runtime):
    outcomes = set()
    for turns in range(0, 60, 3):
        gate = Gate()
        async with execute(counting(1, gate.run, flow=SIGNALS), runtime=runtime) as execution:
            await gate.begun.wait()
            if turns:
                gate.opened.set()
            for _ in range(turns):
                await anyio.lowlevel.checkpoint()
            if turns == 57:
                await execution.result()
            try:
                await runtime.sessions.signal(execution.session_id, "late")
                taken = True
            except SessionFinished:
                taken = False
            gate.opened.set()
            assert ("late" in (await execution.result()).state["out"]) == taken
            outcomes.add(taken)
    assert outcomes == {True, False}


async def test_a_signal_that_cannot_be_stored_is_refused(runtime):
    id = (await run(asking(), runtime=runtime)).session_id
    with pytest.raises(StateError, match="/price"):
        await runtime.sessions.signal(id, {"price": float("nan")})
    assert "signal:received" not in await names(runtime, id)


async def test_a_paused_session_takes_an_answer_and_stays_paused(runtime):
    flow, sessions = asking(), runtime.sessions
    id = (await run(flow, runtime=runtime)).session_id
    await sessions.pause(id)
    await sessions.pause(id)
    await sessions.respond(id, False)
    assert (await sessions.get(id)).status == "paused"
    assert (await sessions.resume(id)).status == "queued"
    assert (await names(runtime, id))[-3:] == ["workflow:paused", "input:response", "workflow:resumed"]
    assert (await resume(flow, id, runtime=runtime)).state == {"out": [False]}


@pytest.mark.parametrize("begun", [True, False])
async def test_an_abort_is_final(runtime, begun):
    flow, sessions = asking(), runtime.sessions
    id = (await sessions.start("flow")).id
    if begun:
        await resume(flow, id, runtime=runtime)
    await sessions.abort(id, "no need")
    log = await sessions.events(id)
    await sessions.abort(id, "again")
    await sessions.pause(id)
    assert (await sessions.resume(id)).status == "aborted"
    assert (await resume(flow, id, runtime=runtime)).reason == "no need"
    assert await sessions.events(id) == log


async def test_a_letter_whose_sender_died_is_taken_by_the_next_run(runtime):
    waiting = await run(asking(), runtime=runtime)
    question = waiting.pending[0].id
    unwrap(await runtime.store.post(waiting.session_id, Letter(f"answer:{question}", "answer", True, question)))
    with pytest.raises(AlreadyAnswered):
        await runtime.sessions.respond(waiting.session_id, False)
    assert (await resume(asking(), waiting.session_id, runtime=runtime)).state == {"out": [True]}


async def test_a_step_can_pause_its_own_session(runtime):
    async def pause(state):
        await context().sessions.pause(context().session_id)

    result = await run(counting(3, pause), runtime=runtime)
    assert (result.status, result.state) == ("paused", {"out": [None]})


async def test_a_second_answer_to_a_child_does_not_reach_its_sibling(runtime):
    flow = one_phase(name="parent", run=subflow(asking()), for_each=lambda state: [0, 1], parallel=2)
    id = (await run(flow, runtime=runtime)).session_id
    child = (await runtime.sessions.list(parent=id))[0]
    await runtime.sessions.respond(child.id, True)
    await resume(flow, id, runtime=runtime)
    with pytest.raises(AlreadyAnswered):
        await runtime.sessions.respond(child.id, True)
    assert len((await runtime.sessions.get(id)).pending) == 1


async def test_a_second_abort_reaches_the_children_that_a_crash_left(runtime):
    id = (await run(family(), runtime=runtime)).session_id
    (child,) = await runtime.sessions.list(parent=id)
    post = runtime.store.post

    async def crash_at_the_child(session_id, letter):
        if session_id == child.id:
            raise SystemError
        return await post(session_id, letter)

    runtime.store.post = crash_at_the_child
    with pytest.raises(SystemError):
        await runtime.sessions.abort(id)
    runtime.store.post = post
    await runtime.sessions.abort(id)
    assert (await runtime.sessions.get(child.id)).status == "aborted"


async def test_an_answer_by_id_never_reaches_the_next_question(runtime):
    again = phase(human=human.approval("Go?"), on_response=append("out"), next="ask")
    flow = workflow("flow", initial_state={"out": []}, phases={"ask": again})
    first = await run(flow, runtime=runtime)
    await runtime.sessions.respond(first.session_id, True, by="Ada")
    await resume(flow, first.session_id, runtime=runtime)
    with pytest.raises(AlreadyAnswered):
        await runtime.sessions.respond(first.session_id, True, first.pending[0].id)
    assert [each.by for each in await payloads(runtime, first.session_id, "input:response")] == ["Ada"]


async def test_following_outside_its_block_is_refused_rather_than_left_hanging(runtime):
    id = (await run(asking(), runtime=runtime)).session_id
    with pytest.raises(InvalidInput, match="async with"):
        [event async for event in runtime.sessions.follow(id)]
