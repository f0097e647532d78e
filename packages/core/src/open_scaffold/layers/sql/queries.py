"""The statements that find sessions and events."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import shares
from open_scaffold.layers.sql.driver import Database, Statement
from open_scaffold.services.store import SessionQuery

SUMMARY = "id, workflow, status, length, info"
"""A summary, after the columns that it must agree with."""

_BLOCKS_PER_STATEMENT = 16


def session(session_id: str, columns: str) -> Statement:
    return Statement(f"SELECT {columns} FROM sessions WHERE id = ?", (session_id,))


def has_letters(session_id: str) -> Statement:
    return session(session_id, "posted > taken")


def parts(session_id: str) -> Statement:
    """The log, start and stop of each stretch of a session's events, in order. The last is its own."""
    return Statement(f"{shares.PARTS} ORDER BY 2", (session_id, 0, session_id))


def chunks(session_id: str, start: int, stop: int, max_bytes: int) -> Statement:
    """The size, data, start, stop and log of the chunks that hold those events, in any order.

    A chunk's stop is where the session stops using it. Every `data` is NULL if the sizes add up to over `max_bytes`.
    A part without chunks gives a row whose size is NULL.
    """
    # A left join makes every planner begin with the parts.
    found = (
        "FROM part LEFT JOIN chunks ON chunks.log = part.source AND chunks.start < part.stop AND chunks.start >="
        " COALESCE((SELECT MAX(start) FROM chunks earlier WHERE log = part.source AND start <= ?), 0)"
    )
    return Statement(
        f"WITH whole AS ({shares.PARTS}), part AS (SELECT source, CASE WHEN stop < ? THEN stop ELSE ? END AS stop"
        " FROM whole WHERE start < ? AND stop > ?)"
        f" SELECT size, CASE WHEN (SELECT SUM(size) {found}) <= CAST(? AS BIGINT) THEN data END,"
        " chunks.start, CASE WHEN chunks.stop < part.stop THEN chunks.stop ELSE part.stop END,"
        f" part.source {found}",
        (session_id, start, session_id, stop, stop, stop, start, start, max_bytes, start),
    )


def blocks(log: int, names: Sequence[str]) -> Iterator[Statement]:
    """The size, data and name of those blocks of a log. The SQL is always the same, so that it is prepared once."""
    sql = (
        "SELECT size, data, name FROM blocks WHERE family = (SELECT family FROM block_uses WHERE log = ? LIMIT 1)"
        f" AND name IN ({', '.join('?' * _BLOCKS_PER_STATEMENT)})"
    )
    for start in range(0, len(names), _BLOCKS_PER_STATEMENT):
        some = names[start : start + _BLOCKS_PER_STATEMENT]
        yield Statement(sql, (log, *some, *[None] * (_BLOCKS_PER_STATEMENT - len(some))))


def letter_count(session_id: str, key: str) -> Statement:
    sql = "SELECT COUNT(*) FROM letters JOIN sessions USING (log) WHERE id = ? AND key = ?"
    return Statement(sql, (session_id, key))


def untaken_letters(session_id: str) -> Statement:
    sql = "SELECT letter FROM letters JOIN sessions USING (log) WHERE id = ? AND number > taken ORDER BY number"
    return Statement(sql, (session_id,))


def page(database: Database, query: SessionQuery, before: tuple[int, int] | None, limit: int) -> list[Statement]:
    """Rows of (created_at, log, leased, *SUMMARY). Each status has a statement, which one index gives in order."""
    source, ordered = "sessions", "sessions"
    filters: list[tuple[str, tuple[object, ...]]] = []
    if labels := sorted(stored_form.labels(query.metadata)):
        source, ordered = "labels CROSS JOIN sessions", "labels"
        filters.append(("labels.label = ? AND sessions.log = labels.log", (labels[0],)))
    if others := labels[1:]:
        # One condition for them all, as SQLite limits how many a query may have.
        matches = f"FROM labels other WHERE other.log = sessions.log AND label IN ({', '.join('?' * len(others))})"
        filters.append((f"(SELECT COUNT(*) {matches}) = ?", (*others, len(others))))
    if query.workflow is not None:
        # `|| ''` steers the planner to the index by status, which holds the workflow too.
        filters.append(("workflow || '' = ?" if query.statuses else "workflow = ?", (query.workflow,)))
    if query.parent is not None:
        filters.append(("parent = ?", (query.parent,)))
    if query.id_prefix:
        filters.append(("id >= ? AND id < ?", (query.id_prefix, query.id_prefix + "\U0010ffff")))
    if before is not None:
        filters.append((f"({ordered}.created_at, {ordered}.log) < (?, ?)", before))

    def select(condition: str, *values: object) -> Statement:
        return Statement(
            f"SELECT {ordered}.created_at, {ordered}.log, {database.leased}, {SUMMARY} FROM {source}"
            f" WHERE {' AND '.join([condition, *(sql for sql, _ in filters)])}"
            f" ORDER BY {ordered}.created_at DESC, {ordered}.log DESC LIMIT ?",
            (*values, *(value for _, given in filters for value in given), limit),
        )

    running = {"running": database.leased, "interrupted": f"NOT {database.leased}"}
    return [
        select(f"status = 'running' AND {running[status]}") if status in running else select("status = ?", status)
        for status in set(query.statuses)
    ] or [select("TRUE")]


def holds_a_place(database: Database) -> str:
    # `|| ''` keeps the planner on the index by owner, which holds only what is leased.
    return f"owner > '' AND parent || '' IS NULL AND {database.leased}"
