"""Starts the sessions of schedules.

The store keeps a mark for each schedule: when it was first seen, and later the last time that was started. Every worker
sleeps until the next time, and then tries to move the mark and create the session in one write, which one of them wins.
The mark outlives the session, so a session that is removed is not started again.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Protocol, cast

import anyio
from anyio.abc import TaskGroup
from returns.result import Result

from open_scaffold.concurrency.tasks import lasting_task_group
from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.schedules import Schedule, latest_time
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ConfigError, ScaffoldError
from open_scaffold.domain.values import plain, sent_shape
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.log.new_sessions import new_journal
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession

logger = logging.getLogger("open_scaffold")

_AFTER_FAULT = 1.0
_LONGEST_NAME_IN_ID = 150


class _ScheduleStore(Protocol):
    async def see_schedule(self, workflow: str, rule: str, now: datetime) -> Result[datetime, ScaffoldError]: ...

    async def start_scheduled(self, rule: str, time: datetime, session: NewSession) -> Result[bool, ScaffoldError]: ...


@asynccontextmanager
async def scheduling(log: Log, workflows: Iterable[Workflow[Any]], draining: Callable[[], bool]) -> AsyncIterator[None]:
    async with lasting_task_group() as tasks:
        await start_schedulers(tasks, log, workflows, draining)
        yield


async def start_schedulers(
    tasks: TaskGroup, log: Log, workflows: Iterable[Workflow[Any]], draining: Callable[[], bool]
) -> None:
    for scheduler in [_Scheduler(log, each.name, each.schedule) for each in workflows if each.schedule]:
        # A worker that has begun has seen its schedules. After a fault, `run` tries again and reports it.
        with suppress(ScaffoldError):
            await scheduler.mark()
        tasks.start_soon(scheduler.run, draining)


class _Scheduler:
    def __init__(self, log: Log, workflow: str, schedule: Schedule) -> None:
        kind = type(log.store)
        if lacking := [f"{name}()" for name in ("see_schedule", "start_scheduled") if not hasattr(kind, name)]:
            raise ConfigError(
                f"Workflow {workflow!r} has a schedule, but the store {kind.__name__} has no {' or '.join(lacking)}. "
                "Add what it lacks, as EventStore.create describes, or use a built-in store."
            )
        self._log = log
        self._store = cast(_ScheduleStore, log.store)
        self._workflow = workflow
        self._schedule = schedule
        self._rule = " ".join([*schedule.cron.upper().split(), schedule.timezone])
        self._seen_at = log.clock.now()
        self._mark: datetime | None = None

    async def mark(self) -> datetime:
        if self._mark is None:
            self._mark = unwrap(await self._store.see_schedule(self._workflow, self._rule, self._seen_at))
        return self._mark

    async def run(self, draining: Callable[[], bool]) -> None:
        clock = self._log.clock
        while not draining():
            try:
                due = self._schedule.next_after(await self.mark()).astimezone(UTC)
                await clock.sleep_until(due)
                if not draining():
                    await self._start(latest_time(self._schedule, due, clock.now()))
            except ScaffoldError as error:
                logger.warning(
                    "The schedule of %r could not be kept, and will be tried again: %s", self._workflow, error
                )
                await anyio.sleep(_AFTER_FAULT)

    async def _start(self, time: datetime) -> None:
        name, input = self._workflow, self._schedule.input
        journal = new_journal(self._log, name, _session_id(name, time), {"scheduled_for": time.isoformat()}, Cursor())
        journal.emit(ev.WorkflowStarted(name, plain(input, "the input"), sent_shape(input), journal.info.metadata))
        if unwrap(await self._store.start_scheduled(self._rule, time, journal.as_new_session("queued"))):
            self._log.bus.publish(journal.info.id, ())
        self._mark = time


def _session_id(workflow: str, time: datetime) -> str:
    if "/" in workflow or len(workflow) > _LONGEST_NAME_IN_ID:  # An id could not hold this name.
        workflow = hashlib.sha256(workflow.encode()).hexdigest()[:16]
    return f"{workflow}-{time:%Y%m%dT%H%MZ}"
