"""The end of a log, as its writer remembers it."""

from __future__ import annotations

from collections.abc import Sequence

from open_scaffold.domain.events import Delta, Event
from open_scaffold.layers.stored_form import Chunk, encode_events, join_chunks

_HELD_BYTES = 24 * 1024
"""Less than the 32 KB that zlib looks back."""


class Tail:
    """It must be dropped if an append fails."""

    def __init__(self, epoch: int, *, running: bool) -> None:
        self.epoch = epoch
        self.appended = 0
        """Bytes of JSON."""
        self.running = running
        """The stored status is known to be `running`."""
        self._streamed: list[Chunk] = []

    def chunks_for(self, events: Sequence[Event]) -> list[Chunk]:
        """The rows to write for an append.

        A row of deltas holds a few words, which the reply then repeats. So the append that ends a stream writes
        them again with its own events, as one row: compressed together, they take a fraction of the space.
        """
        chunks = [*encode_events(events)]
        for chunk in chunks:
            self.appended += len(chunk.json)
        if not chunks or not (self._streamed or isinstance(events[0].payload, Delta)):
            return chunks
        if self._streamed and self._streamed[-1].stop != chunks[0].start:
            self._streamed = []
        self._streamed.append(chunks[0])
        size = sum(len(chunk.json) for chunk in self._streamed)
        if size >= _HELD_BYTES or not all(isinstance(event.payload, Delta) for event in events):
            chunks[0], self._streamed = join_chunks(self._streamed), []
        return chunks
