"""What a worker does for Temporal. No error of a session or of the store is passed on: history would keep its text."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup
from temporalio import activity
from temporalio.exceptions import ApplicationError

from open_scaffold import ConfigError, Runtime, ScaffoldError, SessionBusy, SessionInfo, SessionNotFound, Workflow
from open_scaffold.services import suggest
from open_scaffold_temporal.waking import Waker
from open_scaffold_temporal.workflows import ADVANCE, START, Turn

logger = logging.getLogger("open_scaffold")

# In seconds.
_LOOK_UP_EVERY = 2.0
_LONGEST_TIMER = 365 * 24 * 3600.0


class Activities:
    def __init__(
        self, runtime: Runtime, workflows: Mapping[str, Workflow[Any]], waker: Waker, tasks: TaskGroup
    ) -> None:
        self._runtime = runtime
        self._workflows = workflows
        self._waker = waker
        self._tasks = tasks
        self._turns: set[asyncio.Future[float | None]] = set()
        self.draining = False

    async def drained(self) -> None:
        if self._turns:
            await asyncio.wait(self._turns)

    @activity.defn(name=ADVANCE)
    async def advance(self, turn: Turn) -> float | None:
        """Gives the seconds until the session is to be advanced again, or None: not until it is woken."""
        if self.draining:
            return 0.0
        delay: asyncio.Future[float | None] = asyncio.get_running_loop().create_future()
        self._turns.add(delay)
        self._tasks.start_soon(self._take_turn, turn, delay)
        timeout = activity.info().heartbeat_timeout
        while not delay.done():
            # Temporal cancels an activity whose heartbeats came late. But only the lease says who runs a session,
            # and a step that was cut short here would start a second time.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([delay], timeout=timeout.total_seconds() / 3 if timeout else None)
            if not delay.done():
                activity.heartbeat()
        return delay.result()

    @activity.defn(name=START)
    async def start(self, workflow_name: str, input: Any) -> str:
        session_id = str(activity.info().workflow_id).replace("/", "-")
        try:
            self._workflow(workflow_name)
            return (await self._runtime.sessions.start(workflow_name, input, session_id=session_id)).id
        except ScaffoldError as error:
            logger.warning("Session %s could not be started for Temporal: %s", session_id, error)
            code, retryable = error.code, error.retryable
        raise ApplicationError("The worker's log has the cause.", type=code, non_retryable=not retryable)

    async def _take_turn(self, turn: Turn, delay: asyncio.Future[float | None]) -> None:
        seconds = None
        try:
            seconds = await self._advance(turn)
        except (SessionBusy, SessionNotFound):
            pass  # another worker was quicker, or it was deleted
        except Exception as error:
            # Whatever it is, it must not end the worker. The session stays ready in the store, so it is woken again.
            logger.warning("Session %s of %r cannot be run for now: %s", turn.session_id, turn.workflow, error)
            self._waker.look_past(turn.session_id)
        finally:
            self._turns.discard(delay)
            delay.set_result(seconds)

    async def _advance(self, turn: Turn) -> float | None:
        runtime, workflow = self._runtime, self._workflow(turn.workflow)
        info = await runtime.sessions.get(turn.session_id)
        paused_above = asyncio.Event()
        watching = asyncio.create_task(self._watch_parents(info, paused_above.set))
        try:
            await runtime.advance(
                workflow,
                info.id,
                draining=lambda: self.draining or paused_above.is_set(),
                place=partial(self._waker.offer, turn.workflow),
            )
        finally:
            watching.cancel()
        info = await runtime.sessions.get(info.id)
        if info.wake_at is None or info.parent is not None:  # a child's timers are its parent's
            return None
        return min(max((info.wake_at - runtime.clock.now()).total_seconds(), 0.0), _LONGEST_TIMER)

    async def _watch_parents(self, child: SessionInfo, on_pause: Callable[[], None]) -> None:
        """A parent passes a pause down itself, unless it was between two workers when the pause came."""
        while child.parent is not None:
            await anyio.sleep(_LOOK_UP_EVERY)
            with suppress(ScaffoldError):
                above = child
                while above.parent is not None:
                    above = await self._runtime.sessions.get(above.parent)
                if above.status == "paused":
                    on_pause()

    def _workflow(self, name: str) -> Workflow[Any]:
        if name not in self._workflows:
            raise ConfigError(
                f"This worker has no workflow {name!r}. {suggest(name, self._workflows)} "
                "Workers that share a task queue must have the same workflows."
            )
        return self._workflows[name]
