"""Reading a stored session back: its cursor or its state at any position, from a snapshot where there is one."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any, Generic, TypeVar, cast

import anyio
import attrs
import msgspec
from anyio.lowlevel import checkpoint
from returns.result import Failure

from open_scaffold.domain.errors import InvalidInput, StoreError
from open_scaffold.domain.events import Event, StateUpdated
from open_scaffold.domain.session import SessionInfo
from open_scaffold.domain.state import apply_in_place, dump_state
from open_scaffold.engine.log import snapshots
from open_scaffold.engine.log.snapshots import FIRST_POSITION, Snapshot, SnapshotSchedule, superseded_from
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold.services.paging import Page, read_page
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, StateSnapshotStore

T = TypeVar("T")
logger = logging.getLogger("open_scaffold")

PAGE = 2_000
_NOT_SAVED = "No snapshot of session %s was saved: %s"
"""A snapshot is only a cache, so a failure is only logged."""


@attrs.frozen
class Projection(Generic[T]):
    """A value that is folded from a log. Change `kind` whenever its stored form changes."""

    kind: str
    type: Any
    empty: T
    step: Callable[[T, Event], T]
    names: Collection[str] | None = None
    """Those of the only events that change it."""


def next_state(state: Any, event: Event) -> Any:
    """Changes `state` in place."""
    return apply_in_place(state, _patches_of(event)) if type(event.payload) is StateUpdated else state


def _patches_of(event: Event) -> list[dict[str, Any]]:
    update = event.payload
    if type(update) is not StateUpdated:
        return []
    return update.patches or [] if update.state is msgspec.UNSET else [{"op": "add", "path": "", "value": update.state}]


CURSOR = Projection("cursor-8", Cursor, Cursor(), fold)
STATE: Projection[Any] = Projection("state-1", Any, None, next_state, [StateUpdated.event_name])


@attrs.frozen
class History:
    store: EventStore
    snapshots: StateSnapshotStore

    async def pages(self, session_id: str, start: int, stop: int) -> AsyncIterator[list[Event]]:
        """Use it to the end, or under `contextlib.aclosing`."""
        while page := await self.page(session_id, start, stop):
            start = page.stop
            yield page.events

    async def page(self, session_id: str, start: int, stop: int, names: Collection[str] | None = None) -> Page | None:
        """The next few events, or None at the end. With `names`, other events may be left out."""
        if start >= stop:
            return None
        page = await read_page(self.store, session_id, start, min(start + PAGE, stop), names)
        return page if page.stop > start else None

    async def load(
        self, projection: Projection[T], info: SessionInfo, position: int | None = None
    ) -> tuple[T, SnapshotSchedule]:
        """The value after the first `position` events, and the snapshot that it was built on."""
        position = checked_position(info, position)
        found, owners = [], [info]
        link = await self._nearest(projection, owners, position)
        forks = len(owners) - 1
        while link:
            found.append(link)
            link = await self._nearest(projection, owners, link[1].since or 0)
        value: Any = projection.empty
        schedule = SnapshotSchedule()
        for at, snapshot, size in reversed(found):
            if snapshot.since is None:
                value, schedule = snapshot.value, SnapshotSchedule(at, size)
            else:
                value, _ = await self._replay(projection, value, info.id, schedule.position, snapshot.since)
                value, schedule = apply_in_place(value, snapshot.patches), schedule.patched(at, at, size)
                await checkpoint()
        value, size = await self._replay(projection, value, info.id, schedule.position, position)
        return value, schedule.further_behind(size, forks)

    async def save_cursor(
        self, session_id: str, cursor: Cursor, schedule: SnapshotSchedule, effort: int
    ) -> SnapshotSchedule:
        return await self._save_whole(CURSOR, session_id, cursor, schedule, effort, lambda: cursor)

    async def save_state(
        self, session_id: str, cursor: Cursor, state: Any, schedule: SnapshotSchedule, effort: int
    ) -> SnapshotSchedule:
        """`state` is the one at `cursor`, and `schedule` its latest snapshot."""
        try:
            data = await self._patches(session_id, cursor, schedule)
        except StoreError as error:
            logger.warning(_NOT_SAVED, session_id, error)
            return schedule.patched(cursor.length, effort, 0)  # `load` reads the gap from the log
        if data is None:
            return await self._save_whole(STATE, session_id, cursor, schedule, effort, lambda: dump_state(state))
        await self._save(STATE, session_id, cursor.length, data)
        return schedule.patched(cursor.length, effort, len(data))

    async def save_both(self, info: SessionInfo) -> None:
        """For a session that nobody runs. Each is saved only if it is due."""
        cursor, schedule = await self.load(CURSOR, info)
        if info.length >= schedule.next_whole:
            await self.save_cursor(info.id, cursor, schedule, info.length)
        state, schedule = await self.load(STATE, info)
        if info.length >= schedule.next_patched:
            await self.save_state(info.id, cursor, state, schedule, info.length)

    async def _patches(self, session_id: str, cursor: Cursor, schedule: SnapshotSchedule) -> bytes | None:
        """A snapshot of the patches since the last one, unless they are too many."""
        snapshot = Snapshot[Any](cursor.last_id, since=schedule.position)
        start, room = schedule.position, schedule.room_for_patches
        while room > 0 and (page := await self.page(session_id, start, cursor.length, STATE.names)):
            patches = [patch for event in page.events for patch in _patches_of(event)]
            snapshot.patches += patches
            start, room = page.stop, room - len(msgspec.json.encode(patches))
        return snapshots.encode(snapshot) if room > 0 else None

    async def _save_whole(
        self,
        projection: Projection[T],
        session_id: str,
        cursor: Cursor,
        schedule: SnapshotSchedule,
        effort: int,
        value: Callable[[], T],
    ) -> SnapshotSchedule:
        data = await anyio.to_thread.run_sync(lambda: snapshots.encode(Snapshot(cursor.last_id, value())))
        position, store = cursor.length, cast(Any, self.snapshots)
        if not schedule.affords(effort, len(data)):
            return schedule.too_large(effort, len(data))
        if await self._save(projection, session_id, position, data) and hasattr(type(store), "prune"):
            await store.prune(session_id, projection.kind, superseded_from(position, len(data)), position)
        return SnapshotSchedule(position, len(data), 0, effort)

    async def _save(self, projection: Projection[T], session_id: str, position: int, data: bytes) -> bool:
        if isinstance(saved := await self.snapshots.save(session_id, projection.kind, position, data), Failure):
            logger.warning(_NOT_SAVED, session_id, saved.failure())
        return not isinstance(saved, Failure)

    async def _replay(
        self, projection: Projection[T], value: T, session_id: str, start: int, stop: int
    ) -> tuple[T, int]:
        """Also gives the bytes that were read."""
        size = 0
        while page := await self.page(session_id, start, stop, projection.names):
            for event in page.events:
                value = projection.step(value, event)
            start, size = page.stop, size + page.size
        return value, size

    async def _nearest(
        self, projection: Projection[T], owners: list[SessionInfo], position: int
    ) -> tuple[int, Snapshot[T], int] | None:
        """The latest snapshot up to `position`, with its own position and its size.

        A fork can use its source's. `owners` begins with the session, and gains each source that is looked at.
        """
        while position >= FIRST_POSITION:
            owner = owners[-1]
            if found := (await self.snapshots.load(owner.id, projection.kind, position)).value_or(None):
                at, data = found
                last = unwrap(await self.store.read(owners[0].id, at - 1, at))
                try:
                    snapshot = snapshots.decode(data, projection.type)
                    if last and last[0].id == snapshot.last_id and (snapshot.since or 0) < at:
                        return at, snapshot, len(data)
                except (msgspec.DecodeError, UnicodeError):
                    logger.warning("A damaged snapshot of session %s was passed over.", owner.id)
            position = min(position, owner.forked_at or 0)
            source = (await self.store.get(owner.forked_from)).value_or(None) if owner.forked_from else None
            if source is None or any(source.id == each.id for each in owners):
                break
            owners.append(source)
        return None


def checked_position(info: SessionInfo, position: int | None) -> int:
    if position is None:
        return info.length
    if isinstance(position, bool) or not isinstance(position, int) or not 0 <= position <= info.length:
        raise InvalidInput(
            f"Position {position!r} is out of range: session {info.id} has {info.length} events, "
            f"so give 0 to {info.length}.",
            session_id=info.id,
        )
    return position
