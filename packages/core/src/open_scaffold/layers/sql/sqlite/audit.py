"""Looking for damage in a database."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator

import msgspec

from open_scaffold.domain.errors import StoreError
from open_scaffold.domain.session import Letter
from open_scaffold.engine.log.history import CURSOR, STATE
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import blocks, queries
from open_scaffold.layers.sql.recorder import StoredRecording


def find_problems(connection: sqlite3.Connection) -> list[str]:
    faults = [fault for (fault,) in connection.execute("PRAGMA integrity_check") if fault != "ok"]
    if faults:
        return [f"SQLite reports: {' '.join(fault.split())}." for fault in faults]
    problems = []
    shared: dict[tuple[int, int], bool] = {}
    sessions = connection.execute("SELECT id, log, workflow, status, length, posted, info FROM sessions")
    for session_id, log, workflow, status, length, posted, json in sessions:
        found = [
            *_in_summary(json, (session_id, workflow, status, length)),
            *_in_log(connection, session_id, log, length, shared),
            *_in_inbox(connection, log, posted),
        ]
        problems += [f"Session {session_id!r}: {problem}." for problem in found]
    return [*problems, *_in_recordings(connection), *_in_snapshots(connection)]


def _in_summary(json: str, columns: tuple[str, str, str, int]) -> Iterator[str]:
    try:
        info = stored_form.decode_info(json, leased=True)
    except StoreError:
        yield "its summary cannot be read"
        return
    if (summary := (info.id, info.workflow, info.status, info.length)) != columns:
        yield f"its summary says {summary}, but its row says {columns}"


def _in_log(
    connection: sqlite3.Connection, session_id: str, own_log: int, length: int, shared: dict[tuple[int, int], bool]
) -> Iterator[str]:
    """`shared` remembers which shared chunks can be read, by log and start, so that forks do not each read them."""
    position = 0
    statement = queries.parts(session_id)
    for log, _, part_stop in connection.execute(statement.sql, statement.values).fetchall():
        chunks = connection.execute("SELECT start, stop, size, data FROM chunks WHERE log = ? ORDER BY start", (log,))
        for start, stop, size, data in chunks:
            if log != own_log and start >= part_stop:
                break
            if start != position:
                yield f"its log goes on at position {start}, where {position} is due"
            if (readable := shared.get((log, start))) is None:
                readable = _holds(connection, log, start, stop, size, data)
            if log != own_log:
                shared[log, start] = readable
            if not readable:
                yield f"the events from position {start} up to {stop} cannot be read"
            position = stop if log == own_log else min(stop, part_stop)
    if position != length:
        yield f"its log ends at position {position}, but its length is {length}"


def _holds(connection: sqlite3.Connection, log: int, start: int, stop: int, size: int, data: bytes) -> bool:
    try:
        json = stored_form.decompress(data, size)
        if blocks.is_outline(json):
            outline = blocks.parse(json)
            json = blocks.join(outline, _sound_blocks(connection, log, blocks.names_in(outline)))
        stored_form.decode_events("", start, json, start, stop)
        return len(stored_form.decode(json, list[msgspec.Raw])) == stop - start
    except StoreError:
        return False


def _sound_blocks(connection: sqlite3.Connection, log: int, names: list[str]) -> dict[str, bytes]:
    """A block without its use is left out too, as a deletion could take it away."""
    sql = "SELECT size, data FROM block_uses JOIN blocks USING (family, name) WHERE log = ? AND name = ?"
    rows = [row for name in set(names) for row in connection.execute(sql, (log, name))]
    found = [stored_form.decompress(data, size) for size, data in rows]
    return {blocks.name_of(block): block for block in found if isinstance(block, bytes)}


def _in_inbox(connection: sqlite3.Connection, log: int, posted: int) -> Iterator[str]:
    letters = connection.execute("SELECT number, letter FROM letters WHERE log = ?", (log,)).fetchall()
    if len(letters) != posted:
        yield f"its inbox holds {len(letters)} of {posted} letters"
    for number, json in letters:
        try:
            stored_form.decode(json, Letter)
        except StoreError:
            yield f"letter {number} cannot be read"


def _in_recordings(connection: sqlite3.Connection) -> Iterator[str]:
    for key, size, data in connection.execute("SELECT key, size, data FROM recordings"):
        try:
            stored_form.decode(stored_form.decompress(data, size), StoredRecording)
        except StoreError:
            yield f"Recording {key!r} cannot be read."


def _in_snapshots(connection: sqlite3.Connection) -> Iterator[str]:
    for session_id, kind, position, size, data in connection.execute(
        "SELECT session_id, kind, position, size, data FROM snapshots"
    ):
        try:
            unpacked = stored_form.decompress(data, size)
            if kind in (CURSOR.kind, STATE.kind):  # other kinds need not be JSON
                stored_form.decode(unpacked, dict)
        except StoreError:
            yield f"Session {session_id!r}: the snapshot at position {position} cannot be read."
