"""`scaffold worker --temporal` processes on PostgreSQL, through kills, a freeze and a restart of Temporal."""

import pytest
from anyio import to_thread

from tests.fleet import parts
from tests.fleet.parts import check_freeze_and_thaw, open_fleet
from tests.support.postgres import shared_server
from tests.support.temporal import temporal_server
from tests.temporal.parts import worker_command

pytestmark = pytest.mark.timeout(1200)


async def test_300_sessions_outlive_a_kill_a_freeze_and_a_restart_of_temporal(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PATIENCE", 400)  # a busy development server hands out only a few sessions a second
    with temporal_server() as temporal, shared_server().database() as database:
        async with open_fleet(tmp_path, database, worker_command(temporal, concurrency=100)) as fleet:
            first, second, third = (fleet.add_worker() for _ in range(3))
            await fleet.start(sessions=300, steps=5)

            await fleet.reach(0)
            fleet.kill(first)
            fleet.add_worker()
            await fleet.reach(0)
            fleet.allow(0)

            await check_freeze_and_thaw(fleet, second, step=1)

            # What is running needs no Temporal. What a dead worker leaves waits for it to come back.
            temporal.stop()
            fleet.allow(2)
            await fleet.reach(3)
            fleet.kill(third)
            await to_thread.run_sync(temporal.start)
            fleet.allow(3, 4)

            wasted = await fleet.audit()
            assert [sum(run.worker == victim.pid for run in wasted) for victim in (first, second, third)] == [100] * 3


async def test_sigterm_lets_the_work_in_flight_finish(cluster, tmp_path):
    command = [*worker_command(cluster.server, concurrency=5), "--task-queue", cluster.queue]
    async with open_fleet(tmp_path, cluster.database, command) as fleet:
        first = fleet.add_worker()
        await fleet.start(sessions=5, steps=2)
        await fleet.reach(0)
        first.terminate()
        await fleet.until(lambda: "Stopping" in fleet.log(), "the worker to hear")
        fleet.allow(0, 1)
        await fleet.until(lambda: first.poll() is not None, "the worker to end")
        assert first.returncode == 0, fleet.log()
        assert [run.step for run in fleet.runs("finished")] == [0] * 5
        fleet.add_worker()
        assert await fleet.audit() == []
