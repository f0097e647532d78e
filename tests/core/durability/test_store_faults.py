"""A failing store gives a typed error or a retry, never a failed session, and the session resumes afterwards."""

import itertools
import resource
import sqlite3
from contextlib import closing, suppress

import anyio
import pytest
from returns.result import Failure

from open_scaffold import InMemoryEventStore, SessionBusy, SessionNotFound, StoreError, open_runtime, resume, run
from open_scaffold.care import check_database
from open_scaffold.services import Lease, unwrap
from open_scaffold_testing import ScriptedAnswers
from tests.core.durability.parts import Gate, counting, reaches
from tests.support import generated_flows as generated
from tests.support.flows import names, scripted
from tests.support.generated_flows import Stage, Work

PLAN = (
    Stage((Work(),), items=2, parallel=2, question="approval"),
    Stage((Work("agent", tools=("approved",)), Work("child", child=(Stage((Work(),), question="choice"),)))),
)


class FailingStore:
    """A real store that fails `times` calls, from its `nth` on. `late`, it fails after making the call."""

    def __init__(self, nth, times=1, late=False):
        self.store, self.failing, self.late = InMemoryEventStore(), range(nth, nth + times), late
        self.calls = 0
        self.watch = self.store.watch

    def __getattr__(self, name):
        async def call(*arguments):
            self.calls += 1
            if self.calls not in self.failing:
                return await getattr(self.store, name)(*arguments)
            # As the real stores do, it lets go of a lease that it could not hand over or take back.
            if self.late or name == "release":
                outcome = (await getattr(self.store, name)(*arguments)).value_or(None)
                if isinstance(outcome, Lease):
                    await self.store.release(outcome)
            return Failure(StoreError("The disk hiccuped.", retryable=len(self.failing) == 1))

        return call


async def run_through(store):
    """Run again after every error, as a user would. Gives the state and the units that ran."""
    ran = []

    def ledger(unit, key):
        ran.append((unit, unit in finished))

    finished, flow = set(), generated.build(PLAN, ledger)
    async with (
        open_runtime(store=store, providers=generated.providers(ledger)) as runtime,
        open_runtime(store=store.store) as sound,
    ):
        for _ in range(10):
            with suppress(StoreError):
                result = await run(flow, runtime=runtime, session_id="s", observer=ScriptedAnswers(generated.answer))
                if result.status == "completed":
                    assert not any(again for _, again in ran)
                    return result.state, {unit for unit, _ in ran}
            assert await sound.sessions.list(status=["failed", "running"]) == []
            with suppress(SessionNotFound):
                finished = set(await generated.finished_units(sound, "s"))
    raise AssertionError("It never completed.")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("times", "late"), [(1, True), (2, False)])
async def test_a_store_that_fails_at_its_nth_call(times, late):
    expected = await run_through(FailingStore(0))
    for nth in itertools.count(1):
        store = FailingStore(nth, times, late)
        assert await run_through(store) == expected, f"at call {nth}"
        if store.calls < nth:
            break
    assert nth > 30


async def test_a_worker_outlasts_a_failing_store():
    store = FailingStore(2)
    async with open_runtime(store=store) as runtime, open_runtime(store=store.store) as sound:
        info = await runtime.sessions.start("flow")
        async with runtime.worker([counting(2)]):
            await reaches(sound, info.id, "completed")


async def test_a_full_disk(tmp_path):
    path, ran, limits = tmp_path / "a.db", [], resource.getrlimit(resource.RLIMIT_FSIZE)

    async def fill_the_disk_once(state):
        ran.append(len(state["out"]))
        if len(ran) == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        return 1

    flow = counting(4, fill_the_disk_once)
    async with scripted(database=path) as runtime:
        try:
            with pytest.raises(StoreError, match=r"disk|space") as raised:
                await run(flow, runtime=runtime)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await reaches(runtime, raised.value.session_id, "interrupted")
        assert (await resume(flow, raised.value.session_id, runtime=runtime)).state == {"out": [1] * 4}
    assert ran == [0, 1, 2, 2, 3]
    assert await check_database(path) == []


@pytest.mark.parametrize("outlasted", [True, False])
async def test_a_database_locked_by_another_connection(tmp_path, outlasted):
    path, locked, ran = tmp_path / "a.db", anyio.Event(), []

    async def lock_once(state):
        ran.append(len(state["out"]))
        if len(ran) == 2:
            other.execute("BEGIN IMMEDIATE")
            locked.set()
        return 1

    async def unlock_soon():
        await locked.wait()
        await anyio.sleep(0.05)
        other.execute("COMMIT")

    flow = counting(3, lock_once)
    async with scripted(database=path, lock_timeout=60 if outlasted else 0.01) as runtime:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            if outlasted:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(unlock_soon)
                    await run(flow, runtime=runtime, session_id="s")
            else:
                with pytest.raises(StoreError, match="locked"):
                    await run(flow, runtime=runtime, session_id="s")
        await reaches(runtime, "s", "completed" if outlasted else "interrupted")
        assert (await resume(flow, "s", runtime=runtime)).state == {"out": [1] * 3}
    assert ran == ([0, 1, 2] if outlasted else [0, 1, 1, 2])


async def test_a_stale_writer_is_fenced_out():
    store, gate = InMemoryEventStore(), Gate()

    async def lose_the_lease_and_be_overtaken():
        await gate.begun.wait()
        unwrap(await store.release(stale._resources.log.running["s"]._lease))  # as when a lease expires
        await resume(counting(2), "s", runtime=fresh)
        gate.opened.set()

    async with open_runtime(store=store) as stale, open_runtime(store=store) as fresh:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lose_the_lease_and_be_overtaken)
            with pytest.raises(SessionBusy, match="no longer holds"):
                await run(counting(2, gate.run), runtime=stale, session_id="s")
        assert gate.calls == 1
        assert (await names(fresh, "s")).count("step:completed") == 2
