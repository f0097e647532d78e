"""The one writer of a session: it holds the lease, and appends, then publishes.

Theory of operation
-------------------
Writing an event has two halves. `emit` is instant: it numbers the event, folds it into the cursor, and keeps it in a
list. Any task of the session may emit. `commit` hands that list to the store in one append, with the session's new
summary and the last letter that was taken from the inbox. Only the interpreter's own task commits.

Between the two halves the cursor is ahead of the disk, and nobody outside may act on it. Events are published,
observers are told and work is launched only after `commit` has returned. A crash in between loses just what nobody has
seen.

The store takes an append only from the holder of the session's lease, and only at the log's end, so a second writer is
fenced out. An append is safe to repeat, and the journal repeats one that failed or was cancelled, as its events are
finished work. If it still fails, the cursor stays ahead of the log for good: the journal is `broken`, and the run must
stop.

A new session is created by its first commit, through `EventStore.begin`. From then on the way to the disk is
`EventStore.append`, which for the SQL databases is in `layers/sql/store.py`.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import attrs
from msgspec.structs import replace
from returns.result import Result, Success

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import ScaffoldError, StoreError
from open_scaffold.domain.session import Letter, SessionInfo, Status
from open_scaffold.engine.log.history import History
from open_scaffold.engine.log.recent import Loaded, RecentSessions, is_worth_keeping
from open_scaffold.engine.log.snapshots import FIRST_POSITION, SnapshotSchedule, effort_of
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold.engine.machine.histories import KnownHistories
from open_scaffold.engine.machine.letters import events_for
from open_scaffold.services.bus import EventBus
from open_scaffold.services.clock import Clock
from open_scaffold.services.paging import bytes_appended
from open_scaffold.services.queue import as_queue
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, Lease, NewSession

T = TypeVar("T")
logger = logging.getLogger("open_scaffold")

_WRITE_RETRY_DELAYS = (0.01, 0.1, 0.5)
_SLOW_FAILURE = 2.0
"""A write that took this many seconds to fail has already been waited for by the store."""


@attrs.frozen
class Log:
    """All that it takes to read and write sessions without their workflows' code."""

    store: EventStore
    bus: EventBus
    clock: Clock
    history: History
    running: dict[str, Journal] = attrs.field(factory=dict)
    """The journals of the sessions that this runtime is running, which are ahead of the store."""
    recent: RecentSessions = attrs.field(factory=RecentSessions)


class Journal:
    def __init__(self, log: Log, info: SessionInfo, cursor: Cursor, lease: Lease | None = None) -> None:
        self.log = log
        self.info = info
        self.cursor = cursor
        self.state: Any = None
        """The typed state, where the workflow's code is at hand."""
        self.typed_by: object = None
        """The workflow under which `state` may be used again by a later run."""
        self.histories = KnownHistories()
        self.unchecked: frozenset[str] | None = None
        """The calls that `typed_by` may be unable to go on with. None stands for all."""
        self.has_letters = lease is not None
        self.cursor_snapshots = self.state_snapshots = SnapshotSchedule()
        self.broken = False
        self._lease = lease
        self._mark: bytes | None = None
        self._writer = ids.new_writer()
        self._events: list[ev.Event] = []
        self._taken: list[str] = []

    @classmethod
    async def acquire(cls, log: Log, session_id: str, per: Mapping[str, int] | None = None) -> Journal:
        with anyio.CancelScope(shield=True):
            asked = as_queue(log.store, "per").acquire_within(session_id, per) if per else log.store.acquire(session_id)
            lease = unwrap(await asked)
        try:
            info = await log.recent.outline(log.history, session_id) or unwrap(await log.store.get(session_id))
            loaded = await log.recent.load(log.history, info, leased=True)
        except BaseException:
            await _release(log, lease)
            raise
        journal = cls(log, replace(info, pending=loaded.cursor.pending), loaded.cursor, lease)
        journal.cursor_snapshots, journal.state_snapshots = loaded.cursor_snapshots, loaded.state_snapshots
        journal.state, journal.typed_by, journal._mark = loaded.state, loaded.typed_by, loaded.mark
        journal.histories, journal.unchecked = loaded.histories, loaded.unchecked
        return journal

    def emit(self, payload: ev.Payload, caused_by: str | None = None, name: str | None = None) -> ev.Event:
        position = self.cursor.length
        event = ev.Event(
            ids.event(self._writer, position),
            self.info.id,
            position,
            name or payload.event_name,
            payload,
            self.log.clock.now(),
            caused_by or self.cursor.last_id or None,
        )
        self.cursor = fold(self.cursor, event)
        self._events.append(event)
        return event

    async def commit(self, status: Status = "running", *, busy: bool = False) -> list[ev.Event]:
        """`status` stands where the log shows the session neither stopped nor, unless it is `busy`, waiting."""
        cursor, state = self.cursor, self.state
        info = summarise(self.info, cursor, status, self._events, busy)
        if not self._events and not self._taken and info.status == self.info.status:
            return []
        events, self._events = self._events, []
        last_taken, self._taken = self._taken[-1] if self._taken else None, []
        if self._lease is None:
            with anyio.CancelScope(shield=True):  # or the lease might be taken, and never known
                await self._write(events, info, last_taken)
        else:
            try:
                await self._write(events, info, last_taken)
            except anyio.get_cancelled_exc_class():
                # These events are finished work, and must not be lost. An append is safe to repeat.
                with anyio.CancelScope(shield=True), suppress(ScaffoldError):
                    await self._write(events, info, last_taken)
                raise
        if cursor.length >= FIRST_POSITION:
            history, effort = self.log.history, effort_of(cursor.length, bytes_appended(self.log.store, self._lease))
            if effort >= self.cursor_snapshots.next_whole:
                self.cursor_snapshots = await history.save_cursor(info.id, cursor, self.cursor_snapshots, effort)
            if effort >= self.state_snapshots.next_patched and state is not None:
                self.state_snapshots = await history.save_state(info.id, cursor, state, self.state_snapshots, effort)
        return events

    async def _write(self, events: list[ev.Event], info: SessionInfo, last_taken: str | None) -> None:
        store, lease = self.log.store, self._lease
        try:
            if lease is None:
                self._lease = unwrap(await store.begin(NewSession(info, events)))
            elif await _persist(lambda: store.append(lease, events, info, last_taken)):
                self.has_letters = True
        except Exception:
            self.broken = True
            raise
        self.info = info
        if events:
            self.log.bus.publish(info.id, events)

    def as_new_session(self, status: Status, shares: str | None = None) -> NewSession:
        """What has been emitted, for a session that is created without being run."""
        return NewSession(summarise(self.info, self.cursor, status, self._events), self._events, shares)

    async def unread_letters(self) -> list[Letter]:
        self.has_letters = False
        return unwrap(await self.log.store.inbox(self.info.id))[len(self._taken) :]

    def accept(self, letter: Letter) -> list[ev.Payload]:
        """Mark a letter as taken by the next commit. Gives what must be emitted for it."""
        self._taken.append(letter.key)
        return events_for(self.cursor, letter)

    async def release(self) -> bool:
        """Gives whether letters came too late to be taken."""
        lease, self._lease = self._lease, None
        if lease is None:
            return False
        try:
            if not is_worth_keeping(self.cursor):
                self.log.recent.forget(self.info.id)
            elif not self.broken and self.cursor.length == self.info.length:
                with anyio.CancelScope(shield=True):
                    await self._keep(bytes_appended(self.log.store, lease))
        finally:
            late = await _release(self.log, lease)
        return late

    async def _keep(self, appended: int) -> None:
        cursors, states = (each.further_behind(appended) for each in (self.cursor_snapshots, self.state_snapshots))
        typed = (self.state, states, self.typed_by, self.histories, self.unchecked) if self.typed_by else ()
        loaded = Loaded(self.cursor, cursors, self._mark, *typed)
        await self.log.recent.keep(self.log.history, self.info.id, loaded, appended)


def summarise(
    info: SessionInfo, cursor: Cursor, status: Status, events: list[ev.Event], busy: bool = False
) -> SessionInfo:
    waiting = not busy and not cursor.stopped and cursor.waiting
    return replace(
        info,
        status=cursor.stopped or ("waiting" if waiting else status),
        length=cursor.length,
        updated_at=events[-1].timestamp if events else info.updated_at,
        version=cursor.version,
        phase=cursor.phase,
        pending=cursor.pending,
        usage=cursor.usage,
        budget=cursor.granted or cursor.budget,
        parent=cursor.parent,
        wake_at=cursor.wake_at if waiting else None,
        error=cursor.error,
        style=cursor.style,
        priority=cursor.priority,
        signals=cursor.awaited_signals if waiting else [],
    )


async def _release(log: Log, lease: Lease) -> bool:
    with anyio.CancelScope(shield=True):
        try:
            late = await _persist(lambda: log.store.release(lease))
        except ScaffoldError as error:
            logger.warning("Session %s could not be released: %s", lease.session_id, error)
            return False
    log.bus.publish(lease.session_id, ())
    return late


async def _persist(write: Callable[[], Awaitable[Result[T, ScaffoldError]]]) -> T:
    """Try a write a few times, since giving up would lose finished work. Both writes are safe to repeat."""
    began = time.monotonic()
    for delay in _WRITE_RETRY_DELAYS:
        result: Result[T, ScaffoldError] = await write()
        if type(result) is Success:
            return result.unwrap()  # type: ignore[no-any-return]
        error = result.failure()
        if not (isinstance(error, StoreError) and error.retryable) or time.monotonic() - began > _SLOW_FAILURE:
            raise error
        await anyio.sleep(delay)
    return unwrap(await write())
