"""Priorities and start times, where Temporal hands the sessions out."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import anyio
from temporalio.service import RPCError

from open_scaffold import context
from tests.support.flows import collect, one_phase
from tests.temporal.parts import reaches, until


async def test_an_urgent_session_passes_those_that_temporal_holds_already(cluster):
    go, order = anyio.Event(), []

    async def work(state):
        order.append(context().session_id)
        await go.wait()
        return "done"

    flow, client = one_phase(run=collect(work)), await cluster.client()

    async def queue(sessions, id, priority=0):
        async def scheduled():
            with suppress(RPCError):
                described = await client.get_workflow_handle(f"{cluster.queue}/{id}").describe()
                return described.raw_description.pending_activities

        await sessions.start(flow.name, session_id=id, priority=priority)
        await until(scheduled)

    async with cluster.worker(flow, concurrency=1) as sessions:
        for number in range(6):
            await queue(sessions, f"usual-{number}")
        await queue(sessions, "urgent", 100)
        go.set()
        await until(lambda: len(order) == 7)
    assert order.index("urgent") <= 2, order


async def test_nothing_starts_before_its_time(cluster):
    began = []
    flow = one_phase(run=collect(lambda state: began.append(datetime.now(UTC)) or "done"))
    async with cluster.worker(flow) as sessions:
        when = datetime.now(UTC) + timedelta(seconds=1)
        await sessions.start(flow.name, session_id="s", start_at=when)
        await reaches(sessions, "s", "completed")
    assert len(began) == 1 and began[0] >= when
