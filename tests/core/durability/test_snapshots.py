"""Snapshots are a cache: they never stop a run, and never come to cost more than they spare."""

import attrs
import pytest
from returns.result import Failure

from open_scaffold import InMemoryEventStore, StoreError, compute_state_at, open_runtime, run
from open_scaffold.engine.log import snapshots
from open_scaffold.engine.log.history import STATE
from open_scaffold.engine.log.snapshots import SnapshotSchedule
from tests.core.durability.parts import counting
from tests.support.flows import collect, one_phase


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_a_state_that_stays_just_too_large_for_a_snapshot_is_seldom_measured(runtime, monkeypatch):
    async def text(state):
        return "x" * 509  # in JSON, what the four events of a round allow

    encode, measured = snapshots.encode, []
    monkeypatch.setattr(snapshots, "encode", lambda snapshot: measured.append(None) or encode(snapshot))
    result = await run(counting(700, text, initial_state={"text": "x" * 2_000, "out": []}), runtime=runtime)
    assert 2_800 < (await runtime.sessions.get(result.session_id)).length < 2_900
    assert len(measured) == 2  # the cursor and the state


async def test_a_read_that_fails_for_a_snapshot_of_patches_stops_nothing(caplog):
    class Unreadable(InMemoryEventStore):
        failures = 1

        async def read(self, *arguments):
            self.failures -= 1
            return Failure(StoreError("The disk hiccuped.")) if self.failures == 0 else await super().read(*arguments)

    async def number(state, item):
        return item

    store, large = Unreadable(), {"text": "x" * 1_100_000, "out": []}
    flow = one_phase(large, run=collect(number), for_each=lambda _: range(6000), parallel=6000)
    async with open_runtime(store=store) as runtime:
        id = (await run(flow, runtime=runtime)).session_id
        assert "No snapshot" in caplog.text
        assert await runtime.sessions.state(id) == compute_state_at(await runtime.sessions.events(id))


@pytest.mark.parametrize("bytes_an_event", [1, 127, 129, 400, 10_000])
def test_a_value_that_grows_at_any_rate_gets_snapshots_of_linear_size(bytes_an_event):
    mark, saved, end = SnapshotSchedule(), 0, 10**7
    while (position := mark.next_whole) < end:
        if mark.affords(position, size := position * bytes_an_event):
            mark, saved = SnapshotSchedule(position, size), saved + size
        else:
            mark = attrs.evolve(mark, whole=size, measured_at=position)
    assert 0 < saved <= end * (128 + 2 * bytes_an_event)


async def test_a_snapshot_of_another_log_is_not_used(runtime):
    """As when an id is used again, and the snapshots are kept apart from the events."""

    async def two(state):
        return 2

    await run(counting(520), runtime=runtime, session_id="other")
    await run(counting(520, two), runtime=runtime, session_id="s")
    position, data = (await runtime.snapshots.load("other", STATE.kind, 10**6)).unwrap()
    (await runtime.snapshots.save("s", STATE.kind, position, data)).unwrap()
    assert await runtime.sessions.state("s") == {"out": [2] * 520}
