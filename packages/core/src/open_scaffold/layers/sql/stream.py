"""Keeping streamed text small on disk."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from open_scaffold.domain.events import Delta, Event
from open_scaffold.layers.stored_form import Chunk, encode_events, join_chunks

_HELD_BYTES = 24 * 1024
"""Less than the 32 KB that zlib looks back."""


class Stream:
    """The rows of deltas that end a log, as its writer remembers them.

    Each holds a few words, which the reply then repeats. So the append that ends the stream writes them again with
    its own events, as one row: compressed together, they take a fraction of the space.
    """

    def __init__(self) -> None:
        self._rows: list[Chunk] = []
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._rows)

    def chunks_for(self, events: Sequence[Event]) -> Iterable[Chunk]:
        """The rows to write for an append. If that append fails, this stream must be dropped."""
        if not events:
            return ()
        if self._rows and self._rows[-1].stop != events[0].position:
            self._rows, self._size = [], 0
        chunks = encode_events(events)
        first = next(chunks)
        self._rows.append(first)
        self._size += len(first.json)
        if self._size < _HELD_BYTES and all(isinstance(event.payload, Delta) for event in events):
            return (first,)
        joined = join_chunks(self._rows) if len(self._rows) > 1 else first
        self._rows, self._size = [], 0
        return itertools.chain([joined], chunks)
