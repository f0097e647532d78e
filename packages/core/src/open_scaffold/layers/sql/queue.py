"""Finding the sessions that a worker should take next.

Only a worker knows which metadata keys it limits, so no index can be by tenant from the start. Instead a queued session
has a `lane`, at first the common one. When a full tenant's sessions block the head of a lane, they are moved to a lane
named by that tenant's label, which is not read while it is full. Lanes save time, and change no order.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from open_scaffold.layers.sql.driver import Batch, Database, Rows, Statement
from open_scaffold.layers.sql.queries import SUMMARY
from open_scaffold.layers.sql.schema import HAS_LETTERS, QUEUED, TIMED

_COMMON_LANE = ""
_MOVED_AT_ONCE = 2_000
_IN_LANE = f"workflow = ? AND {QUEUED} AND lane = ?"
_BY_PRIORITY = "priority DESC, "


async def due_sessions(
    database: Database, workflows: Collection[str], now: int, limit: int, full: Sequence[str]
) -> tuple[list[Sequence[Any]], int | None]:
    """The summaries, in order, of those that bear none of the labels `full`; and when the next timer is due."""
    while True:
        asked = [statements(database, workflow, now, limit, full) for workflow in workflows]
        found = iter(await database.read(*itertools.chain(*asked)))
        timers: Rows = []
        due: Rows = []
        heads: dict[tuple[str, str], Rows] = {}
        open_lanes: list[tuple[str, str]] = []
        for workflow, own in zip(workflows, asked, strict=True):
            timer, lanes, heads[workflow, _COMMON_LANE], *others = itertools.islice(found, len(own))
            timers += timer
            due += itertools.chain(*others)
            open_lanes += [(workflow, lane) for (lane,) in lanes if lane not in full]
        if open_lanes:
            more = await database.read(*(_head(database, *lane, limit, full) for lane in open_lanes))
            heads.update(zip(open_lanes, more, strict=True))
        moves = [move for lane, head in heads.items() for move in _unblocking(database, *lane, head, limit)]
        if not moves:
            break
        await database.write(Batch(moves, in_turn=True))
    rows = sorted(row[1:] for row in itertools.chain(due, *heads.values()) if row[0] is None)
    summaries: dict[int, Sequence[Any]] = {log: summary for _, _, log, *summary in rows}
    return [*summaries.values()][:limit], min(timers)[0] if timers else None


def statements(database: Database, workflow: str, now: int, limit: int, full: Sequence[str]) -> list[Statement]:
    """The next timer, the other lanes, the head of the common lane, and then one for each other reason to run."""

    def select(order: str, since: str, condition: str, *values: object) -> Statement:
        return Statement(
            f"SELECT NULL, -priority, {since}, log, {SUMMARY} FROM sessions WHERE {condition}"
            f" AND NOT {database.leased} AND {_blocker(full)} IS NULL ORDER BY {order}{since}, log LIMIT ?",
            (*values, *full, limit),
        )

    timed = f"workflow = ? AND {TIMED} AND wake_at"
    after = f"(SELECT lane FROM sessions WHERE workflow = ? AND {QUEUED} AND lane > {{}} ORDER BY lane LIMIT 1)"
    lanes = (
        f"WITH RECURSIVE lanes (name) AS (SELECT {after.format(repr(_COMMON_LANE))}"
        f" UNION ALL SELECT {after.format('name')} FROM lanes WHERE name IS NOT NULL)"
        " SELECT name FROM lanes WHERE name IS NOT NULL"
    )
    next_timer = f"SELECT wake_at FROM sessions WHERE {timed} > ? AND NOT {database.leased} ORDER BY wake_at LIMIT 1"
    return [
        Statement(next_timer, (workflow, now)),
        Statement(lanes, (workflow, workflow)),
        _head(database, workflow, _COMMON_LANE, limit, full),
        select("", "updated_at", f"workflow = ? AND {HAS_LETTERS}", workflow),
        select("", "wake_at", f"{timed} <= ? AND priority = 0", workflow, now),
        select(_BY_PRIORITY, "wake_at", f"{timed} <= ? AND priority <> 0", workflow, now),
        # `|| ''` keeps the planner off the index of all the workflow's sessions: far fewer are running.
        select(_BY_PRIORITY, "updated_at", "workflow || '' = ? AND status = 'running' AND parent IS NULL", workflow),
    ]


def _head(database: Database, workflow: str, lane: str, limit: int, full: Sequence[str]) -> Statement:
    """Rows of (a full label that it bears, -priority, ready since, log, *SUMMARY). Half of them may be blocked."""
    return Statement(
        f"SELECT {_blocker(full)}, -priority, updated_at, log, {SUMMARY} FROM sessions"
        f" WHERE {_IN_LANE} AND NOT {database.leased} ORDER BY {_BY_PRIORITY}updated_at, log LIMIT ?",
        (*full, workflow, lane, 2 * limit if full else limit),
    )


def _blocker(labels: Sequence[str]) -> str:
    among = ", ".join("?" * len(labels))
    return (
        f"(SELECT MIN(label) FROM labels WHERE labels.log = sessions.log AND label || '' IN ({among}))"
        if labels
        else "NULL"
    )


def _unblocking(database: Database, workflow: str, lane: str, head: Rows, limit: int) -> list[Statement]:
    """Nothing if the head has enough that can run, or is the whole lane."""
    blockers = Counter(row[0] for row in head if row[0] is not None)
    if len(head) < 2 * limit or blockers.total() <= limit:
        return []
    [(label, _)] = blockers.most_common(1)
    order = f"ORDER BY {_BY_PRIORITY}updated_at, log"
    first = f"SELECT log FROM sessions WHERE {_IN_LANE} AND NOT {database.leased} {order} LIMIT ?"
    sql = f"UPDATE sessions SET lane = ? WHERE log IN ({first}) AND {_blocker([label])} IS NOT NULL"
    return [Statement(sql, (label, workflow, lane, _MOVED_AT_ONCE + 2 * limit, label))]
