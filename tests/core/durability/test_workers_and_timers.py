from datetime import timedelta

import anyio
import pytest

from open_scaffold import (
    AlreadyAnswered,
    DefinitionError,
    Retry,
    SessionExists,
    StepError,
    StoreError,
    WaitTimeout,
    context,
    execute,
    human,
    resume,
    run,
    subflow,
)
from open_scaffold_testing import ManualClock
from tests.core.durability.parts import Gate, asking, counting, eventually, reaches
from tests.support.flows import blog, collect, names, one_phase, payloads, scripted

DAY = timedelta(days=1)
TIMED = human.freeform("Name?", timeout=DAY, default="nobody")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def runtime(clock):
    async with scripted(clock=clock) as opened:
        yield opened


async def let_go(runtime):
    async def nothing_held():
        return not runtime._resources.log.running

    await eventually(nothing_held)


async def test_a_worker_runs_what_is_queued_or_answered_and_holds_nothing_meanwhile(runtime):
    other = await runtime.sessions.start("someone else's")
    async with runtime.worker([blog]):
        id = (await runtime.sessions.start("blog", "otters")).id
        await reaches(runtime, id, "waiting")
        await let_go(runtime)
        await runtime.sessions.respond(id, True)
        await reaches(runtime, id, "completed")
    assert (await runtime.sessions.get(other.id)).status == "queued"


async def test_starting_twice_gives_the_same_session(runtime):
    first = await runtime.sessions.start("blog", "otters", session_id="s")
    assert await runtime.sessions.start("blog", "otters", session_id="s") == first
    with pytest.raises(SessionExists):
        await runtime.sessions.start("blog", "seals", session_id="s")


async def test_a_queued_input_that_does_not_fit_fails_its_session_alone(runtime):
    bad, good = [await runtime.sessions.start("flow", input) for input in ("seven", 7)]
    async with runtime.worker([one_phase(flow={"input": int})]):
        assert (await reaches(runtime, bad.id, "failed")).error["code"] == "INVALID_INPUT"
        await reaches(runtime, good.id, "completed")


async def test_a_failed_session_is_left_alone_and_runs_at_once_when_resumed(runtime):
    calls = []

    async def mends_itself(state):
        calls.append(1)
        return 1 / (len(calls) // 4)

    id = (await runtime.sessions.start("flow")).id
    with anyio.fail_after(50):  # a session that the worker cannot run is put aside for a minute
        async with runtime.worker([counting(1, mends_itself)]):
            position = 0
            for failures in (1, 2, 3):
                position = (await runtime.sessions.wait_for(id, "workflow:failed", start=position + 1)).position
                assert len(calls) == failures
                await runtime.sessions.resume(id)
            await reaches(runtime, id, "completed")


async def test_sessions_that_it_cannot_run_do_not_starve_the_rest(runtime, caplog):
    newer = [(await run(asking(flow={"version": 2}), runtime=runtime)).session_id for _ in range(3)]
    for id in newer:
        await runtime.sessions.respond(id, True)
    before = [await runtime.sessions.get(id) for id in newer]
    async with runtime.worker([asking()], concurrency=1):
        await reaches(runtime, (await runtime.sessions.start("flow")).id, "waiting")
    assert [await runtime.sessions.get(id) for id in newer] == before
    assert caplog.text.count("the newer code") == 1


async def test_concurrency_bounds_the_sessions_that_run(runtime):
    gate = Gate()

    async def two_have_begun():
        return gate.calls >= 2

    ids = [(await runtime.sessions.start("flow")).id for _ in range(5)]
    async with runtime.worker([counting(1, gate.run)], concurrency=2):
        await eventually(two_have_begun)
        assert len(await runtime.sessions.list(status="queued")) == 3
        gate.opened.set()
        for id in ids:
            await reaches(runtime, id, "completed")


async def test_leaving_lets_the_work_in_flight_finish_and_queues_the_rest(runtime):
    gate = Gate()
    id = (await runtime.sessions.start("flow")).id
    async with anyio.create_task_group() as tasks, runtime.worker([counting(3, gate.run)]) as worker:
        await gate.begun.wait()
        tasks.start_soon(worker.drain)  # a second waiter, as a signal handler is
        gate.opened.set()
    assert ((await runtime.sessions.get(id)).status, gate.calls) == ("queued", 1)
    assert (await resume(counting(3, gate.run), id, runtime=runtime)).state == {"out": [1, 2, 3]}


async def test_work_that_outlasts_the_grace_is_left_for_the_next_worker(runtime):
    gate = Gate()
    id = (await runtime.sessions.start("flow")).id
    async with runtime.worker([counting(1, gate.run)], grace=0):
        await gate.begun.wait()
    assert (await runtime.sessions.get(id)).status == "interrupted"
    async with runtime.worker([counting(1)]):
        await reaches(runtime, id, "completed")


async def test_long_work_is_not_started_again_by_a_second_worker(runtime, clock):
    gate = Gate()
    flows = [counting(1, gate.run), counting(1, name="later")]
    async with runtime.worker(flows), runtime.worker(flows):
        id = (await runtime.sessions.start("flow")).id
        await gate.begun.wait()
        clock.advance(DAY)
        await reaches(runtime, (await runtime.sessions.start("later")).id, "completed")
        gate.opened.set()
        await reaches(runtime, id, "completed")
    assert gate.calls == 1


async def test_a_worker_never_reads_a_session_that_waits(runtime):
    waiting = {(await run(asking(TIMED), runtime=runtime)).session_id for _ in range(20)}
    touched = []
    for name in ("get", "read", "acquire", "inbox"):
        real = getattr(runtime.store, name)
        setattr(runtime.store, name, lambda id, *rest, real=real: touched.append(id) or real(id, *rest))
    async with runtime.worker([asking(TIMED)]):
        await reaches(runtime, (await runtime.sessions.start("flow")).id, "waiting")
    assert touched and waiting.isdisjoint(touched)


async def test_wrong_settings_are_refused(runtime):
    for flows, settings in (([blog], {"concurrency": 0}), (["blog"], {}), ([asking(), asking()], {})):
        with pytest.raises(DefinitionError):
            async with runtime.worker(flows, **settings):
                pass


@pytest.mark.parametrize("in_a_child", [False, True])
async def test_a_sleep_outlives_its_worker_and_keeps_its_time(runtime, clock, in_a_child):
    flow, due = counting(2, sleep=DAY), clock.now() + DAY
    flow = one_phase(run=subflow(flow)) if in_a_child else flow
    id = (await runtime.sessions.start("flow")).id
    async with runtime.worker([flow]):
        assert (await reaches(runtime, id, "waiting")).wake_at == due
        await let_go(runtime)
    clock.advance(DAY - timedelta(seconds=1))
    async with runtime.worker([flow]):
        with pytest.raises(WaitTimeout):
            await runtime.sessions.wait_for(id, "workflow:completed", timeout=0.05)
        clock.advance(1)
        assert (await reaches(runtime, id, "completed")).updated_at == due


async def test_a_pause_ends_the_wait_for_a_sleep_but_not_the_sleep(runtime, clock):
    flow = counting(2, sleep=DAY)
    async with execute(flow, runtime=runtime) as execution:
        await reaches(runtime, execution.session_id, "waiting")
    await reaches(runtime, execution.session_id, "paused")
    clock.advance(DAY)
    assert (await resume(flow, execution.session_id, runtime=runtime)).state == {"out": [1, 1]}
    assert (await names(runtime, execution.session_id)).count("timer:started") == 1


async def test_a_question_times_out_under_a_worker(runtime, clock):
    waiting = await run(asking(TIMED), runtime=runtime)
    assert waiting.pending[0].deadline == clock.now() + DAY
    async with runtime.worker([asking(TIMED)]):
        clock.advance(DAY)
        await reaches(runtime, waiting.session_id, "completed")
    assert await runtime.sessions.state(waiting.session_id) == {"out": ["nobody"]}
    assert [each.timed_out for each in await payloads(runtime, waiting.session_id, "input:response")] == [True]


async def test_the_deadline_decides_whether_an_answer_counts_not_the_time_of_the_resume(runtime, clock):
    early, late = [(await run(asking(TIMED), runtime=runtime)).session_id for _ in range(2)]
    await runtime.sessions.respond(early, "")
    clock.advance(DAY)
    with pytest.raises(AlreadyAnswered, match="timed out"):
        await runtime.sessions.respond(late, "Ada")
    assert [(await resume(asking(TIMED), id, runtime=runtime)).state["out"] for id in (early, late)] == [
        [""],
        ["nobody"],
    ]


async def test_a_childs_overdue_question_times_out_whatever_crashes_on_the_way(runtime, clock):
    flow, store = one_phase(run=subflow(asking(TIMED))), runtime.store
    append, post = store.append, store.post

    async def lose_the_question(lease, events, *rest):
        if lease.session_id == "s" and any(event.name == "input:requested" for event in events):
            raise StoreError("The process died.", retryable=False)
        return await append(lease, events, *rest)

    async def die_after_posting(*letter):
        await post(*letter)
        raise StoreError("The process died.", retryable=False)

    for writes in ((lose_the_question, post), (append, die_after_posting)):
        store.append, store.post = writes
        with pytest.raises(StoreError):
            await run(flow, runtime=runtime, session_id="s")
        clock.advance(DAY)
    store.post = post
    with anyio.fail_after(60):
        assert (await run(flow, runtime=runtime, session_id="s")).status == "completed"


async def test_a_step_goes_on_with_the_attempts_that_remain(runtime, clock):
    attempts = []

    async def fail(state):
        attempts.append((context().attempt, context().key))
        raise OSError

    def flow(backoff):
        return one_phase(run=collect(fail, retry=Retry(attempts=4, backoff=backoff)))

    id = (await runtime.sessions.start("flow")).id
    async with runtime.worker([flow(DAY)]):
        await reaches(runtime, id, "waiting")
    clock.advance(2 * DAY)
    with pytest.raises(StepError):
        await resume(flow(0), id, runtime=runtime)
    assert attempts == [(attempt, attempts[0][1]) for attempt in (1, 2, 3, 4)]
