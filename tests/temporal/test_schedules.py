from datetime import timedelta

import open_scaffold_temporal
from open_scaffold import Schedule, durable, open_runtime
from open_scaffold_testing import ManualClock
from tests.temporal.parts import reaches, until


@durable(schedule=Schedule("0 3 * * *", input="sales"))
async def report(topic: str) -> str:
    return topic.upper()


async def test_a_worker_starts_its_schedules(cluster):
    clock, place = ManualClock(), {"address": cluster.server.address, "task_queue": cluster.queue, "grace": 0}
    async with (
        open_runtime(cluster.database, clock=clock) as runtime,
        open_scaffold_temporal.worker(runtime, [report], **place),
    ):
        clock.advance(timedelta(hours=4))
        await until(runtime.sessions.list)
        assert (await reaches(runtime.sessions, "report-20300101T0300Z", "completed"))["output"] == "SALES"
