"""What a release stored opens whole, and resumes, in every later one."""

import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import anyio
import msgspec
import pytest

from open_scaffold import BacktestReport, open_runtime, resume, verify
from open_scaffold.care import check_database
from open_scaffold_testing import ManualClock
from tests.formats.flows import Stop, Trip, trip
from tests.formats.flows_v2 import concierge, filler, refund, report
from tests.formats.make_v2 import FORKS, MESSAGES, converse

VERSIONS = sorted(Path(__file__).parent.glob("v*"))
STOPS = [Stop("Oslo", date(2030, 5, 1)), Stop("Tromsø", date(2030, 5, 3))]
EXPECTED = {
    "waiting": ("waiting", ["Sun in Oslo", "Sun in Tromsø", "Booked in Oslo."]),
    "parent": ("waiting", ["Sun in Oslo", "Sun in Tromsø", "Booked in Oslo."]),
    "completed": ("completed", ["Sun in Oslo", "Sun in Tromsø", "Booked in Oslo."]),
    "failed": ("failed", ["Sun in Oslo", "Rain in Tromsø", "Booked in Oslo."]),
    "fork": ("paused", ["Sun in Oslo", "Sun in Tromsø", "Forked", "Booked in Oslo."]),
}
# Work that runs today gives rain, so the sun in a result shows that stored work was not repeated.
today = trip(lambda state, stop: f"Rain in {stop.town}")


class Agreeable:
    def input_requested(self, request):
        return True


@pytest.fixture(params=VERSIONS, ids=lambda version: version.name)
def samples(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "samples")


async def finish_all(runtime):
    found = {}
    for info in await runtime.sessions.list(workflow="trip"):
        assert (await verify(today, info.id, runtime=runtime)).ok
        state = (await resume(today, info.id, runtime=runtime, observer=Agreeable())).state
        assert state == Trip(STOPS, state.notes, True)
        found["fork" if info.forked_from else info.id] = (info.status, state.notes)
    return found


def test_there_are_samples():
    assert VERSIONS


async def test_the_database_resumes_on_its_own_recordings(samples):
    assert await check_database(samples / "sessions.db") == []
    async with open_runtime(samples / "sessions.db", mode="playback") as runtime:
        assert await finish_all(runtime) == EXPECTED


async def test_the_exports_resume_on_the_folder_of_recordings(samples):
    async with open_runtime(":memory:", mode="playback", recordings=samples / "recordings") as runtime:
        for export in samples.glob("*.jsonl"):
            await runtime.sessions.import_(export)
        assert await finish_all(runtime) == EXPECTED


@pytest.fixture(params=VERSIONS[1:], ids=lambda version: version.name)
def later_samples(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "samples")


@pytest.mark.parametrize("from_exports", [False, True])
async def test_chats_functions_queues_long_values_and_deep_forks_go_on(later_samples, from_exports):
    place = {"database": later_samples / "sessions.db"}
    if from_exports:
        place = {"database": ":memory:", "recordings": later_samples / "recordings"}
    async with open_runtime(**place, mode="playback") as runtime:
        sessions = runtime.sessions
        for export in later_samples.glob("*.jsonl") if from_exports else ():
            await sessions.import_(export)
        await converse(runtime, "again", MESSAGES)
        state = await sessions.state("chat")
        assert (state["agent"], len(state["messages"])) == ("billing", 22)
        assert await sessions.state("again") == state
        assert (await verify(concierge, "chat", runtime=runtime)).ok
        assert "agent:compacted" in {event.name for event in await sessions.events("chat")}

        paid = await resume(refund(lambda order: 0), "function", runtime=runtime, observer=Agreeable())
        assert paid.state.output == [140, 5]
        urgent = await sessions.get("urgent")
        assert (urgent.priority, urgent.wake_at.year) == (5, 2100)

        [fork] = await sessions.list(workflow="report", limit=1)
        sent = await resume(report, fork.id, runtime=runtime, observer=Agreeable())
        assert sent.state == {"text": "".join(filler(at, 100) for at in (0, 6_400, 12_800)), "forks": [*range(FORKS)]}


async def test_the_schedule_remembers_when_it_was_first_seen(later_samples):
    clock = ManualClock(datetime(2090, 6, 1, 12, tzinfo=UTC))
    async with open_runtime(later_samples / "sessions.db", clock=clock) as runtime, runtime.worker([refund(len)]):
        with anyio.fail_after(30):
            while not (missed := await runtime.sessions.list(id_prefix="refund-")):
                await anyio.sleep(0.01)
    assert [info.id[:15] for info in missed] == ["refund-20900601"]


async def test_a_backtest_keeps_its_report(later_samples):
    async with open_runtime(later_samples / "backtest.db") as runtime:
        [info] = await runtime.sessions.list(workflow="scaffold:backtest")
        report = msgspec.convert(await runtime.sessions.state(info.id), BacktestReport)
    assert [(trial.session_id, trial.outcome) for trial in report.trials] == [("chat", "same")]
