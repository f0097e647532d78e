"""The end of a log, as its writer remembers it."""

from __future__ import annotations

from collections.abc import Sequence

from open_scaffold.domain.events import Delta, Event
from open_scaffold.layers.stored_form import Chunk, encode_events, join_chunks

_HELD_BYTES = 24 * 1024
"""Less than the 32 KB that zlib looks back."""

_MOST_BLOCKS = 2000


class Tail:
    """It must be dropped if an append fails."""

    def __init__(self, epoch: int, *, running: bool) -> None:
        self.epoch = epoch
        self.appended = 0
        """Bytes of JSON."""
        self.running = running
        """The stored status is known to be `running`."""
        self.blocks: set[str] = set()
        """The names of blocks that the log is known to use, which need not be sent again."""
        self._streamed: list[Chunk] = []

    def chunks_for(self, events: Sequence[Event]) -> list[Chunk]:
        """The rows to write for an append.

        A row of deltas holds a few words, which the reply then repeats. So the append that ends a stream writes
        them again with its own events, as one row: compressed together, they take a fraction of the space.
        """
        if len(self.blocks) > _MOST_BLOCKS:
            self.blocks.clear()
        chunks = [*encode_events(events)]
        for chunk in chunks:
            self.appended += len(chunk.json)
        if not chunks or not (self._streamed or isinstance(events[0].payload, Delta)):
            return chunks
        if self._streamed and self._streamed[-1].stop != chunks[0].start:
            self._streamed = []
        self._streamed.append(chunks[0])
        size = sum(len(chunk.json) for chunk in self._streamed)
        # A row with blocks is never written again, as their uses name its start.
        if (
            size >= _HELD_BYTES
            or chunks[0].long_payloads
            or not all(isinstance(event.payload, Delta) for event in events)
        ):
            chunks[0], self._streamed = join_chunks(self._streamed), []
        return chunks
