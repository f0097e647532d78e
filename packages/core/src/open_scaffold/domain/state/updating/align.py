"""Finds the items that two versions of a list have in common."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress, count
from typing import Any


def shared_run(old: Iterable[Any], new: Iterable[Any], limit: int) -> int:
    """How many leading items are the very same objects. The loop runs in C."""
    return min(limit, next(compress(count(), map(operator.is_not, old, new)), limit))


def common_items(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Rising pairs of indexes whose keys are equal.

    The nth occurrence of a key pairs with its nth, and the longest rising run of pairs is kept. That takes
    O(n log n) on any input, where `difflib` is quadratic on a shuffle.
    """
    places: dict[Hashable, list[int]] = {}
    for index in reversed(range(len(old))):
        places.setdefault(old[index], []).append(index)
    ends: list[int] = []  # For each length, the lowest old index that ends a run so long.
    runs: list[Any] = []  # Those runs, as linked lists.
    for index, key in enumerate(new):
        if waiting := places.get(key):
            place = waiting.pop()
            length = bisect_left(ends, place)
            run = (place, index, runs[length - 1] if length else None)
            ends[length : length + 1] = [place]
            runs[length : length + 1] = [run]
    pairs = []
    link = runs[-1] if runs else None
    while link:
        place, index, link = link
        pairs.append((place, index))
    return pairs[::-1]
