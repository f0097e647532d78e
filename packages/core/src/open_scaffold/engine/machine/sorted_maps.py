"""Immutable collections that keep their order, for the parts of a cursor that may hold thousands of entries.

pyrsistent has no sorted map, and walks its own in Python. This one is a B-tree: a change copies one short list at each
level, and a walk runs through whole lists.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any, Self, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_WIDTH = 64
_Node = tuple[list[Any], list[Any]]
"""A leaf has keys and their values. A branch has nodes, and the keys at which each but the first begins."""


class SortedMap(Mapping[K, V]):
    __slots__ = ("_depth", "_root", "size")

    def __init__(self, root: _Node = ([], []), depth: int = 0, size: int = 0) -> None:
        self._root, self._depth, self.size = root, depth, size

    @classmethod
    def of(cls, entries: Mapping[K, V]) -> SortedMap[K, V]:
        keys: list[Any] = sorted(entries)
        values: list[Any] = [entries[key] for key in keys]
        depth = 0
        while len(values) > _WIDTH:
            starts, skipped = range(0, len(values), _WIDTH), min(depth, 1)
            values = [(keys[at + skipped : at + _WIDTH], values[at : at + _WIDTH]) for at in starts]
            keys, depth = keys[::_WIDTH], depth + 1
        return cls((keys[1:] if depth else keys, values), depth, len(entries))

    def __len__(self) -> int:
        return self.size

    def get(self, key: Any, default: Any = None) -> Any:
        (keys, values), depth = self._root, self._depth
        while depth:
            (keys, values), depth = values[bisect_right(keys, key)], depth - 1
        index = bisect_right(keys, key)
        return values[index - 1] if index and keys[index - 1] == key else default

    def __getitem__(self, key: K) -> V:
        if (value := self.get(key, self)) is self:
            raise KeyError(key)
        return value  # type: ignore[no-any-return]

    def __contains__(self, key: object) -> bool:
        return self.get(key, self) is not self

    def __iter__(self) -> Iterator[K]:
        return self._walk(0)

    def values(self) -> Iterator[V]:  # type: ignore[override]
        return self._walk(1)

    def items(self) -> Iterator[tuple[K, V]]:  # type: ignore[override]
        return zip(self._walk(0), self._walk(1), strict=True)

    def keys_from(self, start: Any) -> Iterator[K]:
        return chain.from_iterable(
            keys[bisect_left(keys, start) :] for keys, _ in _leaves(self._root, self._depth, start)
        )

    @property
    def first(self) -> K | None:
        return next(self._walk(0), None)

    @property
    def last(self) -> K | None:
        node = self._root
        for _ in range(self._depth):
            node = node[1][-1]
        return node[0][-1] if node[0] else None

    def set(self, key: K, value: V) -> SortedMap[K, V]:
        root, added = _with(self._root, self._depth, key, value)
        if len(root[1]) <= _WIDTH:
            return SortedMap(root, self._depth, self.size + added)
        left, middle, right = _halves(root, self._depth)
        return SortedMap(([middle], [left, right]), self._depth + 1, self.size + added)

    def remove(self, key: K) -> SortedMap[K, V]:
        root, depth = _without(self._root, self._depth, key), self._depth
        while depth and len(root[1]) == 1:
            root, depth = root[1][0], depth - 1
        return SortedMap(root, depth, self.size - 1)

    def discard(self, key: K) -> SortedMap[K, V]:
        return self.remove(key) if key in self else self

    def _walk(self, part: int) -> Iterator[Any]:
        if not self._depth:
            return iter(self._root[part])
        below: Iterator[Any] = iter(self._root[1])
        for _ in range(self._depth - 1):
            below = chain.from_iterable(map(itemgetter(1), below))
        return chain.from_iterable(map(itemgetter(part), below))


def _leaves(node: _Node, depth: int, start: Any) -> Iterator[_Node]:
    if not depth:
        yield node
        return
    for below in node[1][bisect_right(node[0], start) :]:
        yield from _leaves(below, depth - 1, start)


def _with(node: _Node, depth: int, key: Any, value: Any) -> tuple[_Node, bool]:
    """The new node, which may be one too wide, and whether the key is new."""
    keys, values = node[0], node[1].copy()
    index = bisect_right(keys, key)
    if depth:
        values[index], added = _with(values[index], depth - 1, key, value)
        if len(values[index][1]) <= _WIDTH:
            return (keys, values), added
        values[index], key, value = _halves(values[index], depth - 1)
        values.insert(index + 1, value)
    elif index and keys[index - 1] == key:
        values[index - 1] = value
        return (keys, values), False
    else:
        values.insert(index, value)
    keys = keys.copy()
    keys.insert(index, key)
    return (keys, values), True


def _halves(node: _Node, depth: int) -> tuple[_Node, Any, _Node]:
    (keys, values), half = node, _WIDTH // 2
    end = half - 1 if depth else half
    return (keys[:end], values[:half]), keys[end], (keys[half:], values[half:])


def _without(node: _Node, depth: int, key: Any) -> _Node:
    """Nodes are dropped when they are empty, and never merged."""
    keys, values = node[0], node[1].copy()
    index = bisect_right(keys, key)
    if depth:
        values[index] = _without(values[index], depth - 1, key)
        if values[index][1]:
            return keys, values
        del values[index]
    elif index and keys[index - 1] == key:
        del values[index - 1]
    else:
        raise KeyError(key)
    gone = max(index - 1, 0)
    return keys[:gone] + keys[gone + 1 :], values


_EMPTY: SortedMap[Any, Any] = SortedMap()


class Line(Sequence[V]):
    """Values in the order in which they came. Each has a number, by which it can leave early."""

    __slots__ = ("numbered",)

    def __init__(self, numbered: SortedMap[int, V] = _EMPTY) -> None:
        self.numbered = numbered

    @classmethod
    def of(cls, values: Iterable[V]) -> Self:
        return cls(SortedMap.of(dict(enumerate(values))))

    def __len__(self) -> int:
        return self.numbered.size

    def __iter__(self) -> Iterator[V]:
        return self.numbered.values()

    def __getitem__(self, index: int) -> V:  # type: ignore[override]
        for value in islice(self, index, None):
            return value
        raise IndexError(index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Line) and list(self) == list(other)

    @property
    def next_number(self) -> int:
        return (self.numbered.last or 0) + 1

    def append(self, value: V) -> Line[V]:
        return Line(self.numbered.set(self.next_number, value))

    def prepend(self, value: V) -> Line[V]:
        return Line(self.numbered.set((self.numbered.first or 0) - 1, value))

    def without_first(self) -> Line[V]:
        return self if (first := self.numbered.first) is None else Line(self.numbered.remove(first))
