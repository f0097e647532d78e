"""Priorities and start times, where Temporal hands the sessions out."""

from datetime import UTC, datetime, timedelta

from tests.support.flows import collect, one_phase
from tests.temporal.parts import reaches


async def test_a_priority_becomes_temporals_key(cluster):
    """The order itself is Temporal's, and only roughly follows the keys."""
    flow, keys = one_phase(run=collect(lambda state: "done")), {100: 1, 1: 2, 0: 0, -1: 4, -100: 5}
    async with cluster.worker(flow) as sessions:
        client = await cluster.client()
        for priority, key in keys.items():
            id = (await sessions.start(flow.name, priority=priority)).id
            await reaches(sessions, id, "completed")
            history = await client.get_workflow_handle(f"{cluster.queue}/{id}").fetch_history()
            assert history.events[0].workflow_execution_started_event_attributes.priority.priority_key == key


async def test_nothing_starts_before_its_time(cluster):
    began = []
    flow = one_phase(run=collect(lambda state: began.append(datetime.now(UTC)) or "done"))
    async with cluster.worker(flow) as sessions:
        when = datetime.now(UTC) + timedelta(seconds=1)
        await sessions.start(flow.name, session_id="s", start_at=when)
        await reaches(sessions, "s", "completed")
    assert len(began) == 1 and began[0] >= when
