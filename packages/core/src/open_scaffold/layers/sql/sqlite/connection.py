"""The blocking half of the driver. A connection is used by one thread at a time."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.sqlite import files
from open_scaffold.layers.sql.sqlite.owners import Owners
from open_scaffold.layers.sql.threaded import Outcome

T = TypeVar("T")

LEASED = "CASE WHEN owner IS NULL THEN FALSE ELSE is_alive(owner) END"

CHANGES_KEPT = 10_000
_PRUNE_EVERY = 500


class Connection:
    def __init__(self, path: Path | None, owners: Owners, lock_timeout: float) -> None:
        self._path, self._owners, self.lock_timeout = path, owners, lock_timeout
        self._sqlite: sqlite3.Connection | None = None
        self._alive: dict[str, bool] = {}
        self._unpruned = _PRUNE_EVERY
        self.commits = 0
        self.waiting_for_lock = False

    def open(self, *, for_writing: bool) -> None:
        # SQLite's own wait for a lock cannot be cut short, and sleeps so long that a busy rival always wins.
        sqlite = self._sqlite = files.connect(self._path, timeout=0, create=for_writing)
        sqlite.create_function("is_alive", 1, self._is_alive)
        self._cursor = sqlite.cursor()
        if for_writing:
            self._when_unlocked(lambda: files.prepare(sqlite, self._path), time.monotonic())

    def close(self) -> None:
        if self._sqlite:
            self._sqlite.close()

    def read(self, statements: Sequence[Statement]) -> list[Rows] | ScaffoldError:
        try:
            return self._when_unlocked(lambda: self._read(statements), time.monotonic())
        except Exception as error:
            return files.explain(error, self._path)

    def write(self, batches: Sequence[Batch], asked_at: float) -> list[Outcome]:
        """Commit them together; if that fails, one by one, so that each gets its own outcome."""
        try:
            self._when_unlocked(lambda: self._cursor.execute("BEGIN IMMEDIATE"), asked_at)
        except Exception as error:
            return [files.explain(error, self._path) for _ in batches]
        try:
            return self._commit(batches)
        except Exception as error:
            self._roll_back()
            if len(batches) == 1:
                return [files.explain(error, self._path)]
        return [self.write([batch], asked_at)[0] for batch in batches]

    def _read(self, statements: Sequence[Statement]) -> list[Rows]:
        self._alive.clear()
        try:
            if len(statements) > 1:
                self._cursor.execute("BEGIN")
            return [self._cursor.execute(sql, values).fetchall() for sql, values, _ in statements]
        finally:
            self._roll_back()

    def _commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        self._alive.clear()
        outcomes: list[Outcome] = []
        changes: list[str] = []
        wrote = False
        for batch in batches:
            outcomes.append(rows := self._apply(batch.statements))
            if rows is not None and batch.statements:
                wrote = True
                changes += batch.changes
        if not wrote:
            self._roll_back()
            return outcomes
        if self._path is not None:
            self._note(changes)
        self._cursor.execute("COMMIT")
        self.commits += 1
        return outcomes

    def _apply(self, statements: Sequence[Statement]) -> Rows | None:
        cursor = self._cursor
        # A guard that comes first leaves nothing to take back.
        savepoint = any(statement.guard for statement in statements[1:])
        if savepoint:
            cursor.execute("SAVEPOINT batch")
        rows: Rows = []
        refused = False
        for sql, values, guard in statements:
            rows += cursor.execute(sql, values).fetchall()
            if refused := guard and not cursor.rowcount:
                break
        if savepoint:
            if refused:
                cursor.execute("ROLLBACK TO batch")
            cursor.execute("RELEASE batch")
        return None if refused else rows

    def _note(self, session_ids: list[str]) -> None:
        """Leave word for the watchers in other processes."""
        if self._unpruned >= _PRUNE_EVERY:
            self._unpruned = 0
            sql = "DELETE FROM changes WHERE number <= (SELECT MAX(number) FROM changes) - ?"
            self._cursor.execute(sql, (CHANGES_KEPT,))
        self._unpruned += len(session_ids)
        sql = "INSERT INTO changes (owner, session_id) VALUES (?, ?)"
        self._cursor.executemany(sql, [(self._owners.me, session_id) for session_id in session_ids])

    def _roll_back(self) -> None:
        self._cursor.connection.rollback()

    def _is_alive(self, owner: str) -> bool:
        """Asked once for each transaction, so that its statements agree."""
        if owner not in self._alive:
            self._alive[owner] = self._owners.is_alive(owner)
        return self._alive[owner]

    def _when_unlocked(self, attempt: Callable[[], T], asked_at: float) -> T:
        try:
            while True:
                try:
                    return attempt()
                except sqlite3.OperationalError as error:
                    waited = time.monotonic() - asked_at
                    if not files.is_locked(error) or waited >= self.lock_timeout:
                        raise
                self.waiting_for_lock = True
                time.sleep(0.0005 if waited < 1 else 0.005)
        finally:
            self.waiting_for_lock = False
