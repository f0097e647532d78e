"""`execute`, and following a log."""

import anyio
import pytest

from open_scaffold import InvalidInput, SessionBusy, SessionNotFound, StepError, execute, resume, run
from tests.support.flows import blog, collect, names, one_phase, scripted


def talking(go_on):
    async def model(request):
        yield "Once "
        await go_on.wait()
        yield "upon a time"

    return model


async def test_events_arrive_while_the_model_talks_and_questions_wait_for_their_answer():
    go_on, seen = anyio.Event(), []
    async with scripted(talking(go_on)) as runtime, execute(blog, "otters", runtime=runtime) as execution:
        async for event in execution:
            seen.append(event)
            if event.name == "text:delta":
                go_on.set()
            elif event.name == "input:requested":
                await execution.respond(True, request_id=event.payload.id)
        assert (await execution.result()).state.text == "Once upon a time"
        assert seen == await runtime.sessions.events(execution.session_id)


async def test_a_stored_session_shows_its_open_question_first():
    async with scripted() as runtime:
        await run(blog, "otters", runtime=runtime, session_id="s")
        async with execute(blog, runtime=runtime, session_id="s") as execution:
            assert (await anext(aiter(execution))).name == "input:requested"
            await execution.respond(True)
            assert (await execution.result()).status == "completed"


async def test_pause_lets_the_work_in_flight_finish():
    go_on = anyio.Event()
    async with scripted(talking(go_on)) as runtime, execute(blog, "otters", runtime=runtime) as execution:
        async for event in execution:
            if event.name == "text:delta" and not go_on.is_set():
                await execution.pause()
                go_on.set()
        paused = await execution.result()
        assert (paused.status, paused.state.text, event.name) == ("paused", "Once upon a time", "workflow:paused")
        assert (await resume(blog, paused.session_id, runtime=runtime)).status == "waiting"
        assert (await names(runtime, paused.session_id)).count("agent:started") == 1


async def test_abort_cancels_and_keeps_the_text_so_far_marked_unfinished():
    async with scripted(talking(anyio.Event())) as runtime, execute(blog, "otters", runtime=runtime) as execution:
        async for event in execution:
            if event.name == "text:delta":
                delta = event.payload
                await execution.abort("changed my mind")
        result = await execution.result()
    assert (result.status, result.reason, delta.delta) == ("aborted", "changed my mind", "Once ")
    assert (event.name, event.payload.unfinished) == ("workflow:aborted", [delta.call])


@pytest.mark.parametrize("raises", [False, True])
async def test_leaving_the_block_early_pauses(raises):
    endless = one_phase(run=collect(lambda state: 1), until=lambda state: False)
    async with scripted() as runtime:
        try:
            async with execute(endless, runtime=runtime) as execution:
                await runtime.sessions.wait_for(execution.session_id, "step:completed")
                if raises:
                    raise KeyError("mine")
        except KeyError:
            assert raises
        assert (await runtime.sessions.get(execution.session_id)).status == "paused"


async def test_a_failure_ends_the_events_and_result_raises_it():
    async with execute(one_phase(run=collect(lambda state: 1 / 0))) as execution:
        assert [event.name async for event in execution][-1] == "workflow:failed"
        with pytest.raises(StepError):
            await execution.result()


async def test_a_run_that_cannot_open_raises_on_entering():
    async with scripted(talking(anyio.Event())) as runtime:
        with pytest.raises(InvalidInput):
            async with execute(blog, 42, runtime=runtime):
                pass
        async with execute(blog, "otters", runtime=runtime) as execution:
            with pytest.raises(SessionBusy):
                await resume(blog, execution.session_id, runtime=runtime)
            await execution.abort()


async def test_a_follower_that_lags_holds_up_nobody_and_misses_nothing():
    async def one(state):
        return 1

    flow = one_phase(run=collect(one), until=lambda state: len(state["out"]) == 700)
    async with scripted() as runtime:
        info = await runtime.sessions.start("flow")
        async with runtime.sessions.follow(info.id) as events:
            first = await anext(events)
            await resume(flow, info.id, runtime=runtime)
            assert [first, *[event async for event in events]] == await runtime.sessions.events(info.id)
        async with runtime.sessions.follow(info.id, start=4, names=["phase:e*", "workflow:*"]) as events:
            assert [event.name async for event in events] == ["phase:exited", "phase:entered", "workflow:completed"]


async def test_sessions_are_listed_and_read_by_position():
    async with scripted() as runtime:
        for number in range(3):
            await run(blog, "otters", runtime=runtime, session_id=f"s{number}", metadata={"odd": number == 1})
        await run(one_phase(), runtime=runtime, session_id="other")
        sessions = runtime.sessions

        async def ids(**query):
            return [info.id for info in await sessions.list(**query)]

        assert await ids(status="waiting", limit=2) == ["s2", "s1"]
        assert await ids(workflow="blog", before="s1") == ["s0"]
        assert await ids(metadata={"odd": True}) == ["s1"]
        assert await sessions.state("s0", 0) is None
        assert (await sessions.state("s0", 3))["text"] == ""
        assert [event.position for event in await sessions.events("s0", 2, 4)] == [2, 3]
        with pytest.raises(InvalidInput, match="out of range"):
            await sessions.state("s0", 999)
        with pytest.raises(InvalidInput, match="Did you mean 'waiting'"):
            await sessions.list(status="wating")
        with pytest.raises(InvalidInput, match="workflow takes text"):
            await sessions.list(workflow=blog)
        with pytest.raises(SessionNotFound):
            await sessions.get("nobody")
