"""The statements on `shares`, whose rows say which logs hold the first events of a fork.

A log's rows follow one another without a gap, and end where its own events begin. If the first does not start at 0,
the log *continues through* that row's source, whose own rows end just there. A fork copies its source's rows while
they are few, and otherwise continues through it. So a log has few rows, and a long chain of forks takes few hops.
The rows of a deleted session stay for as long as another log continues through it.
"""

from __future__ import annotations

from open_scaffold.layers.sql.driver import Statement

MOST_ROWS = 16

_LOG = "(SELECT log FROM sessions WHERE id = ?)"


def _next_log(log: str, position: str) -> str:
    """The log that `log` continues through, if its own rows do not reach back to `position`; otherwise NULL."""
    return (
        f"(SELECT CASE WHEN start > {position} THEN source END FROM shares hop"
        f" WHERE hop.log = {log} ORDER BY start LIMIT 1)"
    )


def chain(log: str, position: str) -> str:
    """A query for the logs whose rows cover what `log` shares from `position` on. Both are given as SQL."""
    return (
        f"WITH RECURSIVE chain (log) AS (SELECT {log} UNION SELECT {_next_log('chain.log', position)}"
        " FROM chain WHERE log IS NOT NULL) SELECT log FROM chain"
    )


PARTS = (
    f"SELECT source, start, stop FROM shares WHERE log IN ({chain(_LOG, '?')})"
    " UNION ALL SELECT log, shared, length FROM sessions WHERE id = ?"
)
"""The stretches of a session's events, at least from a position on. It takes the id, the position and the id again."""


def share(fork: str, source: str, stop: int) -> list[Statement]:
    """Give a new session the first `stop` events of another."""
    continues_through_source = (
        "EXISTS (SELECT 1 FROM sessions WHERE id = ? AND shared < ?"
        f" AND (SELECT COUNT(*) FROM shares own WHERE own.log = sessions.log) >= {MOST_ROWS})"
    )
    return [
        Statement(
            "UPDATE sessions SET epoch = epoch WHERE id = ? AND id <> ? AND length >= ?",
            (source, fork, stop),
            guard=True,
        ),
        # Only the last log of this chain has rows that start before `stop`.
        Statement(
            f"INSERT INTO shares (log, source, start, stop) SELECT {_LOG}, source, start,"
            f" CASE WHEN stop < ? THEN stop ELSE ? END FROM shares WHERE log IN ({chain(_LOG, '?')}) AND start < ?"
            f" AND NOT {continues_through_source}",
            (fork, stop, stop, source, stop - 1, stop, source, stop),
        ),
        Statement(
            f"INSERT INTO shares (log, source, start, stop) SELECT {_LOG}, log, shared, ?"
            " FROM sessions WHERE id = ? AND shared < ?",
            (fork, stop, source, stop),
        ),
    ]


def _is_deleted(log: str) -> str:
    return f"NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.log = {log})"


def _is_continued(log: str, except_by: str) -> str:
    return (
        f"EXISTS (SELECT 1 FROM shares other WHERE other.source = {log} AND other.log <> {except_by}"
        f" AND {_next_log('other.log', '0')} = {log})"
    )


UNNEEDED = (
    "WITH RECURSIVE unneeded (log) AS (SELECT log FROM sessions WHERE id = ?"
    f" AND NOT {_is_continued('sessions.log', '0')}"
    " UNION SELECT (SELECT source FROM shares link WHERE link.log = unneeded.log"
    " AND start = (SELECT MIN(start) FROM shares own WHERE own.log = unneeded.log) AND start > 0"
    f" AND {_is_deleted('link.source')} AND NOT {_is_continued('link.source', 'link.log')})"
    " FROM unneeded WHERE log IS NOT NULL) SELECT log FROM unneeded WHERE log IS NOT NULL"
)
"""The logs whose rows go when a session is deleted: its own, and those of deleted sessions that only it continues
through. There are none while another log continues through it. It takes the id."""

RELEASED = (
    "SELECT log FROM sessions WHERE id = ?"
    f" UNION ALL SELECT source FROM shares WHERE log IN ({UNNEEDED}) AND {_is_deleted('shares.source')}"
)
"""The logs that may lose chunks when a session is deleted. It takes the id twice."""
