import itertools
from datetime import datetime, timedelta

import anyio
import pytest

from open_scaffold import InMemoryEventStore, RecordingNotFound, append, human, run
from open_scaffold_testing import ManualClock, ScriptedAnswers, check_every_prefix
from tests.support.flows import blog, collect, one_phase, scripted


async def test_the_clock_wakes_only_what_is_due():
    clock, woken = ManualClock(), []
    began = clock.now()

    async def sleep(seconds):
        await clock.sleep_until(began + timedelta(seconds=seconds))
        woken.append(seconds)

    async with anyio.create_task_group() as tasks:
        for seconds in (0, 10, 20):
            tasks.start_soon(sleep, seconds)
        for duration, expected in ((0, [0]), (10, [0, 10]), (timedelta(seconds=10), [0, 10, 20])):
            clock.advance(duration)
            await anyio.wait_all_tasks_blocked()
            assert woken == expected


def test_the_clock_refuses_what_is_no_time():
    with pytest.raises(ValueError, match="move_to"):
        ManualClock().advance(-1)
    with pytest.raises(ValueError, match="time zone"):
        ManualClock(datetime(2030, 1, 1))


async def test_scripted_answers_come_in_order_and_run_out():
    async with scripted() as runtime:
        answers = ScriptedAnswers([False, False])
        assert (await run(blog, runtime=runtime, observer=answers)).status == "waiting"
        assert [request.prompt for request in answers.asked] == ["Publish?"] * 3
        by_question = ScriptedAnswers(lambda request: request.type == "approval")
        assert (await run(blog, runtime=runtime, observer=by_question)).status == "completed"
    with pytest.raises(TypeError, match=r"such as \['yes'\]"):
        ScriptedAnswers("yes")


@pytest.mark.parametrize(("answers", "status"), [([False, True], "completed"), ([], "paused")])
async def test_every_prefix_is_resumed_with_the_answers_of_the_first_run(answers, status):
    async with scripted(store=InMemoryEventStore()) as runtime:
        forks = await check_every_prefix(blog, "otters", runtime=runtime, answers=answers)
        original = await runtime.sessions.get(forks[0].forked_from)
    assert [fork.forked_at for fork in forks] == list(range(3, original.length))
    assert {fork.status for fork in forks} == {status}


async def test_every_prefix_skips_sleeps_and_timeouts_on_a_manual_clock():
    question = human.freeform("Name?", timeout=timedelta(days=7), default="nobody")
    flow = one_phase(human=question, on_response=append("out"), sleep=3600, until=lambda state: len(state["out"]) == 2)
    async with scripted(clock=ManualClock()) as runtime:
        forks = await check_every_prefix(flow, runtime=runtime, answers=["Ada"])
        assert await runtime.sessions.state(forks[0].id) == {"out": ["Ada", "nobody"]}


async def test_every_prefix_finds_what_is_kept_outside_the_state():
    counter = itertools.count()
    async with scripted() as runtime:
        with pytest.raises(AssertionError, match=r"(?s)after event 2 \(state:updated\).*\n- +0\n\+ +1"):
            await check_every_prefix(one_phase(run=collect(lambda state: next(counter))), runtime=runtime)


async def test_every_prefix_does_not_pass_for_want_of_recordings():
    async with scripted(mode="playback") as runtime:
        with pytest.raises(RecordingNotFound):
            await check_every_prefix(blog, "otters", runtime=runtime)
