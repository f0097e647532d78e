"""Which times of a schedule start a session."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from open_scaffold import (
    ConfigError,
    DefinitionError,
    InMemoryEventStore,
    Schedule,
    assign,
    durable,
    open_runtime,
    phase,
    workflow,
)
from open_scaffold.domain.definitions.schedules import latest_time
from open_scaffold.services import EventStore
from open_scaffold_testing import ManualClock
from tests.core.layers.addresses import fresh_address
from tests.support.needs import ROOT


def nightly(line="0 3 * * *", name="report"):
    @durable(name=name, schedule=Schedule(line, input="sales"))
    async def report(topic: str) -> str:
        return topic.upper()

    return report


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["objects", "file", "postgres", "http"])
def place(request, tmp_path):
    if request.param == "objects":
        yield {"store": InMemoryEventStore()}
        return
    with fresh_address(request.param, tmp_path) as address:
        yield {"database": address}


async def completed(runtime, id):
    """The ids of all sessions, once that one has completed."""
    with anyio.fail_after(30):
        while not await runtime.sessions.list(id_prefix=id, status="completed"):
            await anyio.sleep(0.01)
    return sorted(info.id for info in await runtime.sessions.list())


async def test_each_time_starts_once_and_only_the_latest_missed_one(place):
    clock, report = ManualClock(datetime(2030, 1, 1, 12, tzinfo=UTC)), nightly()
    first, latest, changed, mine = (f"report-203001{end}Z" for end in ("02T0300", "12T0300", "13T0700", "14T0300"))
    async with open_runtime(**place, clock=clock) as runtime:
        async with runtime.worker([report]), runtime.worker([report]):
            clock.advance(timedelta(hours=15))
            assert await completed(runtime, first) == [first]
        assert (await runtime.sessions.state(first))["output"] == "SALES"

        await runtime.sessions.delete(first)
        async with runtime.worker([report]):
            await anyio.sleep(0.1)
        clock.advance(timedelta(days=10, hours=5))
        async with runtime.worker([report]):
            assert await completed(runtime, latest) == [latest]

        # A changed line is a new schedule, so 07:00 of this morning was not missed.
        async with runtime.worker([nightly("0 7 * * *")]):
            await anyio.sleep(0.1)
            clock.advance(timedelta(days=1))
            assert await completed(runtime, changed) == [latest, changed]

        # Nor was 03:00, when the old line comes back. A session that has a time's id stands for that time.
        await runtime.sessions.start("report", "mine", session_id=mine)
        async with runtime.worker([report]):
            await anyio.sleep(0.1)
            clock.advance(timedelta(days=1))
            assert await completed(runtime, mine) == [latest, changed, mine]
        assert (await runtime.sessions.state(mine))["output"] == "MINE"


async def test_a_name_that_no_id_could_hold_is_scheduled_too():
    clock = ManualClock()
    async with open_runtime(":memory:", clock=clock) as runtime, runtime.worker([nightly(name="team/" * 50)]):
        clock.advance(timedelta(hours=3))
        assert len(await completed(runtime, None)) == 1


async def test_a_store_without_the_methods_is_told_of_them_only_for_a_schedule():
    inner = InMemoryEventStore()
    methods = {name: getattr(inner, name) for name in vars(EventStore) if not name.startswith("_")}
    async with open_runtime(store=type("Mine", (), methods)()) as runtime:
        async with runtime.worker([workflow("plain", initial_state={}, phases={"done": phase.terminal()})]):
            pass
        with pytest.raises(ConfigError, match=r"Mine has no see_schedule\(\) or start_scheduled\(\)"):
            async with runtime.worker([nightly()]):
                pass


async def needs_topic(topic: str) -> None: ...


def counting(schedule):
    phases = {"done": phase.terminal()}
    return workflow("w", initial_state={"n": 0}, phases=phases, input=int, start=assign("n"), schedule=schedule)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: Schedule("0 3 * *"), "five fields"),
        (lambda: Schedule("0 0 3 * * *"), "five fields"),
        (lambda: Schedule(None), "five fields"),
        (lambda: Schedule("0 25 * * *"), "Bad hour"),
        (lambda: Schedule("0 0 30 2 *"), "Bad day-of-month"),
        (lambda: Schedule("0 0 */20 * 1#2"), "no date matches"),
        (lambda: Schedule("0 3 * * *", timezone="Europe/Berln"), "Did you mean 'Europe/Berlin'"),
        (lambda: Schedule("0 3 * * *", timezone="Europe"), "no time zone"),
        (lambda: Schedule("0 3 * * *", timezone=""), "no time zone"),
        (lambda: Schedule("0 3 * * *", timezone=UTC), "must be a name"),
        (lambda: Schedule("0 3 * * *", time_zone="UTC"), "Did you mean 'timezone'"),
        (lambda: Schedule("0 3 * * *", input=object()), "the input"),
        (lambda: counting("0 3 * * *"), "must be a Schedule"),
        (lambda: counting(Schedule("0 3 * * *", input="many")), "input of its Schedule"),
        (lambda: durable(schedule=Schedule("0 3 * * *", input=1))(needs_topic), "input of its Schedule"),
        (lambda: durable(schedule=Schedule("0 3 * * *"))(needs_topic), "give its Schedule an input.*topic"),
    ],
)
def test_a_fault_is_refused_when_it_is_defined(define, message):
    with pytest.raises(DefinitionError, match=message):
        define()


@settings(max_examples=60)
@given(
    st.sampled_from(["30 2 * * *", "0,30 1-3 * * *", "*/20 * * * *", "*/30 2 * * *", "0 0 * * *"]),
    st.sampled_from([datetime(2030, 3, 30, tzinfo=UTC), datetime(2030, 10, 26, tzinfo=UTC)]),
    st.integers(22 * 60, 28 * 60),
)
def test_the_latest_time_is_the_one_that_stepping_reaches(line, start, minutes):
    schedule, now = Schedule(line, timezone="Europe/Berlin"), start + timedelta(minutes=minutes)
    first = last = schedule.next_after(start - timedelta(days=1)).astimezone(UTC)
    while (following := schedule.next_after(last).astimezone(UTC)) <= now:
        assert following > last
        last = following
    assert latest_time(schedule, first, now) == last


@pytest.mark.parametrize("kind", ["file", "postgres"])
def test_three_workers_under_kills_start_each_time_once_across_both_clock_changes(kind, tmp_path):
    # Berlin's clocks change at 01:00 UTC on both days. The nightly line is 02:30, which is skipped and then doubled.
    starts = {
        "20300331T0000Z": ["hourly-20300331T0000Z"],
        "20300331T0030Z": [],
        "20300331T0100Z": ["hourly-20300331T0100Z", "nightly-20300331T0100Z"],
        "20300331T0130Z": [],
        "20300331T0200Z": ["hourly-20300331T0200Z"],
        "20301026T2330Z": ["hourly-20301026T2300Z", "nightly-20301026T0030Z"],
        "20301027T0000Z": ["hourly-20301027T0000Z"],
        "20301027T0030Z": ["nightly-20301027T0030Z"],
        "20301027T0100Z": ["hourly-20301027T0100Z"],
        "20301027T0130Z": [],
        "20301027T0200Z": ["hourly-20301027T0200Z"],
        "20301028T0130Z": ["hourly-20301028T0100Z", "nightly-20301028T0130Z"],
    }
    expected, moves = [], []
    for moment, ids in starts.items():
        expected += ids
        moves.append(f"{moment},{len(expected)}")
    with fresh_address(kind, tmp_path) as address:
        drill = [sys.executable, "-m", "tests.support.schedule_drill", tmp_path, address, "20300330T2330Z", *moves]
        subprocess.run(drill, cwd=ROOT, check=True, timeout=150)

    assert sorted(path.name.split()[0] for path in (tmp_path / "ran").iterdir()) == sorted(expected)
