"""A cancellation of the run is no failure of its work, and one inside user code does not cancel the run."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from open_scaffold import AgentError, InMemoryEventStore, StepError, assign, open_runtime, run, subflow
from tests.core.agents.parts import helper, until
from tests.core.durability.parts import counting
from tests.support.flows import blog, collect, names, one_phase, scripted


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def await_cancelled(*_):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


@pytest.mark.parametrize("kind", ["step", "agent"])
async def test_cancelling_every_task_as_asyncio_run_does_fails_no_item(kind):
    workers, stalls = [], True

    async def work(*_):
        if stalls:
            workers.append(asyncio.current_task())
            await asyncio.Event().wait()
        return "done"

    flow = one_phase(
        run=collect(work) if kind == "step" else helper(),
        for_each=lambda state: range(3),
        parallel=3,
        on_item_error=lambda error, draft, item: draft["out"].append("lost"),
    )
    async with scripted(work) as runtime:
        running = asyncio.create_task(run(flow, runtime=runtime, session_id="s"))
        await until(lambda: len(workers) == 3)
        for task in (*workers, running):  # asyncio's own order is arbitrary, and this is the worst
            task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert not {f"{kind}:failed", f"{kind}:retried"} & set(await names(runtime, "s"))
        stalls = False
        assert (await run(flow, runtime=runtime, session_id="s")).state["out"] == ["done"] * 3


async def test_a_step_that_cancels_its_own_task_fails():
    async def watched(state):
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async with scripted() as runtime:
        with pytest.raises(StepError, match="cancelled"):
            await run(one_phase(run=collect(watched)), runtime=runtime)


async def test_a_step_that_has_ended_cannot_stop_the_session_through_its_task():
    tasks = []

    async def leaving(state):
        tasks.append(asyncio.current_task())

    def enough(state):
        tasks[-1].cancel()
        return len(tasks) == 3

    async with scripted() as runtime:
        assert (await run(one_phase(run=collect(leaving), until=enough), runtime=runtime)).status == "completed"


@pytest.mark.parametrize("parallel", [1, 3])
async def test_a_step_that_cancels_its_task_as_it_returns_stops_nothing(parallel):
    async def parting(state, item):
        asyncio.current_task().cancel()
        return item

    flow = one_phase(run=collect(parting), for_each=lambda state: range(6), parallel=parallel)
    async with scripted() as runtime:
        assert (await run(flow, runtime=runtime)).state["out"] == list(range(6))


async def test_a_provider_that_awaits_something_cancelled_fails_its_agent():
    async with scripted(await_cancelled) as runtime:
        with pytest.raises(AgentError, match="cancelled"):
            await run(blog, runtime=runtime)


async def test_an_observer_that_awaits_something_cancelled_is_logged_and_the_run_goes_on(caplog):
    class Observer:
        started = await_cancelled

        def input_requested(self, request):
            return True

    async with scripted() as runtime:
        assert (await run(blog, runtime=runtime, observer=Observer())).status == "completed"
    assert "The observer's started failed" in caplog.text


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("wait", [0, 0.001])
async def test_a_step_that_has_ended_cannot_stop_a_later_one_through_its_task(first, wait):
    tasks = []

    async def superseding(state):
        if tasks:
            tasks[-1].cancel()
        if len(state["out"]) >= first:
            tasks.append(asyncio.current_task())
        await asyncio.sleep(wait)

    async with scripted() as runtime:
        assert (await run(counting(4, superseding), runtime=runtime)).status == "completed"


async def test_each_step_has_a_task_to_itself():
    async def name(state):
        inherited = asyncio.current_task().get_name()
        asyncio.current_task().set_name("taken")
        return inherited

    async with scripted() as runtime:
        assert "taken" not in (await run(counting(6, name), runtime=runtime)).state["out"]


@pytest.mark.parametrize("twice", [False, True])
async def test_a_run_that_is_cancelled_at_any_turn_of_the_loop_repeats_no_finished_step(twice):
    """`asyncio.wait_for` cancels the task itself, which no shield of anyio's holds back."""

    class Slow(InMemoryEventStore):
        async def append(self, *arguments):
            await asyncio.sleep(0)
            appended = await super().append(*arguments)
            await asyncio.sleep(0)
            return appended

    async def count(state):
        ran.append(len(state["out"]))
        return 1

    flow = one_phase(name="parent", run=subflow(counting(3, count), update=assign("out")))
    for turns in itertools.count():
        ran, published = [], []
        async with open_runtime(store=Slow()) as runtime:
            runtime.bus.subscribe("s", lambda _, events, seen=published: seen.extend(e.position for e in events))
            running = asyncio.create_task(run(flow, runtime=runtime, session_id="s"))
            for _ in range(turns):
                await asyncio.sleep(0)
            if not running.cancel():
                break
            if twice:
                await asyncio.sleep(0)
                running.cancel()
            with suppress(asyncio.CancelledError):
                await running
            assert (await run(flow, runtime=runtime, session_id="s")).state["out"] == {"out": [1] * 3}
            assert ran == [0, 1, 2], f"after {turns} turns"
            assert twice or published == list(range(len(await names(runtime, "s"))))
    assert turns > 20
