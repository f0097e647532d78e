"""What a snapshot holds, when the next is due, and which older ones go. No I/O.

A snapshot spares reading the log, and the effort of that is counted in events. Large events count as several, and so
does each fork that a reader must look behind.

A small value is saved whole after an effort of 2,000. Saving a large one that often would make disk quadratic, so its
gaps widen with its size. For a state they widen only so far: from there on a snapshot holds just the patches since the
last, which read several times faster than the events that they come from. So a state that grows with each step has no
snapshot at all until its log takes about a third of a second to read.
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

FIRST_POSITION = 64
"""No snapshot is saved or looked for before this, which spares a short session the queries."""
SHORTEST_GAP = 2_000
_LONG_GAP = 65_536
_LOG_BYTES_PER_EVENT = 2_048
_EVENTS_PER_FORK = 128
_REREADS = 3
_BYTES_PER_EVENT = 128
"""The disk that a whole snapshot may take, for each event that it spares."""
_KEPT_BYTES_PER_EVENT = 32
_PATCHES_PER_WHOLE = 3
"""Once a state's patches are this many times its size, a whole snapshot is tried again."""


class Snapshot(msgspec.Struct, Generic[T], omit_defaults=True):
    last_id: str
    """Of the event before its position. It shows that the snapshot is of this log."""
    value: T | None = None
    since: int | None = None
    """The position whose state `patches` apply to. None where `value` is whole."""
    patches: list[dict[str, Any]] = []


def effort_of(events: int = 0, size: int = 0, forks: int = 0) -> int:
    return events + size // _LOG_BYTES_PER_EVENT + forks * _EVENTS_PER_FORK


def superseded_from(position: int, size: int) -> int:
    """A whole snapshot replaces those from here up to its own position.

    The log is divided into stretches that are longer for a larger value, and each keeps its latest snapshot. Their
    lengths are powers of two, so those of a growing value nest.
    """
    stretch = min(1 << (size // _KEPT_BYTES_PER_EVENT).bit_length(), _LONG_GAP)
    return position - position % stretch


@attrs.frozen
class SnapshotSchedule:
    """A value's latest snapshot: its position, the bytes of the value when last measured, and of the patches to it.

    An `effort` is that of reading up to now. Only differences count, so a journal leaves out what it has not seen.
    """

    position: int = 0
    whole: int = 0
    patches: int = 0
    saved_at: int = attrs.Factory(lambda self: self.position, takes_self=True)
    """The effort there."""
    measured_after: int = 0
    """How much further on the value was last found too large to save."""
    forks: int = 0
    """How many forks a reader had to look behind to find it."""

    def patched(self, position: int, effort: int, size: int) -> SnapshotSchedule:
        return SnapshotSchedule(position, self.whole, self.patches + size, effort)

    def too_large(self, effort: int, size: int) -> SnapshotSchedule:
        return attrs.evolve(self, whole=size, measured_after=effort - self.saved_at)

    def further_behind(self, size: int, forks: int = 0) -> SnapshotSchedule:
        """For a journal whose own count of effort leaves out these bytes of the log, and these forks."""
        return attrs.evolve(self, saved_at=self.saved_at - effort_of(0, size, forks), forks=self.forks + forks)

    def after_reading(self, position: int) -> SnapshotSchedule:
        """A cursor that had to be read back will probably have to be again, which makes a snapshot worth more."""
        return attrs.evolve(self, saved_at=self.saved_at - _REREADS * (position - self.position))

    def affords(self, effort: int, size: int) -> bool:
        """Whether a whole snapshot of that size spares enough reading to be worth its disk."""
        return effort - self.saved_at >= min(size // _BYTES_PER_EVENT, _LONG_GAP)

    @cached_property
    def next_whole(self) -> int:
        gap = max(SHORTEST_GAP, self.whole // _BYTES_PER_EVENT)
        # A value that grows about as fast as its allowance would otherwise be measured at every commit.
        return self.saved_at + max(gap, self.measured_after + gap // 2)

    @cached_property
    def next_patched(self) -> int:
        return min(self.next_whole, self.saved_at + _LONG_GAP)

    @property
    def room_for_patches(self) -> int:
        """The bytes that the next snapshot may have if it is one of patches."""
        return _PATCHES_PER_WHOLE * self.whole - self.patches if self.next_patched < self.next_whole else 0


def encode(snapshot: Snapshot[Any]) -> bytes:
    return msgspec.json.encode(snapshot, enc_hook=builtin_form)


def decode(data: bytes, kind: type[T]) -> Snapshot[T]:
    """Raises `msgspec.DecodeError`."""
    return msgspec.json.decode(data, type=Snapshot[kind], dec_hook=_persistent)  # type: ignore[valid-type]


def _persistent(declared: Any, data: Any) -> Any:
    """The cursor's own collections are built by their `of`. One that is not generic has a `stored_as`."""
    held, kind = typing.get_args(declared), typing.get_origin(declared) or declared
    plain: Any = GenericAlias(dict if len(held) == 2 else list, held) if held else kind.stored_as
    converted = msgspec.convert(data, plain, str_keys=True, dec_hook=_persistent)
    if hasattr(kind, "of"):
        return kind.of(converted)
    return pmap(converted) if isinstance(converted, dict) else pvector(converted)
