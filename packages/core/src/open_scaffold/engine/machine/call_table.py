"""A cursor's open calls, with the indexes that spare each event a walk through them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from heapq import merge
from itertools import chain, takewhile
from typing import Any

from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.open_calls import Call, ChildCall, SignalCall
from open_scaffold.engine.machine.sorted_maps import SortedMap

_SLEEPS, _DEADLINES, _RECEIVERS, _CHILDREN = range(4)
_EMPTY: SortedMap[Any, Any] = SortedMap()
_NO_INDEXES = [_EMPTY] * 4
_Entries = tuple[tuple[int, Any], ...]


def _entries(call: Call) -> _Entries:
    """Each index that the call is in, with its key there."""
    entries: _Entries = ((_CHILDREN, call.session_id),) if type(call) is ChildCall and call.session_id else ()
    if call.parked:
        return entries
    if call.wake_at is not None:
        entries += ((_DEADLINES if call.signals else _SLEEPS, (call.wake_at, call.id)),)
    for name in call.signals:
        entries += ((_RECEIVERS, (name, type(call) is not SignalCall, ids.order_of(call.id))),)
    return entries


def _is_free(call: Call) -> bool:
    return call.wake_at is None and not call.held


class CallTable(Mapping[str, Call]):
    """It is immutable. A snapshot holds only the calls, as the indexes follow from them."""

    __slots__ = ("_indexes", "_waiting", "free")
    stored_as = dict[str, Call]

    def __init__(
        self,
        free: SortedMap[str, Call] = _EMPTY,
        waiting: SortedMap[str, Call] = _EMPTY,
        indexes: list[SortedMap[Any, str]] = _NO_INDEXES,
    ) -> None:
        self.free = free
        """The calls that wait for nothing. Each is running, or could be."""
        self._waiting, self._indexes = waiting, indexes

    @classmethod
    def of(cls, calls: Mapping[str, Call]) -> CallTable:
        indexes: list[dict[Any, str]] = [{} for _ in _NO_INDEXES]
        for id, call in calls.items():
            for index, key in _entries(call):
                indexes[index][key] = id
        free = {id: call for id, call in calls.items() if _is_free(call)}
        waiting = {id: call for id, call in calls.items() if id not in free}
        return cls(SortedMap.of(free), SortedMap.of(waiting), [SortedMap.of(index) for index in indexes])

    def __len__(self) -> int:
        return self.free.size + self._waiting.size

    def __iter__(self) -> Iterator[str]:
        return chain(self.free, self._waiting)

    def __getitem__(self, id: str | None) -> Call:
        if id is None or (call := self.free.get(id) or self._waiting.get(id)) is None:
            raise KeyError(id)
        return call  # type: ignore[no-any-return]

    def __contains__(self, id: object) -> bool:
        return id is not None and (self.free.get(id) or self._waiting.get(id)) is not None

    def values(self) -> Iterator[Call]:  # type: ignore[override]
        return chain(self.free.values(), self._waiting.values())

    def set(self, id: str, call: Call) -> CallTable:
        free, waiting = self.free, self._waiting
        before = free.get(id) or waiting.get(id)
        indexes = self._reindexed(id, () if before is None else _entries(before), _entries(call))
        if _is_free(call):
            return CallTable(free.set(id, call), waiting.discard(id) if waiting.size else waiting, indexes)
        return CallTable(free.discard(id), waiting.set(id, call), indexes)

    def remove(self, id: str) -> CallTable:
        free, waiting, call = self.free, self._waiting, self[id]
        if free.size + waiting.size == 1:
            return _NO_CALLS
        indexes = self._reindexed(id, _entries(call), ())
        if _is_free(call):
            return CallTable(free.remove(id), waiting, indexes)
        return CallTable(free, waiting.remove(id), indexes)

    def _reindexed(self, id: str, before: _Entries, after: _Entries) -> list[SortedMap[Any, str]]:
        if before == after:
            return self._indexes
        indexes = self._indexes.copy()
        for index, key in before:
            if (index, key) not in after:
                indexes[index] = indexes[index].discard(key)
        for index, key in after:
            if (index, key) not in before:
                indexes[index] = indexes[index].set(key, id)
        return indexes

    @property
    def next_sleep(self) -> datetime | None:
        """When the next sleep or backoff ends."""
        return first[0] if (first := self._indexes[_SLEEPS].first) else None

    @property
    def next_deadline(self) -> datetime | None:
        """When the next wait for a signal times out."""
        return first[0] if (first := self._indexes[_DEADLINES].first) else None

    def due(self, now: datetime) -> list[str]:
        """The ids of the calls whose time has come, and that nothing else holds."""
        if not (self._indexes[_SLEEPS] or self._indexes[_DEADLINES]):
            return []
        timed = takewhile(lambda key: key[0] <= now, merge(self._indexes[_SLEEPS], self._indexes[_DEADLINES]))
        return [id for _, id in timed if not self[id].held]

    def wake_after(self, time: datetime) -> datetime | None:
        timed = merge(*(self._indexes[index].keys_from((time,)) for index in (_SLEEPS, _DEADLINES)))
        return next((wake_at for wake_at, _ in timed if wake_at > time), None)

    @property
    def awaited_signals(self) -> list[str]:
        names: list[str] = []
        key = self._indexes[_RECEIVERS].first
        while key is not None:
            names.append(key[0])
            key = next(self._indexes[_RECEIVERS].keys_from((key[0] + "\0",)), None)
        return names

    def receiver(self, name: str) -> SignalCall | None:
        """The first `receive` that waits for that signal."""
        receivers = self._indexes[_RECEIVERS]
        key = next(receivers.keys_from((name,)), None)
        call = self[receivers[key]] if key is not None and key[0] == name else None
        return call if isinstance(call, SignalCall) else None

    def parent_of(self, session_id: str) -> str | None:
        """The id of the call that runs that child."""
        return self._indexes[_CHILDREN].get(session_id)  # type: ignore[no-any-return]


_NO_CALLS = CallTable()
