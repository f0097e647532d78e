"""The queue's tables. They index the sessions, so that a claim or a listing reads no log."""

from __future__ import annotations

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from open_scaffold import FormatError, StoreError

_VERSION = 1
_LOCK_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE tasks (
    age        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    title      TEXT NOT NULL,
    queue      TEXT NOT NULL,
    priority   TEXT NOT NULL,
    role       TEXT NOT NULL,
    attempts   INTEGER NOT NULL DEFAULT 0,
    parent     TEXT COLLATE NOCASE,
    escalated  INTEGER NOT NULL DEFAULT 0,
    agent      TEXT,
    note       TEXT,
    problem    TEXT,
    life       INTEGER NOT NULL DEFAULT 1,
    runner     TEXT,                        -- the process that holds the claim
    claim      TEXT,
    claimed_at REAL,
    source     TEXT,                        -- the file that it was read from
    file       TEXT,                        -- that file's name, in a queue of folders
    followed   INTEGER NOT NULL DEFAULT 0,  -- the folders are its truth
    metrics    BLOB,
    task       BLOB NOT NULL,
    CONSTRAINT nothing_is_provisional_without_metrics CHECK (queue != 'provisional' OR metrics IS NOT NULL)
);
CREATE INDEX by_turn ON tasks (queue, role, followed, priority, age);
CREATE INDEX by_runner ON tasks (runner) WHERE runner IS NOT NULL;
CREATE INDEX by_parent ON tasks (parent) WHERE parent IS NOT NULL;
CREATE TABLE blockers (
    task    TEXT NOT NULL COLLATE NOCASE,
    blocker TEXT NOT NULL COLLATE NOCASE,
    PRIMARY KEY (task, blocker)
) WITHOUT ROWID;
CREATE INDEX by_blocker ON blockers (blocker);
-- What a session has yet to be told. A row is written with the change, and deleted once the session knows.
CREATE TABLE endings (
    task  TEXT NOT NULL COLLATE NOCASE,
    life  INTEGER NOT NULL,
    queue TEXT NOT NULL,
    PRIMARY KEY (task, life)
) WITHOUT ROWID;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {_VERSION};
COMMIT;
"""


class Database:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._connection = connection

    def __call__(self, sql: str, *values: object) -> list[Any]:
        with _explained(self._path):
            return self._connection.execute(sql, values).fetchall()

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self(sql, *values)]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One inside another is part of it. Never await in one: all of a process's tasks share the connection."""
        if self._connection.in_transaction:
            yield
            return
        self("BEGIN IMMEDIATE")
        try:
            yield
            self("COMMIT")
        finally:
            self._connection.rollback()


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    with _explained(path):
        connection = sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)
    with closing(connection):
        # SQLite does not wait for its lock when several processes first turn a file to WAL.
        with _explained(path), open(f"{path}.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise FormatError(f"{path} comes from a newer release. Upgrade open-scaffold.")
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if version == 0:
                connection.executescript(_SCHEMA)
        yield Database(path, connection)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"The board's database, {path}, failed: {error}.") from error
