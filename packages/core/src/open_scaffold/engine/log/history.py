"""Reading a stored session back: its cursor or its state at any position, from a snapshot where there is one."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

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
from open_scaffold.engine.log.snapshots import SHORTEST_GAP, Snapshot, SnapshotSchedule
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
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


def next_state(state: Any, event: Event) -> Any:
    """Changes `state` in place."""
    return apply_in_place(state, _patches_of(event)) if type(event.payload) is StateUpdated else state


def _patches_of(event: Event) -> list[dict[str, Any]]:
    update = event.payload
    if type(update) is not StateUpdated:
        return []
    return update.patches or [] if update.state is msgspec.UNSET else [{"op": "add", "path": "", "value": update.state}]


CURSOR = Projection("cursor-8", Cursor, Cursor(), fold)
STATE: Projection[Any] = Projection("state-1", Any, None, next_state)


@attrs.frozen
class History:
    store: EventStore
    snapshots: StateSnapshotStore

    async def pages(self, session_id: str, start: int, stop: int) -> AsyncIterator[list[Event]]:
        """Use it to the end, or under `contextlib.aclosing`."""
        for first in range(start, stop, PAGE):
            yield unwrap(await self.store.read(session_id, first, min(first + PAGE, stop)))

    async def load(
        self, projection: Projection[T], info: SessionInfo, position: int | None = None
    ) -> tuple[T, SnapshotSchedule]:
        """The value after the first `position` events, and the snapshot that it was built on."""
        position = checked_position(info, position)
        found, before = [], position
        while link := await self._nearest(projection, info, before):
            found.append(link)
            before = link[1].since or 0
        value: Any = projection.empty
        schedule = SnapshotSchedule()
        for at, snapshot, size in reversed(found):
            if snapshot.since is None:
                value, schedule = snapshot.value, SnapshotSchedule(at, size)
            else:
                value = await self._replay(projection, value, info.id, schedule.position, snapshot.since)
                value, schedule = apply_in_place(value, snapshot.patches), schedule.patched(at, size)
                await checkpoint()
        return await self._replay(projection, value, info.id, schedule.position, position), schedule

    async def save_cursor(self, session_id: str, cursor: Cursor, schedule: SnapshotSchedule) -> SnapshotSchedule:
        return await self._save_whole(CURSOR, session_id, cursor, schedule, lambda: cursor)

    async def save_state(
        self, session_id: str, cursor: Cursor, state: Any, schedule: SnapshotSchedule
    ) -> SnapshotSchedule:
        """`state` is the one at `cursor`, and `schedule` its latest snapshot."""
        if schedule.takes_patches:
            return await self.save_patches(session_id, cursor.length, schedule)
        return await self._save_whole(STATE, session_id, cursor, schedule, lambda: dump_state(state))

    async def save_patches(self, session_id: str, position: int, schedule: SnapshotSchedule) -> SnapshotSchedule:
        snapshot = Snapshot[Any]("", since=schedule.position)
        try:
            async for page in self.pages(session_id, schedule.position, position):
                snapshot.patches += (patch for event in page for patch in _patches_of(event))
                snapshot.last_id = page[-1].id
        except StoreError as error:
            logger.warning(_NOT_SAVED, session_id, error)
            return schedule.patched(position, 0)  # `load` reads the gap from the log
        await self._save(STATE, session_id, position, data := snapshots.encode(snapshot))
        return schedule.patched(position, len(data))

    async def _save_whole(
        self,
        projection: Projection[T],
        session_id: str,
        cursor: Cursor,
        schedule: SnapshotSchedule,
        value: Callable[[], T],
    ) -> SnapshotSchedule:
        data = await anyio.to_thread.run_sync(lambda: snapshots.encode(Snapshot(cursor.last_id, value())))
        if not schedule.affords(cursor.length, len(data)):
            return attrs.evolve(schedule, whole=len(data), measured_at=cursor.length)
        await self._save(projection, session_id, cursor.length, data)
        return SnapshotSchedule(cursor.length, len(data))

    async def _save(self, projection: Projection[T], session_id: str, position: int, data: bytes) -> None:
        if isinstance(saved := await self.snapshots.save(session_id, projection.kind, position, data), Failure):
            logger.warning(_NOT_SAVED, session_id, saved.failure())

    async def _replay(self, projection: Projection[T], value: T, session_id: str, start: int, stop: int) -> T:
        async for page in self.pages(session_id, start, stop):
            for event in page:
                value = projection.step(value, event)
        return value

    async def _nearest(
        self, projection: Projection[T], info: SessionInfo, position: int
    ) -> tuple[int, Snapshot[T], int] | None:
        """The latest snapshot up to `position`, with its own position and its size. A fork can use its source's."""
        owner: SessionInfo | None = info
        seen = set()
        while owner is not None and position >= SHORTEST_GAP and owner.id not in seen:
            seen.add(owner.id)
            if found := (await self.snapshots.load(owner.id, projection.kind, position)).value_or(None):
                at, data = found
                last = unwrap(await self.store.read(info.id, at - 1, at))
                try:
                    snapshot = snapshots.decode(data, projection.type)
                    if last and last[0].id == snapshot.last_id and (snapshot.since or 0) < at:
                        return at, snapshot, len(data)
                except (msgspec.DecodeError, UnicodeError):
                    logger.warning("A damaged snapshot of session %s was passed over.", owner.id)
            position = min(position, owner.forked_at or 0)
            owner = (await self.store.get(owner.forked_from)).value_or(None) if owner.forked_from else None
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
