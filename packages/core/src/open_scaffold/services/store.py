"""Where logs are kept."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol

import attrs
from returns.result import Result

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.events import Event
from open_scaffold.domain.session import Letter, SessionInfo, Status


@attrs.frozen
class Lease:
    """The right to write one session. Each `acquire` raises the epoch, which fences out every earlier holder."""

    session_id: str
    epoch: int


@attrs.frozen
class NewSession:
    """A session to create.

    With `shares`, its first `events[0].position` events are those of that session, and are not copied.
    """

    info: SessionInfo
    events: Sequence[Event]
    shares: str | None = None


@attrs.frozen(kw_only=True)
class SessionQuery:
    """Newest first. `before` is the id of the last session of the page before; `metadata` must all match."""

    statuses: Collection[Status] = ()
    workflow: str | None = None
    metadata: Mapping[str, Any] = attrs.field(factory=dict)
    parent: str | None = None
    id_prefix: str | None = None
    before: str | None = None
    limit: int | None = None


@attrs.frozen
class Ready:
    """Sessions that a worker could run now, by priority and then oldest first, and when the next timer is due."""

    sessions: Sequence[SessionInfo]
    next_wake_at: datetime | None = None
    newer: Mapping[str, int] = attrs.field(factory=dict)
    """For each workflow whose sessions of a higher version were left out, the highest such version."""


class EventStore(Protocol):
    """Every write is all or nothing, and flushed to disk when it returns. Failures are returned, never raised.

    A session stored as `running` whose lease nobody alive holds is reported as `interrupted`, everywhere.
    An unknown id is `SessionNotFound`; a fault of the store itself is `StoreError`.

    For `sessions.erase` it also needs `scrub()`, which clears away whatever deleted sessions have left in its storage,
    and returns a `Result`.
    """

    async def create(self, sessions: Sequence[NewSession]) -> Result[None, ScaffoldError]:
        """Create them all, or with `SessionExists` none.

        To run schedules, a store's class also needs `see_schedule(workflow, rule, now)` and
        `start_scheduled(rule, time, session)`, which do what those of `EventStoreLive` do.
        """

    async def begin(self, session: NewSession) -> Result[Lease, ScaffoldError]:
        """Create a session and take its lease, in one write."""

    async def acquire(self, session_id: str) -> Result[Lease, ScaffoldError]:
        """Take the lease, or `SessionBusy` while someone alive holds it, in this process or another."""

    async def append(
        self, lease: Lease, events: Sequence[Event], info: SessionInfo, last_taken: str | None = None
    ) -> Result[bool, ScaffoldError]:
        """Add events (there may be none), replace the summary, and take the letters up to the key `last_taken`.

        Gives whether untaken letters remain. `SessionBusy` if the lease is stale or the events do not continue
        the log. Repeating an append that succeeded, with the same event ids, succeeds and changes nothing.
        It may be cancelled at any `await`, and is then repeated, so it must write all or nothing.
        """

    async def release(self, lease: Lease) -> Result[bool, ScaffoldError]:
        """Give the lease up; a stale one is left alone. Gives whether untaken letters remain."""

    async def read(
        self, session_id: str, start: int = 0, stop: int | None = None
    ) -> Result[builtins.list[Event], ScaffoldError]:
        """The events from `start` up to `stop`, as fresh objects. Shared ones carry this session's id.

        A store's class may also have `read_page` and `bytes_appended`, as `EventStoreLive` does. Without them, up to
        2,000 events are read at once, however large they are.
        """

    async def get(self, session_id: str) -> Result[SessionInfo, ScaffoldError]:
        """Return the session's summary."""

    async def list(self, query: SessionQuery) -> Result[builtins.list[SessionInfo], ScaffoldError]:
        """Return the summaries of the sessions that match the query, newest first."""

    async def ready(self, workflows: Collection[str], now: datetime, limit: int) -> Result[Ready, ScaffoldError]:
        """Of those workflows' sessions that have no parent and no live lease: the queued, the interrupted,
        the waiting whose `wake_at` has come, and those not completed or aborted that have untaken letters.

        The cost must not grow with the number of sessions that wait or have ended.

        A worker's `workflows` is a dict from each name to its version. Sessions of a higher one may be left out.
        """

    async def post(self, session_id: str, letter: Letter) -> Result[bool, ScaffoldError]:
        """Add to the inbox. False if its key was ever posted before; `SessionFinished` if completed or aborted."""

    async def inbox(self, session_id: str) -> Result[builtins.list[Letter], ScaffoldError]:
        """The untaken letters, oldest first."""

    async def delete(self, session_id: str) -> Result[None, ScaffoldError]:
        """Remove one session, or `SessionBusy` while it is leased. Its forks keep the events that they share.

        A store's class may also have `delete_together(session_ids)`, which removes them all or none. A session and
        its children then go in one write.
        """

    async def watch(self, changed: Callable[[str], None]) -> None:
        """Until cancelled, report the id of each session that another process writes, posts to, frees or deletes."""


class StateSnapshotStore(Protocol):
    """A cache of opaque values by session, kind and position. Anything in it may be lost.

    Its class may also have `prune(session_id, kind, start, stop)`, as `StateSnapshotStoreLive` does. Without that, old
    snapshots stay until their session is deleted.
    """

    async def save(self, session_id: str, kind: str, position: int, data: bytes) -> Result[None, ScaffoldError]:
        """Keep a snapshot of that kind, taken at that position of the session's log."""

    async def load(self, session_id: str, kind: str, at_most: int) -> Result[tuple[int, bytes] | None, ScaffoldError]:
        """The position and data of the latest snapshot at or before `at_most`."""

    async def delete(self, session_id: str) -> Result[None, ScaffoldError]:
        """Forget every snapshot of the session."""
