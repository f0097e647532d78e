"""Drafts of a PVector and a PMap. They write through evolvers, so a write costs the same at any size.

Like evolvers, their writing methods return the draft, so `d.log.append(x)` and `d.log = d.log.append(x)` both work.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence
from typing import Any, Self

from pyrsistent import PMap, PVector, pmap, pvector

from open_scaffold.domain.state.views.drafts import DRAFTERS, Scope, refuse_expired
from open_scaffold.domain.state.views.readonly import replacing


class DraftVector(MutableSequence[Any]):
    """`touched` holds the indexes that were set or drafted, and is None once items may have moved."""

    def __init__(self, base: PVector[Any], scope: Scope) -> None:
        self.evolver: Any = base.evolver()
        self.touched: set[int] | None = set()
        self._scope = scope

    def __len__(self) -> int:
        return len(self.evolver)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return DraftVector(pvector(self[i] for i in range(*index.indices(len(self)))), self._scope)
        value = self.evolver[self._position(index)]
        if type(value) in DRAFTERS:
            self[index] = value = self._scope.draft(value)
        return value

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            self._rearrange("__setitem__", index, value)
            return
        self.evolver[self._position(index)] = value
        if self.touched is not None:
            self.touched.add(self._position(index))

    def __delitem__(self, index: Any) -> None:
        self._rearrange("__delitem__", index)

    def __add__(self, other: Iterable[Any]) -> Any:
        return self[:].extend(other)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | PVector) and self.tolist() == list(other)

    def __repr__(self) -> str:
        return repr(self.evolver.persistent())

    def __deepcopy__(self, memo: dict[int, Any]) -> PVector[Any]:
        return pvector(copy.deepcopy(self.tolist(), memo))

    def append(self, value: Any) -> Self:  # type: ignore[override]
        self.evolver.append(value)
        return self

    def extend(self, values: Iterable[Any]) -> Self:  # type: ignore[override]
        self.evolver.extend(list(values))
        return self

    def set(self, index: int, value: Any) -> Self:
        if index == len(self):
            return self.append(value)
        self[index] = value
        return self

    def delete(self, index: int, stop: int | None = None) -> Self:
        return self._rearrange("__delitem__", index if stop is None else slice(index, stop))

    def remove(self, value: Any) -> Self:  # type: ignore[override]
        return self._rearrange("remove", value)

    def insert(self, index: int, value: Any) -> None:
        self._rearrange("insert", index, value)

    def clear(self) -> None:
        self._rearrange("clear")

    def sort(self, **options: Any) -> None:
        self._rearrange("sort", **options)

    def tolist(self) -> list[Any]:
        return list(self)

    def _position(self, index: Any) -> int:
        return range(len(self))[operator.index(index)]

    def _rearrange(self, method: str, *args: Any, **options: Any) -> Self:
        items = self.evolver.persistent().tolist()
        getattr(items, method)(*args, **options)
        self.evolver = pvector(items).evolver()
        self.touched = None
        return self


class DraftMap(MutableMapping[Any, Any]):
    """`touched` holds the keys that were set, drafted or removed."""

    def __init__(self, base: PMap[Any, Any], scope: Scope) -> None:
        self.evolver: Any = base.evolver()
        self.touched: dict[Any, None] = {}
        self._scope = scope

    def __len__(self) -> int:
        return len(self.evolver)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.evolver.persistent()))

    def __getitem__(self, key: Any) -> Any:
        value = self.evolver[key]
        if type(value) in DRAFTERS:
            self[key] = value = self._scope.draft(value)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.evolver[key] = value
        self.touched[key] = None

    def __delitem__(self, key: Any) -> None:
        del self.evolver[key]
        self.touched[key] = None

    def __repr__(self) -> str:
        return repr(self.evolver.persistent())

    def __deepcopy__(self, memo: dict[int, Any]) -> PMap[Any, Any]:
        return pmap(copy.deepcopy(dict(self), memo))

    def set(self, key: Any, value: Any) -> Self:
        self[key] = value
        return self

    def remove(self, key: Any) -> Self:
        del self[key]
        return self

    def discard(self, key: Any) -> Self:
        self.pop(key, None)
        return self

    def update(self, /, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        super().update(*args, **kwargs)
        return self


_USES = ("__getitem__", "__setitem__", "__delitem__", "__len__", "__iter__")


@replacing((*_USES, "append", "extend", "_rearrange"), refuse_expired)
class ExpiredVector(DraftVector):
    pass


@replacing(_USES, refuse_expired)
class ExpiredMap(DraftMap):
    pass


PVector.register(DraftVector)
