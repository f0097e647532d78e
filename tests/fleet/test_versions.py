"""An old worker beside the sessions of a newer version, on every store."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from open_scaffold import InMemoryEventStore, human, open_runtime, phase, run, workflow
from open_scaffold.domain.session import Letter
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql.driver import Batch, Statement
from open_scaffold.services import EventStore, unwrap
from open_scaffold.services.queue import Versions
from open_scaffold_testing import ManualClock
from tests.core.durability.parts import reaches
from tests.core.layers.addresses import fresh_address
from tests.fleet.stores import STORES, runtime_on

REASONS = ["queued", "timer", "letter", "interrupted"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=STORES)
async def runtime(request, tmp_path):
    async with runtime_on(request.param, tmp_path) as opened:
        yield opened


def flow(version):
    ask = phase(human=human.approval("Go?", timeout=timedelta(hours=1), default=True), next="done")
    return workflow("flow", version=version, initial_state={}, phases={"ask": ask, "done": phase.terminal()})


async def make_ready(runtime, version, reasons=REASONS, name=""):
    store, ids = runtime.store, []
    for reason in sorted(reasons, key=lambda reason: reason != "timer"):
        ids.append(id := f"{reason} {version}{name}")
        question = (await run(flow(version), runtime=runtime, session_id=id)).pending[0].id
        if reason == "timer":
            runtime.clock.advance(3600)
        elif reason == "letter":
            unwrap(await store.post(id, Letter(f"answer:{question}", "answer", True, question)))
        else:
            await runtime.sessions.respond(id, True)
        if reason == "interrupted":
            lease = unwrap(await store.acquire(id))
            unwrap(await store.append(lease, [], replace(await runtime.sessions.get(id), status="running")))
            unwrap(await store.release(lease))
    return ids


def noting_leases(store):
    leased, acquire = set(), store.acquire
    store.acquire = lambda id: leased.add(id) or acquire(id)
    return leased


async def test_a_store_leaves_out_newer_sessions_whatever_they_are_ready_for(runtime):
    store, ids = runtime.store, {version: await make_ready(runtime, version) for version in (3, 1, 2)}
    unstarted = (await runtime.sessions.start("flow")).id
    everything = unwrap(await store.ready(["flow"], runtime.clock.now(), 99))
    assert (len(everything.sessions), everything.newer) == (13, {})
    for version in (1, 2, 3):
        own = {unstarted, *(id for each in range(1, version + 1) for id in ids[each])}
        asked = Versions(flow=version), runtime.clock.now(), len(own)
        for ready in map(unwrap, [await store.ready(*asked), await store.ready_within(*asked, {"t": 1}, [], [])]):
            assert ready.sessions == [info for info in everything.sessions if info.id in own]
            assert ready.newer == ({"flow": 3} if version < 3 else {})


async def test_an_old_worker_runs_its_own_and_says_once_that_it_leaves_the_rest(runtime, caplog):
    newer, own = await make_ready(runtime, 2), await make_ready(runtime, 1)
    leased = noting_leases(runtime.store)
    async with runtime.worker([flow(1)], concurrency=1):
        for id in own:
            await reaches(runtime, id, "completed")
    assert leased == set(own)
    assert caplog.text.count("newer code") == 1
    async with runtime.worker([flow(2)]):
        for id in newer:
            await reaches(runtime, id, "completed")


async def test_on_a_store_of_the_release_newer_sessions_are_passed_over_without_a_lease(caplog):
    class Own:
        def __init__(self, inner):
            vars(self).update({name: getattr(inner, name) for name in vars(EventStore) if not name.startswith("_")})
            self.ready = lambda workflows, now, limit: looks.append(limit) or inner.ready(list(workflows), now, limit)

    looks = []
    async with open_runtime(store=Own(InMemoryEventStore()), clock=ManualClock()) as runtime:
        for number in range(60):
            await make_ready(runtime, 2, ["queued"], f" {number}")
        runtime.clock.advance(1)
        (own,) = await make_ready(runtime, 1, ["queued"])
        leased = noting_leases(runtime.store)
        async with runtime.worker([flow(1)], concurrency=1):
            await reaches(runtime, own, "completed")
    assert leased == {own}
    assert looks[:6] == [1, 3, 7, 15, 31, 63]
    assert caplog.text.count("newer code") == 1


@pytest.mark.parametrize("kind", ["file", "postgres", "http"])
async def test_sessions_that_the_first_release_wrote_are_read_only_once(kind, tmp_path):
    with fresh_address(kind, tmp_path) as address:
        async with open_runtime(address, clock=ManualClock()) as runtime, open_database(address) as database:
            await make_ready(runtime, 2)
            await database.write(Batch([Statement("UPDATE sessions SET version = 0")]))
            looks = [unwrap(await runtime.store.ready(Versions(flow=1), runtime.clock.now(), 9)) for _ in range(2)]
            assert [len(each.sessions) for each in looks] == [4, 0]
            assert len(unwrap(await runtime.store.ready(Versions(flow=2), runtime.clock.now(), 9)).sessions) == 4
