"""Reading a stored session back: its cursor or its state at any position, from a snapshot where there is one."""

from __future__ import annotations

import logging
import typing
from collections.abc import AsyncIterator, Callable
from types import GenericAlias
from typing import Any, Generic, TypeVar

import anyio
import attrs
import msgspec
from pyrsistent import PMap, pmap, pvector
from returns.result import Failure

from open_scaffold.domain.errors import InvalidInput
from open_scaffold.domain.events import Event, StateUpdated
from open_scaffold.domain.session import SessionInfo
from open_scaffold.domain.state import apply_in_place
from open_scaffold.engine.cursor import Cursor
from open_scaffold.engine.fold import fold
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, StateSnapshotStore

T = TypeVar("T")
logger = logging.getLogger("open_scaffold")

PAGE = 2_000
_FEWEST_EVENTS_BETWEEN = 2_000
_SNAPSHOT_BYTES_PER_EVENT = 128
"""A large snapshot is followed by a long gap, so snapshots of a growing state stay linear on disk."""


@attrs.frozen
class Projection(Generic[T]):
    """A value that is folded from a log. Change `kind` whenever its stored form changes."""

    kind: str
    type: Any
    empty: T
    step: Callable[[T, Event], T]


def next_state(state: Any, event: Event) -> Any:
    """Changes `state` in place."""
    update = event.payload
    if type(update) is not StateUpdated:
        return state
    return apply_in_place(state, update.patches or []) if update.state is msgspec.UNSET else update.state


CURSOR = Projection("cursor-1", Cursor, Cursor(), fold)
STATE: Projection[Any] = Projection("state-1", Any, None, next_state)


class _Snapshot(msgspec.Struct):
    last_id: str
    value: msgspec.Raw


@attrs.frozen
class History:
    store: EventStore
    snapshots: StateSnapshotStore

    async def pages(self, session_id: str, start: int, stop: int) -> AsyncIterator[list[Event]]:
        """Use it to the end, or under `contextlib.aclosing`."""
        for first in range(start, stop, PAGE):
            yield unwrap(await self.store.read(session_id, first, min(first + PAGE, stop)))

    async def load(self, projection: Projection[T], info: SessionInfo, position: int | None = None) -> tuple[T, int]:
        """The value after the first `position` events, and the position at which its next snapshot is due."""
        position = checked_position(info, position)
        start, value, size = await self._nearest(projection, info, position)
        async for page in self.pages(info.id, start, position):
            for event in page:
                value = projection.step(value, event)
        return value, next_due(start, size)

    async def save(self, projection: Projection[T], session_id: str, cursor: Cursor, value: Callable[[], T]) -> int:
        """Gives the position at which the next is due. A snapshot is only a cache, so a failure is only logged."""

        def encode() -> bytes:
            return msgspec.json.encode({"last_id": cursor.last_id, "value": value()}, enc_hook=_to_builtin)

        data = await anyio.to_thread.run_sync(encode)
        if isinstance(saved := await self.snapshots.save(session_id, projection.kind, cursor.length, data), Failure):
            logger.warning("No snapshot of session %s was saved: %s", session_id, saved.failure())
        return next_due(cursor.length, len(data))

    async def _nearest(self, projection: Projection[T], info: SessionInfo, position: int) -> tuple[int, T, int]:
        """A fork can use its source's snapshots. The id of a snapshot's last event shows that it is of this log."""
        owner: SessionInfo | None = info
        seen = set()
        while owner is not None and position >= _FEWEST_EVENTS_BETWEEN and owner.id not in seen:
            seen.add(owner.id)
            if found := (await self.snapshots.load(owner.id, projection.kind, position)).value_or(None):
                at, data = found
                last = unwrap(await self.store.read(info.id, at - 1, at))
                try:
                    snapshot = msgspec.json.decode(data, type=_Snapshot)
                    if last and last[0].id == snapshot.last_id:
                        return (
                            at,
                            msgspec.json.decode(snapshot.value, type=projection.type, dec_hook=_persistent),
                            len(data),
                        )
                except msgspec.DecodeError:
                    logger.warning("A damaged snapshot of session %s was passed over.", owner.id)
            position = min(position, owner.forked_at or 0)
            owner = (await self.store.get(owner.forked_from)).value_or(None) if owner.forked_from else None
        return 0, projection.empty, 0


def next_due(position: int = 0, size: int = 0) -> int:
    return position + max(_FEWEST_EVENTS_BETWEEN, size // _SNAPSHOT_BYTES_PER_EVENT)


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


def _to_builtin(value: Any) -> Any:
    return dict(value) if isinstance(value, PMap) else list(value)


def _persistent(declared: Any, data: Any) -> Any:
    held = typing.get_args(declared)
    plain: Any = GenericAlias(dict if len(held) == 2 else list, held)
    converted = msgspec.convert(data, plain, str_keys=True, dec_hook=_persistent)
    return pmap(converted) if isinstance(converted, dict) else pvector(converted)
