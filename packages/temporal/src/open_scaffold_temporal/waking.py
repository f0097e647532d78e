"""Telling Temporal which sessions are ready.

Whoever starts or answers a session writes only to the store. Every worker passes on what is ready there, and
again for as long as it stays so. That is also all it takes to recover a wake-up that was lost.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import anyio
from google.protobuf.duration_pb2 import Duration
from temporalio.api.common.v1 import Payloads, WorkflowType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import SignalWithStartWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError

from open_scaffold import Event, Runtime, ScaffoldError, SessionInfo
from open_scaffold.services import unwrap
from open_scaffold_temporal.workflows import SESSION, WAKE, Turn

logger = logging.getLogger("open_scaffold")

# All in seconds.
_SWEEP = 0.5
_SHORTEST_GAP = 0.02
_AFTER_FAULT = 1.0
_FIRST_REPEAT, _SLOWEST_REPEAT = 2.0, 60.0
_REMEMBERED = 5.0
_OFFER_STANDS = 2.0
"""How long a parent waits for a worker to take its child."""
_WORKFLOW_TASK_TIMEOUT = 2
"""A frozen worker may be handed one, and holds the session up for this long."""

_TIMER_OVERDUE = timedelta(seconds=2)
"""Timers are Temporal's to keep. One that is this late was lost, or was set by a process outside Temporal."""
_CALL_TIMEOUT = timedelta(seconds=5)
_CALLS_AT_ONCE = 8
_HEAD = 10
"""Only so many of the longest waiting are woken again soon. A lost one ends up there, and a backlog moves through."""


@dataclass
class _Wakeup:
    reason: str
    seen_at: float
    sent: int = 0
    sent_at: float = 0.0

    def is_due(self, now: float, *, suspect: bool) -> bool:
        # After 2, 2, 4, 8 … seconds.
        gap = _FIRST_REPEAT * 2 ** min(max(self.sent - 2, 0), 10) if suspect else _SLOWEST_REPEAT
        return not self.sent or now - self.sent_at >= min(gap, _SLOWEST_REPEAT)


class Waker:
    def __init__(
        self, runtime: Runtime, client: Client, task_queue: str, workflows: Collection[str], window: int
    ) -> None:
        self._runtime = runtime
        self._client = client
        self._task_queue = task_queue
        self._workflows = workflows
        self._window = window
        """How many ready sessions Temporal is told of. A longer backlog waits in the store."""
        self._wakeups: dict[str, _Wakeup] = {}
        self._refused: set[str] = set()
        self._calls = anyio.Semaphore(_CALLS_AT_ONCE)
        self._changed = asyncio.Event()

    async def run(self) -> None:
        unsubscribe, failing = self._runtime.bus.subscribe(None, self._on_bus), False
        try:
            while True:
                self._changed.clear()
                try:
                    await self._sweep()
                    failing = False
                except (ScaffoldError, RPCError) as error:
                    if not failing:
                        cause = error.status.name if isinstance(error, RPCError) else error
                        logger.warning("Temporal is not being told of ready sessions; trying again. %s", cause)
                    failing = True
                await anyio.sleep(_AFTER_FAULT if failing else _SHORTEST_GAP)
                with anyio.move_on_after(_SWEEP):
                    await self._changed.wait()
        finally:
            unsubscribe()

    def look_past(self, session_id: str) -> None:
        """A session that cannot be run stays ready, and must not keep those behind it out of the window."""
        self._refused.add(session_id)

    async def offer(self, workflow: str, child_id: str) -> None:
        """Return once a worker has taken the child, or has had its chance."""
        changed = asyncio.Event()
        unsubscribe = self._runtime.bus.subscribe(child_id, lambda *_: changed.set())
        try:
            offered = await self._runtime.sessions.get(child_id)
            with anyio.move_on_after(_OFFER_STANDS), suppress(RPCError):
                await self._signal(Turn(workflow, child_id), _reason(offered))
                while await self._runtime.sessions.get(child_id) == offered:
                    await changed.wait()
                    changed.clear()
        finally:
            unsubscribe()

    async def _sweep(self) -> None:
        runtime, limit = self._runtime, self._window + len(self._refused)
        ready = unwrap(await runtime.store.ready(self._workflows, runtime.clock.now() - _TIMER_OVERDUE, limit))
        now, due = anyio.current_time(), []
        head = [info.id for info in ready.sessions if info.id not in self._refused][:_HEAD]
        for info in ready.sessions:
            wakeup = self._wakeups.get(info.id)
            if wakeup is None or wakeup.reason != _reason(info):
                wakeup = self._wakeups[info.id] = _Wakeup(_reason(info), now)
            wakeup.seen_at = now
            if wakeup.is_due(now, suspect=info.id in head):
                due.append(self._wake(info, wakeup))
        # Not at once: a session that is refused also leaves the list, for the moment that it is tried.
        self._wakeups = {id: each for id, each in self._wakeups.items() if now - each.seen_at < _REMEMBERED}
        self._refused.intersection_update(self._wakeups)
        for error in filter(None, await asyncio.gather(*due, return_exceptions=True)):
            raise error

    async def _wake(self, info: SessionInfo, wakeup: _Wakeup) -> None:
        await self._signal(Turn(info.workflow, info.id), f"{wakeup.reason} {wakeup.sent}")
        wakeup.sent_at = anyio.current_time()
        wakeup.sent += 1

    async def _signal(self, turn: Turn, reason: str) -> None:
        """Workers that give one reason send one request id, so Temporal hears it once. `start_workflow` takes none."""
        client, id = self._client, f"{self._task_queue}/{turn.session_id}"
        request = SignalWithStartWorkflowExecutionRequest(
            namespace=client.namespace,
            identity=client.identity,
            request_id=hashlib.sha256(f"{id} {reason}".encode()).hexdigest()[:32],
            workflow_id=id,
            workflow_type=WorkflowType(name=SESSION),
            task_queue=TaskQueue(name=self._task_queue),
            input=Payloads(payloads=await client.data_converter.encode([turn])),
            workflow_task_timeout=Duration(seconds=_WORKFLOW_TASK_TIMEOUT),
            signal_name=WAKE,
        )
        async with self._calls:
            await client.workflow_service.signal_with_start_workflow_execution(request, timeout=_CALL_TIMEOUT)

    def _on_bus(self, session_id: str, events: Sequence[Event]) -> None:
        if not events:
            self._changed.set()


def _reason(info: SessionInfo) -> str:
    return f"{info.created_at.timestamp()} {info.length} {info.status}"
