"""A worker's life: connect, take what Temporal hands out, and let the work in flight finish."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import anyio
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from open_scaffold import ConfigError, DefinitionError, Runtime, Workflow
from open_scaffold.services import workflows_by_name
from open_scaffold_temporal.activities import Activities
from open_scaffold_temporal.connecting import connect
from open_scaffold_temporal.waking import Waker
from open_scaffold_temporal.workflows import HEARTBEAT_TIMEOUT, SessionWorkflow, StartWorkflow

_FAREWELL = 5.0
"""Seconds for telling Temporal of the last results. If it is down, it learns of them by itself later."""
_SMALLEST_WINDOW = 100
_LONGEST_QUEUE_NAME = 50
"""With a session's id it makes a workflow id, which some servers limit to 255 characters."""


@asynccontextmanager
async def worker(
    runtime: Runtime,
    workflows: Iterable[Workflow[Any]],
    *,
    address: str | None = None,
    task_queue: str = "scaffold",
    namespace: str | None = None,
    concurrency: int = 100,
    grace: float | timedelta | None = 30,
) -> AsyncIterator[None]:
    """Run those workflows' sessions as Temporal hands them out. Workers on one task queue need the same workflows.

    `address`, `namespace`, TLS and the API key default to the SDK's settings, such as `TEMPORAL_API_KEY`.
    On leaving the block, work in flight has `grace` to finish. What is cancelled then runs again later.
    """
    seconds = grace.total_seconds() if isinstance(grace, timedelta) else grace
    named = workflows_by_name(workflows)
    _check(task_queue, concurrency, seconds)
    client = await connect(address, namespace)
    waker = Waker(runtime, client, task_queue, named.keys(), max(2 * concurrency, _SMALLEST_WINDOW))
    tasks = anyio.create_task_group()
    activities = Activities(runtime, named, waker, tasks)
    poller = _poller(client, task_queue, activities, concurrency)
    polling = asyncio.create_task(poller.run())
    try:
        async with runtime.scheduler(named.values(), draining=lambda: activities.draining), tasks:
            try:
                tasks.start_soon(waker.run)
                tasks.start_soon(_watch, polling, activities)
                yield
                activities.draining = True
                tasks.start_soon(poller.shutdown)
                with anyio.move_on_after(seconds):
                    await activities.drained()
            finally:
                activities.draining = True
                tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from group.exceptions[0].__cause__
    finally:
        with anyio.move_on_after(_FAREWELL, shield=True):
            await poller.shutdown()
        polling.cancel()


def _poller(client: Client, task_queue: str, activities: Activities, concurrency: int) -> Worker:
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[SessionWorkflow, StartWorkflow],
        activities=[activities.advance, activities.start],
        max_concurrent_activities=concurrency,
        max_heartbeat_throttle_interval=HEARTBEAT_TIMEOUT / 3,
        max_concurrent_workflow_tasks=4,  # more would wait here, where they time out, rather than in Temporal
        # Temporal goes on answering the open polls of a frozen worker, and each such task delays a session.
        # So few are open, and no workflow is tied to a worker by its cache.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        max_cached_workflows=0,
        disable_eager_activity_execution=True,
        build_id="open-scaffold",  # the default is a hash of every loaded module, which is slow to make
    )


async def _watch(polling: asyncio.Task[None], activities: Activities) -> None:
    """The SDK waits out an outage by itself, and gives up only on what no retry can mend."""
    await asyncio.wait([polling])
    if polling.exception() is not None and not activities.draining:
        raise ConfigError("Temporal no longer accepts this worker. Check its namespace and TEMPORAL_API_KEY.")


def _check(task_queue: str, concurrency: int, grace: float | None) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise ConfigError("Temporal's SDK needs asyncio, not trio. Run this worker on asyncio.") from None
    printable = isinstance(task_queue, str) and task_queue.isprintable() and task_queue == task_queue.strip()
    if not (printable and 0 < len(task_queue) <= _LONGEST_QUEUE_NAME) or "/" in task_queue:
        raise ConfigError(f"A task queue's name is 1 to {_LONGEST_QUEUE_NAME} characters, no '/': {task_queue!r:.80}")
    if type(concurrency) is not int or concurrency < 1:
        raise DefinitionError(f"The worker: concurrency must be a whole number of 1 or more, not {concurrency!r}.")
    if grace is not None and not (isinstance(grace, int | float) and grace >= 0):
        raise DefinitionError(f"The worker: grace must be seconds, a timedelta or None, not {grace!r}.")
