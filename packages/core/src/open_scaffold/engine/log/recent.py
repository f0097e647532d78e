"""The chats and long sessions that this runtime has held lately, so that the next run need not read them back.

Anything may have happened to a session since, in any process, so an entry is only a place to start reading from. It is
used if the log still has its last event, and if the session is the very one that it was made from. An import keeps the
ids of events, even of edited ones, so that takes a mark: random bytes among the snapshots, which go with the session.
"""

from __future__ import annotations

import secrets
from typing import Any, cast

import anyio
import attrs
from msgspec.structs import replace

from open_scaffold.domain.events import StateUpdated, WorkflowConfigured
from open_scaffold.domain.session import ENDED, FINAL, SessionInfo
from open_scaffold.domain.state import dump_state
from open_scaffold.engine.log.history import CURSOR, PAGE, History
from open_scaffold.engine.log.snapshots import Snapshot, SnapshotSchedule, encode
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold.engine.machine.histories import KnownHistories
from open_scaffold.services.paging import has_quicker
from open_scaffold.services.results import unwrap

MAX_SESSIONS = 128
MAX_WEIGHT = 32_000_000
"""About the bytes of JSON in all that is kept. The memory that they take is a few times that."""
_BYTES_PER_EVENT = 32
_LONG = 200
"""A session with fewer events is read back in a few milliseconds."""
_MANY = 100
_MARK = "mark-1"


@attrs.frozen
class Loaded:
    """A session as of `cursor`."""

    cursor: Cursor
    cursor_snapshots: SnapshotSchedule
    mark: bytes | None = None
    state: Any = None
    state_snapshots: SnapshotSchedule = attrs.field(factory=SnapshotSchedule)
    typed_by: object = None
    """The workflow that `state` was loaded under. Any other must load it again, as its types may differ."""
    histories: KnownHistories = attrs.field(factory=KnownHistories)
    unchecked: frozenset[str] | None = None
    """The calls that other code may have run since that workflow was found able to go on with them all, if it was."""

    @property
    def weight(self) -> int:
        """The prompts hold the history. A state with much else in it shows in the size of its snapshot."""
        cursor = self.cursor
        prompts = sum(prompt.length for prompt in cursor.prompts.values())
        return max(prompts, self.state_snapshots.whole) + cursor.length * _BYTES_PER_EVENT


@attrs.frozen
class _Entry:
    loaded: Loaded
    weight: int
    weighed_at: int


class RecentSessions:
    def __init__(self) -> None:
        self._kept: dict[str, _Entry] = {}
        """The least recent first."""
        self._weight = 0

    async def load(self, history: History, info: SessionInfo, *, leased: bool) -> Loaded:
        mark = None
        if info.style == "chat" or info.length >= _LONG:
            mark = await _mark_of(history, info.id, leased=leased)
            kept = self._kept.get(info.id)
            if kept and kept.loaded.mark == mark and (current := await _caught_up(history, info, kept.loaded)):
                return current
            self.forget(info.id)
        cursor, schedule = await history.load(CURSOR, info)
        return Loaded(cursor, schedule.after_reading(info.length), mark)

    async def outline(self, history: History, session_id: object) -> SessionInfo | None:
        """The summary without `pending`, if the session had many open questions, which its cursor holds anyway."""
        kept = self._kept.get(session_id) if isinstance(session_id, str) else None
        store: Any = history.store
        if kept and len(kept.loaded.cursor.questions) > _MANY and has_quicker(store, "get_without_pending", "get"):
            return cast(SessionInfo, unwrap(await store.get_without_pending(session_id)))
        return None

    async def summary_with(self, history: History, session_id: str, request_id: object) -> SessionInfo | None:
        """That outline with one question in `pending`, if the kept cursor is current and has it open."""
        info = await self.outline(history, session_id)
        if not (
            info
            and (kept := self._kept.get(info.id))
            and kept.loaded.cursor.length == info.length
            and isinstance(request_id, str)
        ):
            return None
        cursor = (await self.load(history, info, leased=False)).cursor
        question = cursor.questions.find(request_id) if cursor.stopped in (None, "paused") else None
        return replace(info, pending=[question.request]) if question else None

    async def keep(self, history: History, session_id: str, loaded: Loaded, appended: int) -> None:
        """For the holder of the lease, who has appended that many bytes."""
        earlier, length = self._kept.get(session_id), loaded.cursor.length
        if loaded.cursor.style == "chat":
            weight = loaded.weight
        elif earlier and length < 1.25 * earlier.weighed_at and earlier.loaded.typed_by is loaded.typed_by:
            weight, length = earlier.weight + appended, earlier.weighed_at
        elif (weight := loaded.weight) <= MAX_WEIGHT:
            weight = await anyio.to_thread.run_sync(_weigh, loaded)
        if loaded.mark is None and weight <= MAX_WEIGHT:
            loaded = attrs.evolve(loaded, mark=await _mark_of(history, session_id, leased=True))
        self.forget(session_id)
        if weight <= MAX_WEIGHT:
            self._kept[session_id] = _Entry(loaded, weight, length)
            self._weight += weight
        while len(self._kept) > MAX_SESSIONS or self._weight > MAX_WEIGHT:
            self.forget(next(iter(self._kept)))

    def forget(self, session_id: str) -> None:
        if kept := self._kept.pop(session_id, None):
            self._weight -= kept.weight


def is_worth_keeping(cursor: Cursor) -> bool:
    if cursor.style == "chat":
        return cursor.stopped not in FINAL
    return cursor.length >= _LONG and cursor.stopped not in ENDED


def _weigh(loaded: Loaded) -> int:
    state = None if loaded.state is None else dump_state(loaded.state)
    return len(encode(Snapshot("", (loaded.cursor, state))))


async def _mark_of(history: History, session_id: str, *, leased: bool) -> bytes | None:
    """Only the holder of the lease marks a session, as nobody can delete it meanwhile."""
    if found := (await history.snapshots.load(session_id, _MARK, 1)).value_or(None):
        return found[1]
    if not leased:
        return None
    mark = secrets.token_bytes(8)
    await history.snapshots.save(session_id, _MARK, 1, mark)  # If this fails, the entry is never used.
    return mark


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
    if kept.unchecked is None or any(type(event.payload) is WorkflowConfigured for event in events[1:]):
        return attrs.evolve(kept, cursor=cursor, unchecked=None)
    calls = (ids.own_call(call) for event in events[1:] if (call := getattr(event.payload, "call", None)))
    return attrs.evolve(kept, cursor=cursor, unchecked=kept.unchecked.union(calls))
