"""Finding the sessions that a worker should take next.

Only a worker knows which metadata keys it limits, so no index can be by tenant from the start. Instead a queued session
has a `lane`, at first the common one. When a full tenant's sessions block the head of a lane, they are moved to a lane
named by that tenant's label, which is not read while it is full. Lanes save time, and change no order.

Each index is by `version` too, so that a worker never reads the sessions that are too new for its code. A look first
asks which versions each index holds, and then reads the heads of those that it can run. The first release does not set
that column, so it may be too low. It is raised when that puts a session before a worker that cannot run it.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from open_scaffold.domain.session import SessionInfo
from open_scaffold.layers.sql.driver import Batch, Database, Rows, Statement
from open_scaffold.layers.sql.queries import SUMMARY
from open_scaffold.layers.sql.schema import HAS_LETTERS, QUEUED, RUNNING, TIMED
from open_scaffold.services.queue import can_run

_COMMON_LANE = ""
_MOVED_AT_ONCE = 2_000
_BY_PRIORITY = "priority DESC, "
_REASONS = {"queued": QUEUED, "timed": TIMED, "lettered": HAS_LETTERS, "running": RUNNING}
_IN_GROUP = "workflow = ? AND version = ?"
_IN_LANE = f"{_IN_GROUP} AND {QUEUED} AND lane = ?"


class Group(NamedTuple):
    """The sessions of one version of a workflow that may be ready for one reason."""

    workflow: str
    version: int
    reason: str


class Due(NamedTuple):
    summaries: list[Sequence[Any]]
    timer: int | None
    """When the next one is due."""
    newer: dict[str, int]


def stored_version(info: SessionInfo) -> int:
    return min(info.version or 0, 2**63 - 1)


async def due_sessions(
    database: Database, workflows: Collection[str], now: int, limit: int, full: Sequence[str]
) -> Due:
    """In order, those that bear none of the labels `full`."""
    groups, newer = await _groups(database, workflows)
    while True:
        asked = [statements(database, group, now, limit, full) for group in groups]
        found = iter(await database.read(*itertools.chain(*asked)) if asked else ())
        timers: Rows = []
        due: Rows = []
        heads: dict[tuple[Group, str], Rows] = {}
        open_lanes: list[tuple[Group, str]] = []
        for group, own in zip(groups, asked, strict=True):
            answers = itertools.islice(found, len(own))
            if group.reason == "queued":
                open_lanes += [(group, lane) for (lane,) in next(answers) if lane not in full]
                heads[group, _COMMON_LANE] = next(answers)
            elif group.reason == "timed":
                timers += next(answers)
            due += itertools.chain(*answers)
        if open_lanes:
            more = await database.read(*(_head(database, *lane, limit, full) for lane in open_lanes))
            heads.update(zip(open_lanes, more, strict=True))
        moves = [move for lane, head in heads.items() for move in _unblocking(database, *lane, head, limit)]
        if not moves:
            break
        await database.write(Batch(moves, in_turn=True))
    rows = sorted(row[1:] for row in itertools.chain(due, *heads.values()) if row[0] is None)
    summaries: dict[int, Sequence[Any]] = {log: summary for _, _, log, *summary in rows}
    return Due([*summaries.values()][:limit], min(timers)[0] if timers else None, newer)


async def raise_versions(database: Database, workflows: Collection[str], found: Sequence[SessionInfo]) -> None:
    sql = "UPDATE sessions SET version = ? WHERE id = ? AND length = ?"
    if too_new := [info for info in found if not can_run(workflows, info.workflow, info.version)]:
        raises = [Statement(sql, (stored_version(info), info.id, info.length)) for info in too_new]
        await database.write(Batch(raises, in_turn=True))


async def _groups(database: Database, workflows: Collection[str]) -> tuple[list[Group], dict[str, int]]:
    """Those that can be run, and for each workflow the highest version of the others."""
    found = await database.read(*map(versions, workflows)) if workflows else []
    groups = sorted(Group(workflow, *row) for workflow, rows in zip(workflows, found, strict=True) for row in rows)
    newer = {group.workflow: group.version for group in groups if not can_run(workflows, *group[:2])}
    return [group for group in groups if can_run(workflows, *group[:2])], newer


def versions(workflow: str) -> Statement:
    """Rows of (version, reason)."""
    walks = (_distinct(reason, "version", f"workflow = ? AND {where}", "-1") for reason, where in _REASONS.items())
    rows = (f"SELECT name, '{reason}' FROM {reason} WHERE name IS NOT NULL" for reason in _REASONS)
    return Statement(f"WITH RECURSIVE {', '.join(walks)} {' UNION ALL '.join(rows)}", (workflow,) * 2 * len(_REASONS))


def _distinct(table: str, column: str, condition: str, above: str) -> str:
    """A table of that column's values, found with one step in an index for each. `condition` is in it twice."""
    after = f"(SELECT {column} FROM sessions WHERE {condition} AND {column} > {{}} ORDER BY {column} LIMIT 1)"
    return (
        f"{table} (name) AS (SELECT {after.format(above)}"
        f" UNION ALL SELECT {after.format('name')} FROM {table} WHERE name IS NOT NULL)"
    )


def statements(database: Database, group: Group, now: int, limit: int, full: Sequence[str]) -> list[Statement]:
    """Those that give the group's heads. Before them, queued sessions have their other lanes, and timers the next."""
    among, key = f"{_IN_GROUP} AND {_REASONS[group.reason]}", group[:2]

    def select(order: str, since: str, condition: str = "", *values: object) -> Statement:
        return Statement(
            f"SELECT NULL, -priority, {since}, log, {SUMMARY} FROM sessions WHERE {among}{condition}"
            f" AND NOT {database.leased} AND {_blocker(full)} IS NULL ORDER BY {order}{since}, log LIMIT ?",
            (*key, *values, *full, limit),
        )

    if group.reason == "queued":
        walk = _distinct("lanes", "lane", among, repr(_COMMON_LANE))
        lanes = Statement(f"WITH RECURSIVE {walk} SELECT name FROM lanes WHERE name IS NOT NULL", key * 2)
        return [lanes, _head(database, group, _COMMON_LANE, limit, full)]
    if group.reason == "timed":
        later = f"{among} AND wake_at > ? AND NOT {database.leased}"
        return [
            Statement(f"SELECT wake_at FROM sessions WHERE {later} ORDER BY wake_at LIMIT 1", (*key, now)),
            select("", "wake_at", " AND wake_at <= ? AND priority = 0", now),
            select(_BY_PRIORITY, "wake_at", " AND wake_at <= ? AND priority <> 0", now),
        ]
    return [select(_BY_PRIORITY if group.reason == "running" else "", "updated_at")]


def _head(database: Database, group: Group, lane: str, limit: int, full: Sequence[str]) -> Statement:
    """Rows of (a full label that it bears, -priority, ready since, log, *SUMMARY). Half of them may be blocked."""
    return Statement(
        f"SELECT {_blocker(full)}, -priority, updated_at, log, {SUMMARY} FROM sessions"
        f" WHERE {_IN_LANE} AND NOT {database.leased} ORDER BY {_BY_PRIORITY}updated_at, log LIMIT ?",
        (*full, *group[:2], lane, 2 * limit if full else limit),
    )


def _blocker(labels: Sequence[str]) -> str:
    among = ", ".join("?" * len(labels))
    return (
        f"(SELECT MIN(label) FROM labels WHERE labels.log = sessions.log AND label || '' IN ({among}))"
        if labels
        else "NULL"
    )


def _unblocking(database: Database, group: Group, lane: str, head: Rows, limit: int) -> list[Statement]:
    """Nothing if the head has enough that can run, or is the whole lane."""
    blockers = Counter(row[0] for row in head if row[0] is not None)
    if len(head) < 2 * limit or blockers.total() <= limit:
        return []
    [(label, _)] = blockers.most_common(1)
    order = f"ORDER BY {_BY_PRIORITY}updated_at, log"
    first = f"SELECT log FROM sessions WHERE {_IN_LANE} AND NOT {database.leased} {order} LIMIT ?"
    sql = f"UPDATE sessions SET lane = ? WHERE log IN ({first}) AND {_blocker([label])} IS NOT NULL"
    return [Statement(sql, (label, *group[:2], lane, _MOVED_AT_ONCE + 2 * limit, label))]
