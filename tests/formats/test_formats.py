"""What a release stored opens whole, and resumes, in every later one."""

import shutil
from datetime import date
from pathlib import Path

import pytest

from open_scaffold import open_runtime, resume, verify
from open_scaffold.care import check_database
from tests.formats.flows import Stop, Trip, trip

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
