"""Worker processes on a real server, through kills, freezes and restarts."""

import sqlite3
from contextlib import closing

import pytest
from anyio import to_thread

from tests.fleet.parts import check_freeze_and_thaw, open_fleet, plain_worker
from tests.support.postgres import postgres_server

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_300_sessions_on_postgres_outlive_kills_a_freeze_and_restarts(tmp_path):
    with postgres_server() as server, server.database() as database:
        async with open_fleet(tmp_path, database, plain_worker(concurrency=100)) as fleet:
            first, second, third = (fleet.add_worker() for _ in range(3))
            await fleet.start(sessions=300, steps=9)

            await fleet.reach(0)
            fleet.kill(first)
            fleet.add_worker()
            await fleet.reach(0)
            fleet.allow(0)

            # Steps that finish while the server is down.
            await fleet.reach(1)
            await to_thread.run_sync(server.stop)
            fleet.allow(1)
            await fleet.reach(1, "finished")
            await to_thread.run_sync(server.start)

            # Restarts in the middle of commits.
            for step in (2, 3, 4, 5):
                await fleet.reach(step)
                fleet.allow(step)
                await fleet.until(lambda step=step: fleet.runs("finished")[-1].step == step, "a first result")
                await to_thread.run_sync(server.restart, step % 2 == 0)

            await check_freeze_and_thaw(fleet, second, step=6)

            # A kill in the middle of commits.
            fleet.allow(7, 8)
            await fleet.until(lambda: any(run[1:3] == (7, third.pid) for run in fleet.runs("finished")), "a result")
            fleet.kill(third)

            wasted = await fleet.audit()
            assert [sum(run.worker == victim.pid for run in wasted) for victim in (first, second)] == [100, 100]
            assert server.password not in (tmp_path / "workers.log").read_text()


async def test_a_frozen_worker_on_libsql_loses_its_leases_and_the_others_keep_theirs(tmp_path):
    async with open_fleet(tmp_path, f"libsql+file:{tmp_path}/a.db", plain_worker(concurrency=10)) as fleet:
        _, frozen = fleet.add_worker(), fleet.add_worker()
        await fleet.start(sessions=20, steps=2)
        await fleet.reach(0)
        # A file has no server, so a worker that froze inside a commit would block everyone.
        with closing(sqlite3.connect(tmp_path / "a.db", timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            fleet.freeze(frozen)
        fleet.add_worker()
        await fleet.reach(0)
        fleet.allow(0)
        await fleet.reach(1)
        lengths = await fleet.lengths()
        fleet.thaw(frozen)
        await fleet.drain(frozen)
        assert await fleet.lengths() == lengths
        fleet.allow(1)
        assert [run.worker for run in await fleet.audit()] == [frozen.pid] * 10
