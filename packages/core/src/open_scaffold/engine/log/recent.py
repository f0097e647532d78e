"""The chats that this runtime has held lately, so that the next message need not read the conversation back.

Anything may have happened to a session since, in any process, so an entry is only a place to start reading from. It is
used if the log still has its last event, and if the session is the very one that it was made from. An import keeps the
ids of events, even of edited ones, so that takes a mark: random bytes among the snapshots, which go with the session.
"""

from __future__ import annotations

import secrets
from typing import Any

import attrs

from open_scaffold.domain.events import StateUpdated
from open_scaffold.domain.session import FINAL, SessionInfo
from open_scaffold.engine.log.history import CURSOR, PAGE, History
from open_scaffold.engine.log.snapshots import SnapshotSchedule
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold.engine.machine.histories import KnownHistories
from open_scaffold.services.results import unwrap

MAX_CHATS = 128
MAX_WEIGHT = 32_000_000
"""About the bytes of JSON in all the histories that are kept. The memory that they take is a few times that."""
_BYTES_PER_EVENT = 32
_MARK = "mark-1"


@attrs.frozen
class Loaded:
    """A session as of `cursor`."""

    cursor: Cursor
    cursor_snapshots: SnapshotSchedule
    mark: bytes | None = None
    """Without one, it is not kept."""
    state: Any = None
    state_snapshots: SnapshotSchedule = attrs.field(factory=SnapshotSchedule)
    typed_by: object = None
    """The workflow that `state` was loaded under. Any other must load it again, as its types may differ."""
    histories: KnownHistories = attrs.field(factory=KnownHistories)

    @property
    def weight(self) -> int:
        """The prompts hold the history. A state with much else in it shows in the size of its snapshot."""
        cursor = self.cursor
        prompts = sum(prompt.length for prompt in cursor.prompts.values())
        return max(prompts, self.state_snapshots.whole) + cursor.length * _BYTES_PER_EVENT


class RecentChats:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[Loaded, int]] = {}
        """Each with its weight, the least recent first."""
        self._weight = 0

    async def load(self, history: History, info: SessionInfo, *, leased: bool) -> Loaded:
        """Only the holder of the lease marks a session, as nobody can delete it meanwhile."""
        mark = None
        if info.style == "chat":
            found = (await history.snapshots.load(info.id, _MARK, 1)).value_or(None)
            mark = found[1] if found else None
            kept = self._kept.get(info.id)
            if kept and kept[0].mark == mark and (current := await _caught_up(history, info, kept[0])):
                return current
            if mark is None and leased:
                mark = secrets.token_bytes(8)
                await history.snapshots.save(info.id, _MARK, 1, mark)  # If this fails, the entry is never used.
        return Loaded(*await history.load(CURSOR, info), mark)

    def keep(self, session_id: str, loaded: Loaded) -> None:
        self.forget(session_id)
        if loaded.mark is None or loaded.cursor.stopped in FINAL or (weight := loaded.weight) > MAX_WEIGHT:
            return
        self._kept[session_id] = (loaded, weight)
        self._weight += weight
        while len(self._kept) > MAX_CHATS or self._weight > MAX_WEIGHT:
            self.forget(next(iter(self._kept)))

    def forget(self, session_id: str) -> None:
        if kept := self._kept.pop(session_id, None):
            self._weight -= kept[1]


async def _caught_up(history: History, info: SessionInfo, kept: Loaded) -> Loaded | None:
    cursor = kept.cursor
    if not 0 <= info.length - cursor.length < PAGE:
        return None
    events = unwrap(await history.store.read(info.id, cursor.length - 1, info.length))
    if not events or events[0].id != cursor.last_id:
        return None
    for event in events[1:]:
        cursor = fold(cursor, event)
    if any(type(event.payload) is StateUpdated for event in events[1:]):
        return Loaded(cursor, kept.cursor_snapshots, kept.mark)
    return attrs.evolve(kept, cursor=cursor)
