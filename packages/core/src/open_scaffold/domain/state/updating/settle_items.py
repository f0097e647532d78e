"""Settles lists, tuples, PVectors and sets, logging only the items that changed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from pyrsistent import PVector

from open_scaffold.domain.state.codecs.codec import READ_ONLY, Codec, Meter
from open_scaffold.domain.state.codecs.containers import Items, Members, items_of
from open_scaffold.domain.state.updating.align import common_items, shared_run
from open_scaffold.domain.state.updating.settle import Settlement, fingerprint, settle_whole
from open_scaffold.domain.state.views.drafts import DraftList
from open_scaffold.domain.state.views.persistent_drafts import DraftVector
from open_scaffold.domain.state.views.readonly import ReadOnlyList, ReadOnlySet, read_only_set, seal

_get: Callable[..., Any] = list.__getitem__
_put: Callable[..., None] = list.__setitem__


def settle_items(work: Settlement, codec: Items, value: Any, old: Any, at: str) -> Any:
    if work.scope.bases.get(id(value)) is old:
        if type(value) is DraftList and (touched := _changed_in_place(value, old)) is not None:
            return _settle_list(work, codec, value, touched, old, at)
        if type(value) is DraftVector and value.touched is not None:
            return _settle_vector(work, codec, value, sorted(value.touched), old, at)
    if type(value) is DraftVector:
        value = value.evolver.persistent()
    if not isinstance(value, list | tuple | PVector) or (not value and len(old) > 1):
        return settle_whole(work, codec, value, old, at)
    before = len(work.patches)
    items = list(items_of(value))
    settled = _settle_rearranged(work, codec.item, items, list(old), at)
    return codec.build(settled) if len(work.patches) > before else old


def _changed_in_place(draft: DraftList, old: Any) -> list[int] | None:
    """The old indexes that were touched, if the list was otherwise only appended to."""
    size = len(old)
    if draft._touched is None or len(draft) < size:
        return None
    touched = sorted(index for index in draft._touched if index < size) if draft._touched else []
    # `heapq` moves items without telling the draft. So undo what is known, in place, and compare pointers in C.
    end = slice(size, None)
    held, appended = {}, _get(draft, end)
    _put(draft, end, ())
    for index in touched:
        held[index] = _get(draft, index)
        _put(draft, index, old[index])
    intact = list.__eq__(draft, old)
    for index, item in held.items():
        _put(draft, index, item)
    list.extend(draft, appended)
    return touched if intact else None


def _settle_list(work: Settlement, codec: Items, draft: Any, touched: list[int], old: Any, at: str) -> Any:
    before = len(work.patches)
    for index in touched:
        _put(draft, index, work.settle(codec.item, _get(draft, index), old[index], f"{at}/{index}"))
    for index in range(len(old), len(draft)):
        _put(draft, index, work.write("add", codec.item, _get(draft, index), f"{at}/{index}"))
    if len(work.patches) == before:
        return old
    draft._scope = draft._touched = None
    draft.__class__ = ReadOnlyList
    return seal(draft)


def _settle_vector(work: Settlement, codec: Items, draft: DraftVector, touched: list[int], old: Any, at: str) -> Any:
    before = len(work.patches)
    evolver = old.evolver()
    for index in touched:
        if index < len(old):
            evolver[index] = work.settle(codec.item, draft.evolver[index], old[index], f"{at}/{index}")
    for index in range(len(old), len(draft)):
        evolver.append(work.write("add", codec.item, draft.evolver[index], f"{at}/{index}"))
    return evolver.persistent() if len(work.patches) > before else old


def _settle_rearranged(work: Settlement, codec: Codec, items: list[Any], old: list[Any], at: str) -> list[Any]:
    limit = min(len(old), len(items))
    start = shared_run(old, items, limit)
    end = shared_run(reversed(old), reversed(items), limit - start)
    work.kept += start + end
    settled = old[:start]
    were, now = old[start : len(old) - end], items[start : len(items) - end]
    bases = work.scope.bases
    by_origin = common_items(list(map(id, were)), [id(bases.get(id(item), item)) for item in now]) if were else []

    def by_position(were: list[Any], now: list[Any]) -> None:
        for was, item in zip(were, now, strict=False):
            settled.append(work.settle(codec, item, was, f"{at}/{len(settled)}"))
        for offset in reversed(range(len(were) - len(now))):
            work.remove(f"{at}/{len(settled) + offset}")
        for item in now[len(were) :]:
            settled.append(work.write("add", codec, item, f"{at}/{len(settled)}"))

    def by_content(were: list[Any], now: list[Any]) -> None:
        if not were or not now or len(were) == len(now) == 1:
            by_position(were, now)
        else:
            pairs = common_items([fingerprint(codec, was) for was in were], [fingerprint(codec, item) for item in now])
            around(pairs, were, now, by_position)

    def around(pairs: list[tuple[int, int]], were: list[Any], now: list[Any], between: Callable[..., None]) -> None:
        i = j = 0
        for was, item in pairs:
            if was > i or item > j:
                between(were[i:was], now[j:item])
            settled.append(work.settle(codec, now[item], were[was], f"{at}/{len(settled)}"))
            i, j = was + 1, item + 1
        between(were[i:], now[j:])

    around(by_origin, were, now, by_content)
    return settled + old[len(old) - end :]


def settle_members(work: Settlement, codec: Members, value: Any, old: Any, at: str) -> Any:
    if not isinstance(value, set | frozenset) or (not value and len(old) > 1):
        return settle_whole(work, codec, value, old, at)
    depth = at.count("/")
    added = codec.decode(codec.encode(value - old, depth, Meter()), depth, READ_ONLY)
    removed = old - value - added
    added = added - old
    if not added and not removed:
        return old
    work.kept += len(old) - len(removed)
    members = list(old) if type(old) is ReadOnlySet else sorted(old, key=codec.key)
    for key in sorted(map(codec.key, removed), reverse=True):
        index = bisect_left(members, key, key=codec.key)
        del members[index]
        work.remove(f"{at}/{index}")
    for member in sorted(added, key=codec.key):
        index = bisect_left(members, codec.key(member), key=codec.key)
        members.insert(index, work.write("add", codec.item, member, f"{at}/{index}"))
    return read_only_set(members) if type(old) is ReadOnlySet else frozenset(members)
