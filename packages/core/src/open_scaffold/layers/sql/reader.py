"""Reading a session's events, a few megabytes at a time."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection

from anyio.lowlevel import checkpoint

from open_scaffold.domain.events import Event
from open_scaffold.layers import store_rules as rules
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import blocks, queries
from open_scaffold.layers.sql.driver import Database, Rows, Statement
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
        self._blocks: dict[str, bytes] = {}
        """Those of the latest query, as the next mostly needs the same."""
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
        if not chunks or chunks[0][1] is not None:
            return length, chunks
        # They are too many, so only their sizes came.
        for size, _, _, chunk_stop, _ in chunks:
            until, max_bytes = chunk_stop, max_bytes - size
            if max_bytes <= 0:
                break
        return await self._query(min(stop, until), sys.maxsize)

    async def _query(self, stop: int, max_bytes: int) -> tuple[int, Rows]:
        length, [chunks] = await self._ask([queries.chunks(self._session_id, self.position, stop, max_bytes)])
        return length, sorted([chunk for chunk in chunks if chunk[0] is not None], key=lambda chunk: chunk[2])

    async def _ask(self, statements: list[Statement]) -> tuple[int, list[Rows]]:
        """The session's length and the statements' rows, from a moment at which the session is still there."""
        session, *found = await self._database.read(queries.session(self._session_id, "log, length"), *statements)
        # With another log, it was deleted while it was being read, and its id was used again.
        if not session or self._log not in (None, session[0][0]):
            raise rules.not_found(self._session_id)
        [(self._log, length)] = session
        return length, found

    async def _decode(self, chunks: Rows, stop: int) -> None:
        """It goes as far as the chunks hold the events without a gap."""
        session_id, began_at, next_turn = self._session_id, self.position, self.size + _BYTES_PER_TURN
        texts = await _unpack(chunks)
        outlines = {index: blocks.parse(text) for index, text in enumerate(texts) if blocks.is_outline(text)}
        await self._load_blocks(
            {name: chunks[index][4] for index, outline in outlines.items() for name in blocks.names_in(outline)}
        )
        for index, (size, _, first, chunk_stop, _) in enumerate(chunks):
            if first > self.position:
                break
            if (until := min(stop, chunk_stop)) > self.position:
                json = blocks.join(outlines[index], self._blocks) if index in outlines else texts[index]
                self.events += stored_form.decode_events(session_id, first, json, self.position, until, self._names)
                self.position = until
                self.size += size
            if self.size > next_turn:
                next_turn = self.size + _BYTES_PER_TURN
                await checkpoint()
        if self.position == began_at:
            raise stored_form.damaged(f"session {session_id!r} has no event at position {began_at}")

    async def _load_blocks(self, logs: dict[str, int]) -> None:
        """`logs` has, for the name of each block, a log that uses it."""
        self._blocks = {name: block for name, block in self._blocks.items() if name in logs}
        missing = [name for name in logs if name not in self._blocks]
        by_log: dict[int, list[str]] = {}
        size = 0
        for name in missing:
            by_log.setdefault(logs[name], []).append(name)
            size += blocks.size_of(name)
            if size >= _BYTES_PER_QUERY or name == missing[-1]:
                _, found = await self._ask([each for pair in by_log.items() for each in queries.blocks(*pair)])
                rows = [*itertools.chain(*found)]
                self._blocks.update(zip([row[2] for row in rows], await _unpack(rows), strict=True))
                by_log, size = {}, 0


async def _unpack(rows: Rows) -> list[bytes]:
    """Of rows that begin with their size and data."""
    texts, done = [], 0
    for row in rows:
        texts.append(await unpack(row[1], row[0]))
        if (done := done + row[0]) > _BYTES_PER_TURN:
            done = 0
            await checkpoint()
    return texts
