"""The tables of format 1, which never change: `upgrades.py` adds to them. `docs/reference/storage.md` explains them."""

from typing import NamedTuple

# These conditions are spelt once, because a partial index serves only a query that repeats its condition.
QUEUED = "status = 'queued' AND parent IS NULL"
TIMED = "status = 'waiting' AND wake_at IS NOT NULL AND parent IS NULL"
RUNNING = "status = 'running' AND parent IS NULL"
UNFINISHED = "status <> 'completed' AND status <> 'aborted'"
HAS_LETTERS = f"posted > taken AND {UNFINISHED} AND parent IS NULL"


class ColumnTypes(NamedTuple):
    """A dialect's types for a key that is never used twice, for bytes, and for text sorted by its bytes."""

    serial: str
    blob: str
    text: str


def tables(types: ColumnTypes) -> list[str]:
    serial, blob, text = types
    return [
        f"""CREATE TABLE sessions (
            log {serial},
            id {text} NOT NULL UNIQUE,
            workflow {text} NOT NULL,
            parent {text},
            created_at BIGINT NOT NULL,
            shared BIGINT NOT NULL,
            status {text} NOT NULL,
            length BIGINT NOT NULL,
            updated_at BIGINT NOT NULL,
            wake_at BIGINT,
            owner {text},
            epoch BIGINT NOT NULL,
            posted BIGINT NOT NULL DEFAULT 0,
            taken BIGINT NOT NULL DEFAULT 0,
            info {text} NOT NULL
        )""",
        "CREATE INDEX sessions_by_age ON sessions (created_at, log)",
        "CREATE INDEX sessions_by_status ON sessions (status, created_at, log, workflow)",
        "CREATE INDEX sessions_by_workflow ON sessions (workflow, created_at, log)",
        "CREATE INDEX sessions_by_parent ON sessions (parent, created_at, log) WHERE parent IS NOT NULL",
        "CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL",
        f"CREATE INDEX sessions_queued ON sessions (workflow, status, updated_at, log) WHERE {QUEUED}",
        f"CREATE INDEX sessions_timed ON sessions (workflow, status, wake_at, log) WHERE {TIMED}",
        f"CREATE INDEX sessions_with_letters ON sessions (workflow, updated_at, log) WHERE {HAS_LETTERS}",
        f"""CREATE TABLE chunks (
            log BIGINT NOT NULL,
            start BIGINT NOT NULL,
            stop BIGINT NOT NULL,
            size BIGINT NOT NULL,
            data {blob} NOT NULL,
            PRIMARY KEY (log, start)
        )""",
        """CREATE TABLE shares (
            log BIGINT NOT NULL,
            source BIGINT NOT NULL,
            start BIGINT NOT NULL,
            stop BIGINT NOT NULL,
            PRIMARY KEY (log, start)
        )""",
        "CREATE INDEX shares_by_source ON shares (source, stop)",
        f"""CREATE TABLE labels (
            log BIGINT NOT NULL,
            label {text} NOT NULL,
            created_at BIGINT NOT NULL,
            PRIMARY KEY (log, label)
        )""",
        "CREATE INDEX labels_by_age ON labels (label, created_at, log)",
        f"""CREATE TABLE letters (
            log BIGINT NOT NULL,
            number BIGINT NOT NULL,
            key {text} NOT NULL,
            letter {text} NOT NULL,
            PRIMARY KEY (log, number),
            UNIQUE (log, key)
        )""",
        f"""CREATE TABLE snapshots (
            session_id {text} NOT NULL,
            kind {text} NOT NULL,
            position BIGINT NOT NULL,
            size BIGINT NOT NULL,
            data {blob} NOT NULL,
            PRIMARY KEY (session_id, kind, position)
        )""",
        f"""CREATE TABLE recordings (
            number {serial},
            key {text} NOT NULL,
            take {text} NOT NULL,
            place {text} NOT NULL,
            agent {text} NOT NULL,
            size BIGINT NOT NULL,
            data {blob} NOT NULL
        )""",
        "CREATE UNIQUE INDEX recordings_by_key ON recordings (key, take, place)",
    ]
