"""Snapshots are a cache: they never stop a run, and never come to cost more than they spare."""

import sqlite3
import tracemalloc
from contextlib import closing
from functools import reduce

import pytest
from returns.result import Failure

from open_scaffold import InMemoryEventStore, StoreError, compute_state_at, open_runtime, run, step
from open_scaffold.engine.log import snapshots
from open_scaffold.engine.log.history import CURSOR, STATE, History
from open_scaffold.engine.log.snapshots import SnapshotSchedule
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from tests.core.durability.parts import counting
from tests.support.flows import one_phase


@pytest.fixture
def anyio_backend():
    return "asyncio"


def test_a_value_that_stays_just_too_large_for_a_snapshot_is_seldom_measured():
    mark, measured = SnapshotSchedule(), 0
    while (effort := mark.next_whole) < 60_000:
        size = 128 * (effort + 1)
        assert not mark.affords(effort, size)
        mark, measured = mark.too_large(effort, size), measured + 1
    assert measured < 10


async def test_snapshots_of_patches_read_back_and_one_that_fails_stops_nothing(caplog):
    class Unreadable(InMemoryEventStore):
        fails = False

        async def read(self, *arguments):
            return Failure(StoreError("The disk hiccuped.")) if self.fails else await super().read(*arguments)

    store = Unreadable()
    async with open_runtime(store=store) as runtime:
        id = (await run(counting(100), runtime=runtime)).session_id
        history, events = History(store, runtime.snapshots), await runtime.sessions.events(id)
        schedule = SnapshotSchedule(whole=10**7)  # Only a state of many megabytes gets such snapshots.
        for position in (100, 200, 300):
            cursor, store.fails = reduce(fold, events[:position], Cursor()), position == 200
            schedule = await history.save_state(id, cursor, None, schedule, position)
        assert "No snapshot" in caplog.text
        position, data = (await runtime.snapshots.load(id, STATE.kind, 400)).unwrap()
        assert (position, snapshots.decode(data, STATE.type).since) == (300, 200)
        for position in (150, 250, 350):
            assert await runtime.sessions.state(id, position) == compute_state_at(events, position)


@pytest.mark.parametrize("bytes_an_event", [1, 127, 129, 400, 10_000])
def test_a_value_that_grows_at_any_rate_gets_snapshots_of_linear_size(bytes_an_event):
    mark, saved, end = SnapshotSchedule(), 0, 10**7
    while (position := mark.next_whole) < end:
        if mark.affords(position, size := position * bytes_an_event):
            mark, saved = SnapshotSchedule(position, size), saved + size
        else:
            mark = mark.too_large(position, size)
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


def snapshots_in(database, kind):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT session_id, position FROM snapshots WHERE kind = ?", (kind,)).fetchall()


async def test_a_large_snapshot_replaces_those_just_before_it_and_every_position_still_reads(tmp_path):
    flow = counting(1_300, initial_state={"text": "x" * 150_000, "out": []})
    async with open_runtime(tmp_path / "a.db") as runtime:
        await run(flow, runtime=runtime, session_id="s")
        for position in (2_100, 5_100):
            assert await runtime.sessions.state("s", position) == compute_state_at(
                await runtime.sessions.events("s", 0, position)
            )
    [(_, position)] = snapshots_in(tmp_path / "a.db", STATE.kind)
    assert position > 3_000
    assert len(snapshots_in(tmp_path / "a.db", CURSOR.kind)) == 2


async def test_a_state_that_grows_with_each_step_is_not_stored_a_second_time(tmp_path):
    async def text(state):
        return "x" * 1_000

    async with open_runtime(tmp_path / "a.db") as runtime:
        await run(counting(1_100, text), runtime=runtime)
    assert snapshots_in(tmp_path / "a.db", STATE.kind) == []


async def test_large_events_bring_a_snapshot_sooner_and_are_read_a_few_at_a_time(tmp_path):
    async def page(state):
        return "a page " * 150_000

    fetch = step("fetch", run=page, update=lambda _, draft: draft["out"].append(1))
    flow = one_phase({"out": []}, run=fetch, until=lambda state: len(state["out"]) == 40)
    async with open_runtime(tmp_path / "a.db") as runtime:
        await run(flow, runtime=runtime, session_id="s")
        tracemalloc.start()
        try:
            await runtime.sessions.export("s", tmp_path / "s.jsonl")
            async with runtime.sessions.follow("s") as events:
                assert sum([event.name == "step:completed" async for event in events]) == 40
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 40_000_000
    assert max(position for _, position in snapshots_in(tmp_path / "a.db", CURSOR.kind)) > 140


async def test_a_long_chain_of_forks_gets_snapshots_along_the_way(tmp_path):
    async with open_runtime(tmp_path / "a.db") as runtime:
        id = (await run(counting(20), runtime=runtime)).session_id
        chain = [id := (await runtime.sessions.fork(id, 70)).id]
        for number in range(40):
            patch = {"op": "add", "path": "/out/0", "value": number}
            chain.append(id := (await runtime.sessions.fork(id, patches=[patch])).id)
        state = await runtime.sessions.state(id)
        assert state == compute_state_at(await runtime.sessions.events(id))
        assert state["out"][:40] == [*range(39, -1, -1)]
    for kind in (CURSOR.kind, STATE.kind):
        assert len(owners := {owner for owner, _ in snapshots_in(tmp_path / "a.db", kind)}) == 2
        assert owners & set(chain[-17:])
