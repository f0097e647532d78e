"""The statements that store chunks and their blocks, and that remove them.

A session and its descendants are a *family*, and keep one copy of each block between them. A row of `block_uses` says
from which chunk on a log needs a block. Chunks only ever go from the end of a log, so a use lasts as long as that
chunk, and a block as long as one of its uses.
"""

from __future__ import annotations

from collections.abc import Iterable

from anyio.lowlevel import checkpoint

from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import blocks, shares
from open_scaffold.layers.sql.driver import Statement
from open_scaffold.layers.sql.packing import pack
from open_scaffold.layers.stored_form import Chunk

_LOG = "(SELECT log FROM sessions WHERE id = ?)"
_ADD_CHUNK = f"INSERT INTO chunks (log, start, stop, size, data) VALUES\n({_LOG}, ?, ?, ?, ?)\n"
_DROP_CHUNKS = f"DELETE FROM chunks WHERE log = {_LOG} AND start >= ?"
_ADD_BLOCK = (
    "INSERT INTO blocks (family, name, size, data) SELECT COALESCE(family, log), ?, ?, ? FROM sessions WHERE id = ?"
    " ON CONFLICT (family, name) DO NOTHING"
)
_ADD_USE = (
    "INSERT INTO block_uses (log, family, name, start) SELECT log, COALESCE(family, log), ?, ? FROM sessions"
    " WHERE id = ? ON CONFLICT (log, name) DO NOTHING"
)
# Of the session's log, and of the logs of deleted sessions that it shares, only what another fork shares is kept.
_DROP_UNSHARED = (
    f"DELETE FROM chunks WHERE log IN ({shares.RELEASED}) AND NOT EXISTS (SELECT 1 FROM shares"
    f" WHERE source = chunks.log AND stop > chunks.start AND log NOT IN ({shares.UNNEEDED}))"
)
_HAS_CHUNK = "EXISTS (SELECT 1 FROM chunks WHERE chunks.log = block_uses.log AND chunks.start = block_uses.start)"
_ENDED_USES = f"FROM block_uses WHERE log IN ({shares.RELEASED}) AND NOT {_HAS_CHUNK}"
_DROP_UNUSED = (
    f"DELETE FROM blocks WHERE (family, name) IN (SELECT family, name {_ENDED_USES}) AND NOT EXISTS"
    f" (SELECT 1 FROM block_uses WHERE family = blocks.family AND name = blocks.name AND {_HAS_CHUNK})"
)
_ROWS_PER_TURN = 8


async def add(session_id: str, chunks: Iterable[Chunk], length: int, used: set[str]) -> list[Statement]:
    """Continue a log of that length. A chunk that begins earlier replaces the rows that it covers.

    `used` names blocks that the log is known to use already, and gains those that these statements store.
    """
    statements = []
    for count, chunk in enumerate(chunks, 1):
        if chunk.start < length:
            statements.append(Statement(_DROP_CHUNKS, (session_id, chunk.start)))
        data, found = _outline(chunk) if chunk.long_payloads else (None, None)
        if found:
            statements += await _add_blocks(session_id, chunk.start, found, used)
        values = (session_id, chunk.start, chunk.stop, len(chunk.json), data or await pack(chunk.json))
        statements.append(Statement(_ADD_CHUNK, values, merges=True))
        if count % _ROWS_PER_TURN == 0:
            await checkpoint()
    return statements


def release(session_id: str) -> list[Statement]:
    """Remove the chunks, blocks and shares that only this session needs. Its row must still be there."""
    return [
        Statement(sql, (session_id,) * sql.count("?"))
        for sql in (
            _DROP_UNSHARED,
            _DROP_UNUSED,
            f"DELETE {_ENDED_USES}",
            f"DELETE FROM shares WHERE log IN ({shares.UNNEEDED})",
        )
    ]


def _outline(chunk: Chunk) -> tuple[bytes, dict[str, memoryview]] | tuple[None, None]:
    """The row's data and its blocks, unless the chunk is better left whole."""
    outline, found = blocks.cut(chunk)
    # The row's `size` is that of the whole chunk. So the outline must be compressed, and be shorter either way.
    if len(outline) < len(chunk.json) and len(data := stored_form.deflate(outline)) < len(chunk.json):
        return data, found
    return None, None


async def _add_blocks(session_id: str, start: int, found: dict[str, memoryview], used: set[str]) -> list[Statement]:
    statements = []
    # Writers that store the same blocks at once take them in one order, and so do not deadlock.
    for count, name in enumerate(sorted(found.keys() - used), 1):
        used.add(name)
        values = (name, len(found[name]), await pack(bytes(found[name])), session_id)
        statements += [
            Statement(_ADD_BLOCK, values, between_turns=True),
            Statement(_ADD_USE, (name, start, session_id)),
        ]
        if count % _ROWS_PER_TURN == 0:
            await checkpoint()
    return statements
