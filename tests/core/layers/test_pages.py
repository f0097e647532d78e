import pytest

from open_scaffold.domain.events import Event, PhaseRepeated
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import Lease, NewSession
from open_scaffold_testing.samples import NOON, sample_events, sample_fork, sample_info, sample_session
from tests.core.layers.addresses import fresh_address

MB = 2**20


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["file", "postgres", "http"])
async def store(request, tmp_path):
    with fresh_address(request.param, tmp_path) as address:
        async with open_database(address) as database:
            yield EventStoreLive(database)


async def test_a_page_ends_after_about_8_mb_and_always_goes_on(store):
    events = [
        *sample_events("s", 0, 10),
        *sample_events("s", 10, 22, "a" * MB),
        *sample_events("s", 22, 23, "b" * 9 * MB),
        *sample_events("s", 23, 30),
    ]
    unwrap(await store.create([NewSession(sample_info("s", 30), events)]))
    pages = [unwrap(await store.read_page("s", start, 99)) for start in (0, 18, 22, 23, 30)]
    assert [(stop, size // MB) for _, stop, size in pages] == [(18, 8), (23, 13), (23, 9), (30, 0), (30, 0)]
    assert pages[0][0] + pages[1][0] + pages[3][0] == events


async def test_a_page_of_some_names_goes_past_the_others(store):
    events = sample_events("s", 0, 9)
    for at in (1, 4, 7):
        events[at] = Event(f"e{at}", "s", at, "phase:repeated", PhaseRepeated("talk"), NOON)
    unwrap(await store.create([NewSession(sample_info("s", 9), events), sample_fork("f", "s", 6)]))
    found, stop, _ = unwrap(await store.read_page("f", 2, 99, {"phase:repeated"}))
    assert ([(event.session_id, event.position) for event in found], stop) == ([("f", 4)], 7)
    assert unwrap(await store.read_page("s", 2, 4, {"phase:repeated"}))[:2] == ([], 4)


async def test_bytes_are_counted_for_each_lease(store):
    lease = unwrap(await store.begin(sample_session("s", 0)))
    for at in range(3):
        unwrap(await store.append(lease, sample_events("s", at, at + 1, "a" * 20_000), sample_info("s", at + 1)))
    assert store.bytes_appended(lease) == unwrap(await store.read_page("s", 0, 3))[2] > 60_000
    assert store.bytes_appended(Lease("s", lease.epoch - 1)) == 0
    unwrap(await store.release(lease))
    assert store.bytes_appended(unwrap(await store.acquire("s"))) == 0
