"""A text as edits to an earlier one, so that prompts which repeat a history cost only what is new in them.

An edit is a piece of new text, or `(start, length)` of the earlier text. difflib would take seconds on a long chat.
"""

from collections.abc import Callable, Iterator, Sequence

Edit = str | tuple[int, int]

_SHORTEST_COPY = 24
_PROBE = 48
_DEPTH = 6


def apply_edits(old: str, edits: Sequence[Edit]) -> str:
    return "".join(edit if isinstance(edit, str) else old[edit[0] : edit[0] + edit[1]] for edit in edits)


def edits_between(old: str, new: str) -> list[Edit]:
    return [edit for edit in _edits(old, new, 0, _DEPTH) if edit]


def _edits(old: str, new: str, offset: int, depth: int) -> Iterator[Edit]:
    most = min(len(old), len(new))
    head = _common(most, lambda low, high: old[low:high] == new[low:high])
    tail = _common(
        most - head, lambda low, high: old[len(old) - high : len(old) - low] == new[len(new) - high : len(new) - low]
    )
    if head:
        yield offset, head
    yield from _middle(old[head : len(old) - tail], new[head : len(new) - tail], offset + head, depth)
    if tail:
        yield offset + len(old) - tail, tail


def _middle(old: str, new: str, offset: int, depth: int) -> Iterator[Edit]:
    """Where both ends differ (a turn number on top, a sliding window), split at a piece that the two share."""
    if depth and min(len(old), len(new)) >= 2 * _PROBE:
        for quarter in (2, 1, 3):
            here = (len(old) - _PROBE) * quarter // 4
            there = new.find(old[here : here + _PROBE])
            if there >= 0:
                yield from _edits(old[:here], new[:there], offset, depth - 1)
                yield from _edits(old[here:], new[there:], offset + here, depth - 1)
                return
    yield new


def _common(most: int, same: Callable[[int, int], bool]) -> int:
    """The longest shared run, by bisection; 0 where it is too short to be worth a copy."""
    low, high = _SHORTEST_COPY, most
    if high < low or not same(0, low):
        return 0
    while low < high:
        middle = (low + high + 1) // 2
        if same(low, middle):
            low = middle
        else:
            high = middle - 1
    return low
