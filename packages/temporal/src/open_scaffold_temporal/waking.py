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
from temporalio.api.common.v1 import Payloads, Priority, WorkflowType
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
_DOUBT_AFTER = (2.0, 2.0, 4.0, 8.0)
_RESEND_AFTER = 60.0
_REMEMBERED = 5.0
_OFFER_STANDS = 2.0
"""How long a parent waits for a worker to take its child."""
_WORKFLOW_TASK_TIMEOUT = 2
"""A frozen worker may be handed one, and holds the session up for this long."""

_TIMER_OVERDUE = timedelta(seconds=2)
"""Timers are Temporal's to keep. One that is this late was lost, or was set by a process outside Temporal."""
_CALL_TIMEOUT = timedelta(seconds=5)
_CALLS_AT_ONCE = 8
_HEAD = 4
"""A session whose turn was lost stays among this many at the front of the queue. A backlog only passes through."""


@dataclass
class _Wakeup:
    reason: str
    seen_at: float
    doubt_at: float
    """When to ask for another turn, if it stays at the head."""
    send_at: float = 0.0
    doubts: int = 0

    def see(self, now: float, *, suspect: bool) -> None:
        self.seen_at = now
        if suspect and now >= self.doubt_at:
            self.doubts, self.send_at = self.doubts + 1, 0.0
        if not suspect or not self.send_at:
            self.doubt_at = now + _DOUBT_AFTER[min(self.doubts, len(_DOUBT_AFTER) - 1)]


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
                await self._signal(Turn(workflow, child_id), _reason(offered), offered.priority)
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
                wakeup = self._wakeups[info.id] = _Wakeup(_reason(info), now, now + _DOUBT_AFTER[0])
            wakeup.see(now, suspect=info.id in head)
            if wakeup.send_at <= now:
                wakeup.doubts += info.id in self._refused  # its last turn is over, so it needs a new one
                due.append(self._wake(info, wakeup))
        # Not at once: a session that is refused also leaves the list, for the moment that it is tried.
        self._wakeups = {id: each for id, each in self._wakeups.items() if now - each.seen_at < _REMEMBERED}
        self._refused.intersection_update(self._wakeups)
        for error in filter(None, await asyncio.gather(*due, return_exceptions=True)):
            raise error

    async def _wake(self, info: SessionInfo, wakeup: _Wakeup) -> None:
        await self._signal(Turn(info.workflow, info.id), f"{wakeup.reason} {wakeup.doubts}", info.priority)
        # The same request again costs little, and counts only if the first was lost or its run is over.
        wakeup.send_at = anyio.current_time() + _RESEND_AFTER

    async def _signal(self, turn: Turn, reason: str, priority: int) -> None:
        """Workers that give one reason send one request id, so an open run hears it once. `start_workflow` has none."""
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
            priority=_temporal_priority(priority),
        )
        async with self._calls:
            await client.workflow_service.signal_with_start_workflow_execution(request, timeout=_CALL_TIMEOUT)

    def _on_bus(self, session_id: str, events: Sequence[Event]) -> None:
        if not events:
            self._changed.set()


def _temporal_priority(priority: int) -> Priority | None:
    """Temporal's keys go from 1, which is first, to 5, and its default is 3. Activities inherit the key."""
    return Priority(priority_key=min(max(3 - priority, 1), 5)) if priority else None


def _reason(info: SessionInfo) -> str:
    return f"{info.created_at.timestamp()} {info.length} {info.status}"
