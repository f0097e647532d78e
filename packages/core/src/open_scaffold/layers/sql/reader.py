"""Reading a session's events, a few megabytes at a time."""

from __future__ import annotations

import sys
from collections.abc import Collection

from anyio.lowlevel import checkpoint

from open_scaffold.domain.events import Event
from open_scaffold.layers import store_rules as rules
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import queries
from open_scaffold.layers.sql.driver import Database, Rows
from open_scaffold.layers.sql.packing import unpack

PAGE_BYTES = 8 * 1024 * 1024

# Long work is done in pieces of these sizes, and the event loop runs between them.
_POSITIONS_PER_QUERY = 4000
_BYTES_PER_TURN = 1024 * 1024

_BYTES_PER_QUERY = 4 * 1024 * 1024
"""A libSQL server refuses to answer with more than 10 MB."""


class Reader:
    """One read, from `position` on. With `names`, events of other names are passed over."""

    def __init__(self, database: Database, session_id: str, position: int, names: Collection[str] | None) -> None:
        self._database, self._session_id, self._names = database, session_id, names
        self._log: int | None = None
        self.events: list[Event] = []
        self.position = max(position, 0)
        self.size = 0
        """The bytes of JSON that it has gone through."""

    async def read(self, stop: int, max_bytes: int = sys.maxsize) -> None:
        """Go on up to `stop` or the end of the log, or until `size` has reached `max_bytes`."""
        while True:
            length, chunks = await self._fetch(stop, min(max_bytes - self.size, _BYTES_PER_QUERY))
            # What is appended meanwhile is left out, or a read might never catch up.
            stop = min(stop, length)
            if self.position < stop:
                await self._decode(chunks, stop)
            if self.position >= stop or self.size >= max_bytes:
                return

    async def _fetch(self, stop: int, max_bytes: int) -> tuple[int, Rows]:
        """The session's length, and its next chunks as far as the one that reaches `max_bytes`."""
        length, chunks = await self._query(min(stop, self.position + _POSITIONS_PER_QUERY), max_bytes)
        if not chunks or chunks[0][3] is not None:
            return length, chunks
        # They are too many, so only their sizes came.
        for _, chunk_stop, size, _ in chunks:
            until, max_bytes = chunk_stop, max_bytes - size
            if max_bytes <= 0:
                break
        return await self._query(min(stop, until), sys.maxsize)

    async def _query(self, stop: int, max_bytes: int) -> tuple[int, Rows]:
        session, chunks = await self._database.read(
            queries.session(self._session_id, "log, length"),
            queries.chunks(self._session_id, self.position, stop, max_bytes),
        )
        # With another log, it was deleted while it was being read, and its id was used again.
        if not session or self._log not in (None, session[0][0]):
            raise rules.not_found(self._session_id)
        [(self._log, length)] = session
        return length, sorted(chunks, key=lambda chunk: chunk[0])

    async def _decode(self, chunks: Rows, stop: int) -> None:
        """It goes as far as the chunks hold the events without a gap."""
        session_id, began_at, next_turn = self._session_id, self.position, self.size + _BYTES_PER_TURN
        for first, chunk_stop, size, data in chunks:
            if first > self.position:
                break
            if (until := min(stop, chunk_stop)) > self.position:
                json = await unpack(data, size)
                self.events += stored_form.decode_events(session_id, first, json, self.position, until, self._names)
                self.position = until
                self.size += size
            if self.size > next_turn:
                next_turn = self.size + _BYTES_PER_TURN
                await checkpoint()
        if self.position == began_at:
            raise stored_form.damaged(f"session {session_id!r} has no event at position {began_at}")
