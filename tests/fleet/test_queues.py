"""Priorities, start times and tenants' limits, on every store."""

import random
import sys
from collections import Counter
from datetime import datetime, timedelta

import pytest

from open_scaffold import (
    ConfigError,
    DefinitionError,
    InMemoryEventStore,
    InvalidInput,
    SessionBusy,
    context,
    durable,
    open_runtime,
    resume,
)
from open_scaffold.services import EventStore, unwrap
from tests.core.durability.parts import reaches
from tests.core.layers.addresses import fresh_address
from tests.fleet.parts import open_fleet
from tests.fleet.stores import STORES, runtime_on
from tests.fleet.tenants import LIMIT


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=STORES)
async def runtime(request, tmp_path):
    async with runtime_on(request.param, tmp_path) as opened:
        yield opened


def noting(order):
    @durable
    async def job():
        await context().call(order.append, context().session_id)

    return job


async def test_a_higher_priority_goes_first_and_nothing_before_its_time(runtime):
    order, sessions = [], runtime.sessions
    soon = runtime.clock.now() + timedelta(hours=1)
    for id, priority in [("low", -1), ("a", 0), ("b", 0), ("urgent", 5)]:
        await sessions.start("job", session_id=id, priority=priority)
    for id, priority in [("later", 0), ("later and urgent", 9)]:
        assert (await sessions.start("job", session_id=id, priority=priority, start_at=soon)).wake_at == soon
    await sessions.pause("later")
    await sessions.resume("later")
    async with runtime.worker([noting(order)], concurrency=1):
        await reaches(runtime, "low", "completed")
        await runtime.advance(noting(order), "later")
        assert order == ["urgent", "a", "b", "low"]
        runtime.clock.advance(3600)
        assert (await reaches(runtime, "later", "completed")).priority == 0
    assert order[4:] == ["later and urgent", "later"]


async def test_resume_waits_for_the_start(runtime):
    order = []
    await runtime.sessions.start("job", session_id="s", start_at=runtime.clock.now() + timedelta(hours=1))
    runtime.tasks.start_soon(lambda: resume(noting(order), "s", runtime=runtime))
    await runtime.sessions.signal("s", 1, name="early")
    assert ((await runtime.sessions.get("s")).status, order) == ("waiting", [])
    runtime.clock.advance(3600)
    await reaches(runtime, "s", "completed")


async def test_the_next_session_is_always_the_best_that_has_a_place(runtime):
    """Leases are taken and given back at random, and each choice is checked against a plain list."""
    dice, store, per = random.Random(1), runtime.store, {"tenant": 2, "region": 3}
    queued, leases = [], {}
    for number in range(40):
        metadata = {"tenant": dice.choice("aaaaabc"), "region": dice.choice([1, 2])} if number % 9 else {}
        queued.append(await runtime.sessions.start("job", metadata=metadata, priority=dice.choice([0, 0, 1])))
    queued.sort(key=lambda info: -info.priority)
    refusals = 0
    for _ in range(40):
        taken = Counter(pair for info in queued if info.id in leases for pair in info.metadata.items())
        idle = [info for info in queued if info.id not in leases]
        free = [info for info in idle if all(taken[key, value] < per[key] for key, value in info.metadata.items())]
        ready = unwrap(await store.ready_within(["job"], runtime.clock.now(), 1, per, [], []))
        assert ready.sessions == free[:1]
        assert unwrap(await store.ready(["job"], runtime.clock.now(), 3)).sessions == idle[:3]
        for blocked in [info for info in idle if info not in free][:1]:
            refusals += isinstance((await store.acquire_within(blocked.id, per)).failure(), SessionBusy)
        if free and (dice.random() < 0.7 or not leases):
            leases[free[0].id] = unwrap(await store.acquire_within(free[0].id, per))
        else:
            unwrap(await store.release(leases.pop(dice.choice(list(leases)))))
    assert refusals > 10


@pytest.mark.parametrize("kind", ["file", "postgres"])
async def test_three_workers_under_kills_neither_pass_a_limit_nor_leak_a_place(kind, tmp_path):
    with fresh_address(kind, tmp_path) as address:
        async with open_fleet(tmp_path, address, [sys.executable, "-m", "tests.fleet.tenants"]) as fleet:

            def alive():
                return {worker.pid: worker for worker in fleet.started if worker.poll() is None}

            def occupied():
                return Counter(run.signature for run in fleet.runs() if run.worker in alive())

            for tenant in "a" * 30 + "bbbc":
                fleet.ids.append((await fleet.sessions.start("job", tenant, metadata={"tenant": tenant})).id)
            for _ in range(3):
                fleet.add_worker()
            for _ in range(2):
                await fleet.until(lambda: occupied() == {"a": LIMIT, "b": LIMIT, "c": 1}, "every place to be taken")
                fleet.kill(alive()[fleet.runs()[-1].worker])
                fleet.add_worker()
            await fleet.until(lambda: occupied() == {"a": LIMIT, "b": LIMIT, "c": 1}, "every place to be taken")
            fleet.allow(0)
            await fleet.until(lambda: len({run.session for run in fleet.runs()}) > 12, "the queue to move")
            fleet.kill(alive()[fleet.runs()[-1].worker])
            await fleet.until_completed()
    assert not (tmp_path / "over").exists()


async def test_wrong_options_are_refused():
    async with open_runtime(":memory:") as runtime:
        for options in ({"priority": "high"}, {"priority": 2**63}, {"start_at": datetime(2030, 1, 1)}, {"start_at": 5}):
            with pytest.raises(InvalidInput, match=next(iter(options))):
                await runtime.sessions.start("job", **options)
        for per in ({"tenant": 0}, {"tenant": 1.5}, ["tenant"], {1: 1}):
            with pytest.raises(DefinitionError, match="per"):
                runtime.worker([noting([])], per=per)
        assert await runtime.sessions.list() == []


async def test_a_store_of_the_release_is_told_which_method_it_lacks():
    class Own:
        def __init__(self, inner):
            vars(self).update({name: getattr(inner, name) for name in vars(EventStore) if not name.startswith("_")})

    async with open_runtime(store=Own(InMemoryEventStore())) as runtime:
        with pytest.raises(ConfigError, match="priority needs a store with the method ready_within"):
            await runtime.sessions.start("job", priority=1)
        with pytest.raises(ConfigError, match="per needs a store with the method ready_within"):
            async with runtime.worker([noting([])], per={"tenant": 1}):
                pass
