"""What a snapshot holds, and when the next is due. No I/O.

A small value is saved whole every 2,000 events. Saving a large one that often would make disk quadratic, so its gaps
widen with its size. For a state they widen only so far: from there on a snapshot holds just the patches since the
last, which read several times faster than the events that they come from.
"""

from __future__ import annotations

import typing
from functools import cached_property
from types import GenericAlias
from typing import Any, Generic, TypeVar

import attrs
import msgspec
from pyrsistent import pmap, pvector

from open_scaffold.domain.values import builtin_form

T = TypeVar("T")

SHORTEST_GAP = 2_000
_LONG_GAP = 8_000
_BYTES_PER_EVENT = 128
_PATCHES_PER_WHOLE = 3
"""Once a state's patches are this many times its size, a whole snapshot is tried again."""


class Snapshot(msgspec.Struct, Generic[T], omit_defaults=True):
    last_id: str
    """Of the event before its position. It shows that the snapshot is of this log."""
    value: T | None = None
    since: int | None = None
    """The position whose state `patches` apply to. None where `value` is whole."""
    patches: list[dict[str, Any]] = []


@attrs.frozen
class SnapshotSchedule:
    """A value's latest snapshot: its position, the bytes of the value when last measured, and of the patches to it."""

    position: int = 0
    whole: int = 0
    patches: int = 0
    measured_at: int = 0
    """Where the value was last found too large to save."""

    def patched(self, position: int, size: int) -> SnapshotSchedule:
        return SnapshotSchedule(position, self.whole, self.patches + size)

    def affords(self, position: int, size: int) -> bool:
        """Whether a whole snapshot of that size, there, spares enough reading to be worth its disk."""
        return position - self.position >= min(size // _BYTES_PER_EVENT, _LONG_GAP)

    @cached_property
    def next_whole(self) -> int:
        gap = max(SHORTEST_GAP, self.whole // _BYTES_PER_EVENT)
        # A value that grows about as fast as its allowance would otherwise be measured at every commit.
        return max(self.position + gap, self.measured_at + gap // 2)

    @cached_property
    def next_patched(self) -> int:
        return min(self.next_whole, self.position + _LONG_GAP)

    @property
    def takes_patches(self) -> bool:
        return self.next_patched < self.next_whole and self.patches < _PATCHES_PER_WHOLE * self.whole


def encode(snapshot: Snapshot[Any]) -> bytes:
    return msgspec.json.encode(snapshot, enc_hook=builtin_form)


def decode(data: bytes, kind: type[T]) -> Snapshot[T]:
    """Raises `msgspec.DecodeError`."""
    return msgspec.json.decode(data, type=Snapshot[kind], dec_hook=_persistent)  # type: ignore[valid-type]


def _persistent(declared: Any, data: Any) -> Any:
    held = typing.get_args(declared)
    plain: Any = GenericAlias(dict if len(held) == 2 else list, held)
    converted = msgspec.convert(data, plain, str_keys=True, dec_hook=_persistent)
    return pmap(converted) if isinstance(converted, dict) else pvector(converted)
