import gc
from dataclasses import dataclass

import anyio
import pytest
from pyrsistent import pvector
from returns.result import Failure

from open_scaffold import InMemoryEventStore, Retry, StepError, StoreError, agent, context, resume, run, step
from tests.support.flows import collect, one_phase, payloads, scripted


@dataclass
class Job:
    n: int


async def test_updates_are_in_item_order_and_items_see_the_state_from_before():
    turns = [anyio.Event() for _ in range(4)]
    turns[3].set()

    async def backwards(state, job):
        await turns[job.n + 1].wait()
        turns[job.n].set()
        return [job.n, len(state["out"])]

    flow = one_phase(run=collect(backwards), for_each=lambda s: [Job(n) for n in range(3)], parallel=3)
    async with scripted() as runtime:
        result = await run(flow, runtime=runtime)
        assert [done.item for done in await payloads(runtime, result.session_id, "step:completed")] == [2, 1, 0]
    assert result.state == {"out": [[0, 0], [1, 0], [2, 0]]}


@pytest.mark.parametrize(("parallel", "width"), [(1, 1), (3, 1), (1, 2), (2, 2)])
async def test_parallel_bounds_the_items_in_flight(parallel, width):
    active, most = [], 0

    async def work(state, item):
        nonlocal most
        active.append(item)
        most = max(most, len(set(active)))
        await anyio.sleep(0.002 * len(active))
        active.remove(item)
        return item

    works = [collect(work, f"w{n}") for n in range(width)]
    result = await run(one_phase(run=works, for_each=lambda s: range(7), parallel=parallel))
    assert (most, result.state["out"]) == (parallel, [item for item in range(7) for _ in range(width)])


async def test_works_in_a_list_run_side_by_side():
    second_ran = anyio.Event()

    async def first(state):
        await second_ran.wait()
        return "first"

    async def second(state):
        second_ran.set()
        return "second"

    assert (await run(one_phase(run=[collect(first, "a"), collect(second, "b")]))).state == {"out": ["first", "second"]}


async def test_no_items_is_no_work():
    assert (await run(one_phase(run=collect(lambda s, item: 1 / 0), for_each=lambda s: []))).status == "completed"


async def test_more_items_than_fit_one_commit():
    async def same(state, item):
        return item

    result = await run(one_phase(run=collect(same), for_each=lambda s: range(1200), parallel=1200))
    assert result.state["out"] == list(range(1200))


async def test_on_item_error_takes_failed_work_and_failed_updates_in_order():
    def update(output, draft, item):
        draft["out"].append(6 // (output - 3))

    flow = one_phase(
        run=step("s", run=lambda state, item: 6 // item, update=update),
        for_each=lambda s: [1, 0, 2, 6],
        parallel=4,
        on_item_error=lambda error, draft, item: draft["out"].append(f"{item}: {error.code}"),
    )
    assert (await run(flow)).state["out"] == [2, "0: STEP_FAILED", "2: CALLBACK_FAILED", -3]


async def test_without_a_handler_the_lowest_error_is_raised_and_a_resume_runs_only_what_is_missing():
    ran, broken, two_failed = [], {1, 2}, anyio.Event()

    async def work(state, item):
        ran.append(item)
        if item == 2:
            two_failed.set()
        await two_failed.wait()
        if item in broken:
            raise ValueError(item)
        await anyio.sleep(0.02)
        return item

    flow = one_phase(run=collect(work), for_each=lambda s: range(5), parallel=3)
    async with scripted() as runtime:
        with pytest.raises(StepError, match="on item 1"):
            await run(flow, runtime=runtime, session_id="s")
        assert sorted(ran) == [0, 1, 2]
        ran.clear()
        broken.clear()
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == [0, 1, 2, 3, 4]
    assert sorted(ran) == [1, 2, 3, 4]


async def test_on_error_keeps_the_items_that_finished():
    flow = one_phase(
        run=collect(lambda state, item: 6 // item),
        for_each=lambda s: [1, 0, 2],
        parallel=3,
        on_error=lambda e, d: "done",
    )
    assert (await run(flow)).state["out"] == [6, 3]


async def test_a_result_in_hand_is_kept_when_a_sibling_stops_the_run():
    finished = anyio.Event()

    async def work(state, item):
        if item == 1:
            await finished.wait()
            await context().sessions.get("locked")
        finished.set()
        return item

    class Store(InMemoryEventStore):
        async def get(self, id):
            return Failure(StoreError("It is locked.")) if id == "locked" else await super().get(id)

    async with scripted(store=Store()) as runtime:
        with pytest.raises(StoreError):
            await run(
                one_phase(run=collect(work), for_each=lambda s: [1, 0], parallel=2), runtime=runtime, session_id="s"
            )
        assert [done.output for done in await payloads(runtime, "s", "step:completed")] == [0]


async def test_parallel_still_bounds_items_of_several_works_after_a_failure_and_a_resume():
    active, crowds, broken = [], [], True

    async def work(state, item):
        if broken:
            raise ConnectionError("down")
        active.append(item)
        crowds.append(len(set(active)))
        await anyio.sleep(0.002 * len(active))
        active.remove(item)
        return item

    flow = one_phase(run=[collect(work, "a"), collect(work, "b")], for_each=lambda s: range(7), parallel=2)
    async with scripted() as runtime:
        with pytest.raises(StepError):
            await run(flow, runtime=runtime, session_id="s")
        broken = False
        assert len((await resume(flow, "s", runtime=runtime)).state["out"]) == 14
    assert max(crowds) == 2


async def down(*_):
    raise ConnectionError("down")


@pytest.mark.parametrize("work", [step("s", run=down), agent("a", model="fake:m", prompt="Go.", retry=Retry(1))])
async def test_the_errors_of_failed_items_keep_no_cursors_alive(work):
    """Each cursor has its own vector of outcomes, all of which the garbage collector walks."""
    count, vectors = 157, []

    def note(error, draft, item):
        assert error.__cause__ is not None
        if item == count - 1:
            gc.collect()
            vectors.extend(
                each for each in gc.get_objects() if type(each) is type(pvector()) and 50 < len(each) <= count
            )

    async with scripted(down) as runtime:
        await run(one_phase(run=work, for_each=lambda s: range(count), on_item_error=note), runtime=runtime)
    assert 0 < len(vectors) < 20
