"""A cancellation of the run is no failure of its work, and one inside user code does not cancel the run."""

import asyncio

import pytest

from open_scaffold import AgentError, StepError, run
from tests.core.agents.parts import helper, until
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
