"""A worker runs sessions as they become ready. One that waits holds no task and no memory."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup

from open_scaffold.concurrency.tasks import Wakeup, lasting_task_group, task_group
from open_scaffold.domain.definitions.checks import check_count
from open_scaffold.domain.definitions.workflows import Workflow, workflows_by_name
from open_scaffold.domain.errors import DefinitionError, ScaffoldError, SessionBusy, SessionNotFound
from open_scaffold.domain.events import Event
from open_scaffold.domain.session import SessionInfo
from open_scaffold.engine.hosts.scheduler import start_schedulers
from open_scaffold.engine.live.resources import Resources
from open_scaffold.services.queue import Versions, as_queue, can_run
from open_scaffold.services.results import unwrap

logger = logging.getLogger("open_scaffold")

_SWEEP = 0.25
"""Seconds between looks for sessions whose process has died, which nothing announces."""
_SHORTEST_GAP = 0.005
_AFTER_FAULT = 1.0
_AFTER_REFUSAL = 60.0


class Advance(Protocol):
    def __call__(
        self, workflow: Workflow[Any], session_id: str, *, draining: Callable[[], bool]
    ) -> Awaitable[None]: ...


class Worker:
    def __init__(
        self,
        resources: Resources,
        advance: Advance,
        workflows: Iterable[Workflow[Any]],
        concurrency: int,
        per: Mapping[str, int],
    ) -> None:
        check_count("The worker", "concurrency", concurrency)
        self._resources = resources
        self._run = advance
        self._workflows = workflows_by_name(workflows)
        self._versions = Versions({name: workflow.version for name, workflow in self._workflows.items()})
        self._reported = dict(self._versions)
        """For each workflow, the highest version that needs no more warning."""
        self._concurrency = concurrency
        self._per = per
        self._queue = as_queue(resources.log.store, "per") if per else None
        self._active: dict[str, SessionInfo] = {}
        self._retry_after: dict[str, float] = {}
        """Until when to leave alone each session that this worker could not run."""
        self._draining = False
        self._wakeup = Wakeup(resources.loop)
        self._drained = anyio.Event()

    async def drain(self) -> None:
        """Take no more sessions, let the work in flight finish, and leave the rest queued."""
        self._draining = True
        if self._active:
            await self._drained.wait()

    async def _claim_forever(self, tasks: TaskGroup) -> None:
        while not self._draining:
            next_wake_at = None
            if len(self._active) < self._concurrency:
                try:
                    next_wake_at = await self._claim(tasks)
                except ScaffoldError as error:
                    logger.warning("The worker could not look for sessions, and will try again: %s", error)
                    await anyio.sleep(_AFTER_FAULT)
            async with task_group() as waiting:
                if next_wake_at is not None:
                    waiting.start_soon(self._wake_at, next_wake_at)
                with anyio.move_on_after(_SWEEP):
                    await anyio.sleep(_SHORTEST_GAP)
                    await self._wakeup.wait()

    async def _claim(self, tasks: TaskGroup) -> datetime | None:
        resources, now = self._resources, anyio.current_time()
        self._retry_after = {id: until for id, until in self._retry_after.items() if until > now}
        limit = self._concurrency + 2 * len(self._retry_after)  # It doubles, to get past many in a few looks.
        asked = self._versions, resources.log.clock.now(), limit
        if self._queue is None:
            ready = unwrap(await resources.log.store.ready(*asked))
        else:
            held = [*self._active.values()]
            ready = unwrap(await self._queue.ready_within(*asked, self._per, held, self._retry_after.keys()))
        for name, version in ready.newer.items():
            self._report_newer(name, version)
        for info in ready.sessions:
            if not can_run(self._versions, info.workflow, info.version) and info.id not in self._retry_after:
                # Not every store leaves these out.
                self._report_newer(info.workflow, info.version or 0)
                self._retry_after[info.id] = now + _AFTER_REFUSAL
                self._wakeup.set()
            free = len(self._active) < self._concurrency and not self._draining
            if free and info.id not in self._active and info.id not in self._retry_after:
                self._active[info.id] = info
                if self._per:  # That may fill a tenant, behind whose queue others wait.
                    self._wakeup.set()
                tasks.start_soon(self._advance, info)
        return ready.next_wake_at

    def _report_newer(self, name: str, version: int) -> None:
        if version > self._reported[name]:
            self._reported[name] = version
            logger.warning(
                "Some sessions of %r are at version %d, but this worker's code is version %d. "
                "It leaves them to a worker with the newer code.",
                *(name, version, self._versions[name]),
            )

    async def _advance(self, info: SessionInfo) -> None:
        try:
            await self._run(self._workflows[info.workflow], info.id, draining=lambda: self._draining)
        except (SessionBusy, SessionNotFound):
            pass  # another worker was quicker, or it was deleted
        except ScaffoldError as error:
            logger.warning("Session %s of %r cannot be run for now: %s", info.id, info.workflow, error)
            self._retry_after[info.id] = anyio.current_time() + (_AFTER_FAULT if error.retryable else _AFTER_REFUSAL)
        finally:
            del self._active[info.id]
            self._wakeup.set()
            if self._draining and not self._active:
                self._drained.set()

    async def _wake_at(self, when: datetime) -> None:
        await self._resources.log.clock.sleep_until(when)
        self._wakeup.set()

    def _on_bus(self, session_id: str, events: Sequence[Event]) -> None:
        if not events:
            self._wakeup.set()


def checked_limits(per: Mapping[str, int] | None) -> dict[str, int]:
    if not isinstance(per, Mapping | None) or not all(isinstance(key, str) and key for key in per or ()):
        raise DefinitionError(
            f"The worker: per takes metadata keys and limits, as in {{'tenant': 2}}, not {per!r:.80}."
        )
    for key, limit in (per or {}).items():
        check_count("The worker", f"per[{key!r}]", limit)
    return dict(per or {})


@asynccontextmanager
async def working(
    resources: Resources,
    advance: Advance,
    workflows: Iterable[Workflow[Any]],
    concurrency: int,
    grace: float | None,
    per: Mapping[str, int],
) -> AsyncIterator[Worker]:
    worker = Worker(resources, advance, workflows, concurrency, per)
    unsubscribe = resources.log.bus.subscribe(None, worker._on_bus)
    try:
        async with lasting_task_group() as tasks:
            await start_schedulers(tasks, resources.log, worker._workflows.values(), lambda: worker._draining)
            tasks.start_soon(worker._claim_forever, tasks)
            yield worker
            with anyio.move_on_after(grace):
                await worker.drain()
    finally:
        unsubscribe()
