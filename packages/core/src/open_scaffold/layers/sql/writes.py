"""The statements that change sessions."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence

from open_scaffold.domain.session import Letter, SessionInfo
from open_scaffold.layers import store_rules as rules
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import chunk_rows, queries, queue, shares
from open_scaffold.layers.sql.driver import Batch, Database, Statement
from open_scaffold.layers.sql.schema import UNFINISHED
from open_scaffold.layers.stored_form import microseconds
from open_scaffold.services.store import Lease, NewSession

_LOG = "(SELECT log FROM sessions WHERE id = ?)"
# `|| ''` keeps the planner off the index of all that the owner holds.
_HELD = "id = ? AND owner || '' = ?"
_NUMBER = "CAST(? AS BIGINT)"
_RUN_ON = (
    "UPDATE sessions SET length = column1, updated_at = column2, info = column3 FROM (VALUES"
    f"\n({_NUMBER}, {_NUMBER}, ?, ?, ?, {_NUMBER}, {_NUMBER})\n"
    ") AS given WHERE id = column4 AND owner || '' = column5 AND epoch = column6 AND length = column7"
    " AND status || '' = 'running' AND posted = taken"
)


async def create(new: NewSession, owner: str | None, blocks: set[str] | None = None) -> list[Statement]:
    """`blocks` gains the names of the blocks that it stores."""
    info, shared = new.info, rules.shared_length(new)
    # Epochs start from the time, so a lease on a deleted session never fits a later one with the same id.
    epoch = time.time_ns() // 1000
    identity = (info.id, info.workflow, info.parent, microseconds(info.created_at), info.priority)
    statements = [
        Statement(
            "INSERT INTO sessions (id, workflow, parent, created_at, priority, shared, owner, epoch, claimed_epoch,"
            " status, length, updated_at, wake_at, version, info, family)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,"
            " (SELECT COALESCE(family, log) FROM sessions WHERE id = ?))"
            " ON CONFLICT (id) DO NOTHING RETURNING epoch",
            (*identity, shared, owner, epoch, epoch, *_summary(info), info.parent),
            guard=True,
        ),
        Statement("DELETE FROM snapshots WHERE session_id = ?", (info.id,)),
    ]
    if new.shares is not None:
        statements += shares.share(info.id, new.shares, shared)
    for label in stored_form.labels(info.metadata):
        sql = "INSERT INTO labels (log, label, created_at) SELECT log, ?, created_at FROM sessions WHERE id = ?"
        statements.append(Statement(sql, (label, info.id)))
    chunks = stored_form.encode_events(new.events)
    return statements + await chunk_rows.add(info.id, chunks, shared, set() if blocks is None else blocks)


async def begin(database: Database, new: NewSession, blocks: set[str]) -> Batch:
    return Batch(await create(new, database.owner, blocks), [new.info.id], _epoch(database, new.info.id))


def acquire(database: Database, session_id: str, limits: Mapping[str, int]) -> Batch:
    """`limits` has, for each label, how many sessions that bear it may be leased."""
    has_place = (
        f" AND (SELECT COUNT(*) FROM sessions WHERE {queries.holds_a_place(database)}"
        " AND (SELECT COUNT(*) FROM labels WHERE labels.log = sessions.log AND label || '' = ?) > 0) < ?"
    )
    sql = (
        "UPDATE sessions SET owner = ?, epoch = epoch + 1, claimed_epoch = epoch + 1"
        f" WHERE id = ? AND NOT {database.leased}{has_place * len(limits)} RETURNING epoch"
    )
    take = Statement(sql, (database.owner, session_id, *itertools.chain(*limits.items())), guard=True)
    return Batch([take], [session_id], _epoch(database, session_id), in_turn=bool(limits))


def _epoch(database: Database, session_id: str) -> Statement:
    return Statement(f"SELECT epoch FROM sessions WHERE {_HELD}", (session_id, database.owner))


def disown(database: Database, session_id: str) -> Batch:
    """Give up a lease whose epoch was never learnt."""
    sql = f"UPDATE sessions SET owner = NULL WHERE {_HELD}"
    return Batch([Statement(sql, (session_id, database.owner), guard=True)], [session_id])


def release(database: Database, lease: Lease) -> Batch:
    sql = f"UPDATE sessions SET owner = NULL WHERE {_HELD} AND epoch = ? RETURNING posted > taken"
    free = Statement(sql, (lease.session_id, database.owner, lease.epoch), guard=True)
    return Batch([free], [lease.session_id], queries.has_letters(lease.session_id))


def append(
    database: Database, lease: Lease, start: int, added: Sequence[Statement], info: SessionInfo, last_taken: str | None
) -> Batch:
    """Continue a log of length `start` with the chunks that the statements in `added` store."""
    advance = Statement(
        "UPDATE sessions SET status = ?, length = ?, updated_at = ?, wake_at = ?, version = ?, info = ?,"
        " taken = COALESCE((SELECT number FROM letters WHERE letters.log = sessions.log AND key = ?), taken)"
        f" WHERE {_HELD} AND epoch = ? AND length = ? RETURNING posted > taken",
        (*_summary(info), last_taken, lease.session_id, database.owner, lease.epoch, start),
        guard=True,
    )
    return Batch([advance, *added], [lease.session_id], queries.has_letters(lease.session_id))


def append_while_running(
    database: Database, lease: Lease, start: int, added: Sequence[Statement], info: SessionInfo
) -> Batch:
    """The commonest `append`: the session was running and still is. It is refused if a letter waits.

    It leaves the indexes by status alone, and merges with those of other sessions.
    """
    summary = (info.length, microseconds(info.updated_at), stored_form.encode_info(info))
    advance = Statement(
        _RUN_ON, (*summary, lease.session_id, database.owner, lease.epoch, start), guard=True, merges=True
    )
    return Batch([advance, *added], [lease.session_id])


def post(session_id: str, letter: Letter) -> Batch:
    count = Statement(
        f"UPDATE sessions SET posted = posted + 1 WHERE id = ? AND {UNFINISHED}", (session_id,), guard=True
    )
    add = Statement(
        "INSERT INTO letters (log, number, key, letter) SELECT log, posted, ?, ? FROM sessions WHERE id = ?"
        " ON CONFLICT (log, key) DO NOTHING",
        (letter.key, stored_form.encode(letter).decode(), session_id),
        guard=True,
    )
    return Batch([count, add], [session_id])


def delete(database: Database, session_ids: Sequence[str]) -> Batch:
    statements = [statement for session_id in session_ids for statement in _delete(database, session_id)]
    return Batch(statements, session_ids, in_turn=True)


def _delete(database: Database, session_id: str) -> list[Statement]:
    once = (session_id,)
    return [
        Statement(f"UPDATE sessions SET owner = NULL WHERE id = ? AND NOT {database.leased}", once, guard=True),
        *chunk_rows.release(session_id),
        *(Statement(f"DELETE FROM {table} WHERE log = {_LOG}", once) for table in ("labels", "letters")),
        Statement("DELETE FROM snapshots WHERE session_id = ?", once),
        Statement("DELETE FROM sessions WHERE id = ?", once),
    ]


def _summary(info: SessionInfo) -> tuple[object, ...]:
    return (
        "running" if info.status == "interrupted" else info.status,
        info.length,
        microseconds(info.updated_at),
        microseconds(info.wake_at) if info.wake_at else None,
        queue.stored_version(info),
        stored_form.encode_info(info),
    )
