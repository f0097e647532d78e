"""Draft lists, dicts and sets: shallow copies that draft a read-only part when it is first reached.

Theory of operation
-------------------
State is immutable, yet `update` writes to it as to any Python object. What it writes to is a draft.

The base is the state before the update. Its lists, dicts and records are read-only subclasses (`readonly.py`). A draft
of one is a shallow, writable copy, whose parts are still the base's. When code reaches into such a part, that part is
drafted in its turn and put in its place. So the drafts form a tree over just the paths that the recipe touched, and
each notes which of its keys were reached or written.

When the recipe returns, `updating/settle.py` walks that tree. It checks what was written against the declared types,
which drafts do not know, gives a patch for each difference, and turns the drafts into the new read-only state. Whatever
was not touched is shared with the base, so an update costs what it touches, not what the state holds.

A `Scope` holds the drafts of one recipe. Closing it expires those that are left, so that a draft which was kept cannot
change the state later.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, SupportsIndex
from weakref import WeakKeyDictionary

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state.views.readonly import (
    DICT_WRITES,
    LIST_WRITES,
    SET_WRITES,
    ReadOnlyDict,
    ReadOnlyList,
    ReadOnlySet,
    StateDict,
    StateList,
    StateSet,
    check_intact,
    replacing,
)

DRAFTERS: WeakKeyDictionary[type, Callable[[Any, Scope], Any]] = WeakKeyDictionary()
"""How to draft each class of read-only value. A drafter must not refer to its class, or that is never freed."""
EXPIRED: dict[type, type] = {}
"""What each class of draft becomes when its recipe has ended."""
OPEN_RECORDS: dict[int, Scope] = {}
"""The scope of each draft record whose recipe is running, by id: a record may have no room for it."""

SHORT_SLICE = 8
"""The items of a shorter slice are drafted at once, which spares those of its source."""

_READS = ("__getitem__", "__iter__", "__len__", "__contains__")


def refuse_expired(*_: object, **__: object) -> NoReturn:
    raise StateError("This draft was used after its recipe ended. Make every change before `update` returns.")


class Scope:
    """The drafts of one recipe."""

    __slots__ = ("_drafts", "bases", "kin")

    def __init__(self) -> None:
        self._drafts: list[Any] = []
        self.bases: dict[int, Any] = {}
        """What each draft was made from, by the draft's id."""
        self.kin: dict[int, list[DraftList]] = {}
        """Lists that hold some of the same read-only items, because one is a slice or a sum of another."""

    def draft(self, value: Any) -> Any:
        drafter = DRAFTERS.get(type(value))
        if drafter is None:
            return value
        draft = drafter(value, self)
        if draft is not value:
            self._drafts.append(draft)
            self.bases[id(draft)] = value
        return draft

    def derive(self, source: DraftList, items: list[Any]) -> DraftList:
        """A list of items from `source`. They are drafted only if one is reached, so `d.xs + [x]` drafts none."""
        derived = list.__new__(DraftList)
        derived.extend(items)
        derived._scope, derived._touched = self, None
        self._drafts.append(derived)
        family = self.kin[id(derived)] = self.kin.setdefault(id(source), [source])
        family.append(derived)
        return derived

    def draft_kin(self, member: DraftList) -> None:
        """Give each item one draft in all the lists that share it, so that a write shows in each."""
        drafts: dict[int, Any] = {}
        for items in self.kin[id(member)]:
            del self.kin[id(items)]
            for index, item in enumerate(list.__iter__(items)):
                if type(item) in DRAFTERS:
                    if id(item) not in drafts:
                        drafts[id(item)] = self.draft(item)
                    items[index] = drafts[id(item)]

    def close(self) -> None:
        for draft in self._drafts:
            if expired := EXPIRED.get(type(draft)):
                draft.__class__ = expired
            else:
                OPEN_RECORDS.pop(id(draft), None)
        self._drafts.clear()
        self.bases.clear()
        self.kin.clear()


def _reordering(method: Callable[..., Any]) -> Callable[..., Any]:
    def write(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._touched = None
        return method(self, *args, **kwargs)

    return write


class DraftList(StateList):
    """`_touched` holds the indexes that were set or drafted, and is None once items may have moved."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        value = list.__getitem__(self, index)
        if isinstance(index, slice):
            return self._slice(index, value)
        if type(value) not in DRAFTERS:
            return value
        if id(self) in self._scope.kin:
            self._scope.draft_kin(self)
            return list.__getitem__(self, index)
        self[index] = value = self._scope.draft(value)
        return value

    def _slice(self, span: slice, items: list[Any]) -> Any:
        kinds = {kind for kind in set(map(type, items)) if kind in DRAFTERS}
        if not kinds:
            return items
        # Every empty PVector is the same object, so identity would not tell such items apart.
        if len(items) < SHORT_SLICE or any(hasattr(kind, "evolver") for kind in kinds):
            return [self[index] for index in range(*span.indices(len(self)))]
        return self._scope.derive(self, items)

    def __setitem__(self, index: Any, value: Any) -> None:
        list.__setitem__(self, index, value)
        if isinstance(index, slice):
            self._touched = None
        elif self._touched is not None:
            self._touched.add(operator.index(index) % len(self))

    def __iter__(self) -> Iterator[Any]:
        for index, value in enumerate(list.__iter__(self)):
            yield self[index] if type(value) in DRAFTERS else value

    def __reversed__(self) -> Iterator[Any]:
        return (self[index] for index in reversed(range(len(self))))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        joined = self.copy()
        joined.extend(other)
        return joined

    def __radd__(self, other: Any) -> Any:
        # Python goes on to the plain list's own `+` or `+=`, which takes these items as they are held.
        list(self)
        return NotImplemented

    def __iadd__(self, other: Iterable[Any]) -> Any:  # type: ignore[misc]
        self.extend(other)
        return self

    def __mul__(self, times: SupportsIndex) -> list[Any]:
        return list(self) * times

    __rmul__ = __mul__

    def copy(self) -> list[Any]:
        items: list[Any] = self[:]
        return items

    def pop(self, index: SupportsIndex = -1) -> Any:
        value = self[index] if self else list.pop(self)
        del self[index]
        return value

    __delitem__ = _reordering(list.__delitem__)
    __imul__ = _reordering(list.__imul__)
    clear = _reordering(list.clear)
    insert = _reordering(list.insert)
    remove = _reordering(list.remove)
    reverse = _reordering(list.reverse)
    sort = _reordering(list.sort)


class DraftDict(StateDict):
    """`_touched` holds the keys that were set or drafted, in order, and is None once a key was removed."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        value = dict.__getitem__(self, key)
        if type(value) in DRAFTERS:
            self[key] = value = self._scope.draft(value)
        return value

    def __missing__(self, key: Any) -> Any:
        if self._factory is None:
            raise KeyError(key)
        self[key] = value = self._factory()
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        dict.__setitem__(self, key, value)
        if self._touched is not None:
            self._touched[key] = None

    def __iter__(self) -> Iterator[Any]:
        # Defining this makes `dict(draft)` and `{**draft}` read through `__getitem__`.
        return dict.__iter__(self)

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def values(self) -> Any:
        return dict.values(self._all_drafted())

    def items(self) -> Any:
        return dict.items(self._all_drafted())

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())

    def pop(self, key: Any, /, *default: Any) -> Any:
        self._touched = None
        return self._scope.draft(dict.pop(self, key, *default))

    def popitem(self) -> tuple[Any, Any]:
        self._touched = None
        key, value = dict.popitem(self)
        return key, self._scope.draft(value)

    __delitem__ = _reordering(dict.__delitem__)
    clear = _reordering(dict.clear)

    def _all_drafted(self) -> DraftDict:
        for key, value in dict.items(self):
            if type(value) in DRAFTERS:
                self[key] = self._scope.draft(value)
        return self


class DraftSet(StateSet):
    __slots__ = ()


@replacing((*LIST_WRITES, *_READS), refuse_expired)
class ExpiredList(StateList):
    __slots__ = ()


@replacing((*DICT_WRITES, *_READS, "get", "keys", "values", "items"), refuse_expired)
class ExpiredDict(StateDict):
    __slots__ = ()


@replacing((*SET_WRITES, *_READS[1:]), refuse_expired)
class ExpiredSet(StateSet):
    __slots__ = ()


def draft_list(base: ReadOnlyList, scope: Scope) -> Any:
    check_intact(base)
    draft = list.__new__(DraftList)
    list.extend(draft, base)
    draft._scope = scope
    draft._touched = set()
    return draft


def draft_dict(base: ReadOnlyDict, scope: Scope) -> DraftDict:
    draft = dict.__new__(DraftDict)
    draft._factory = base._factory
    dict.update(draft, base)
    draft._scope = scope
    draft._touched = {}
    return draft


def draft_set(base: ReadOnlySet, scope: Scope) -> DraftSet:
    draft = set.__new__(DraftSet)
    set.update(draft, base)
    return draft


def draft_tuple(base: tuple[Any, ...], scope: Scope) -> tuple[Any, ...]:
    """A tuple cannot take a draft later, so its parts are drafted at once."""
    if not any(kind in DRAFTERS for kind in set(map(type, base))):
        return base
    parts = [scope.draft(part) for part in base]
    return base if all(map(operator.is_, parts, base)) else tuple.__new__(type(base), parts)
