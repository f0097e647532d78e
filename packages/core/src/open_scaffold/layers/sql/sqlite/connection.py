"""The blocking half of the driver. A connection is used by one thread at a time."""

from __future__ import annotations

import itertools
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from open_scaffold.domain.errors import ScaffoldError, StoreError
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.sqlite import checkpoints, files
from open_scaffold.layers.sql.sqlite.owners import Owners
from open_scaffold.layers.sql.threaded_driver import Outcome

T = TypeVar("T")

LEASED = "CASE WHEN owner IS NULL THEN FALSE ELSE is_alive(owner) END"

CHANGES_KEPT = 10_000
_PRUNE_EVERY = 500
_MEASURE_LOG_EVERY = 8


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
            self._checkpoint_if_due(asked_at)
            self._begin(asked_at)
        except Exception as error:
            return [files.explain(error, self._path) for _ in batches]
        try:
            return self._commit(batches)
        except Exception as error:
            self._roll_back()
            if len(batches) == 1:
                return [files.explain(error, self._path)]
        return [self.write([batch], asked_at)[0] for batch in batches]

    def _begin(self, asked_at: float) -> None:
        self._when_unlocked(lambda: self._cursor.execute("BEGIN IMMEDIATE"), asked_at)

    def _checkpoint_if_due(self, asked_at: float) -> None:
        """In a transaction of its own, as only one that begins after the checkpoint can restart the log."""
        if self._path and self.commits % _MEASURE_LOG_EVERY == 0 and checkpoints.is_due(self._path):
            self._begin(asked_at)
            try:
                checkpoints.copy_log(self._path)
            finally:
                self._roll_back()

    def rewrite(self) -> None:
        """Free pages, the gaps within pages and the WAL all keep old bytes, so only a whole new file is clean."""
        cursor, asked_at = self._cursor, time.monotonic()
        cursor.execute("PRAGMA temp_store = FILE")  # The copy may not fit in memory.
        cursor.execute("PRAGMA busy_timeout = 100")  # This keeps new writers out while the last readers finish.
        try:
            self._when_unlocked(lambda: cursor.execute("VACUUM"), asked_at)
            asked_at = time.monotonic()
            while cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                if time.monotonic() - asked_at >= self.lock_timeout:
                    raise StoreError(
                        f"Another program holds a transaction on {self._path}, so erased bytes are still in its "
                        "files. Close that program, and erase again.",
                        code="STORE_LOCKED",
                    )
                time.sleep(0.005)
        finally:
            cursor.execute("PRAGMA busy_timeout = 0")
            cursor.execute("PRAGMA temp_store = MEMORY")

    def _read(self, statements: Sequence[Statement]) -> list[Rows]:
        self._alive.clear()
        try:
            if len(statements) > 1:
                self._cursor.execute("BEGIN")
            return [self._cursor.execute(each.sql, each.values).fetchall() for each in statements]
        finally:
            self._roll_back()

    def _commit(self, batches: Sequence[Batch]) -> list[Outcome]:
        self._alive.clear()
        outcomes: list[Outcome] = []
        for shape, alike in itertools.groupby(batches, _shape):
            run = list(alike)
            if shape and len(run) > 1 and self._apply(_merged(run), len(run)) is not None:
                outcomes += [[] for _ in run]
            else:
                outcomes += [self._apply(batch.statements) for batch in run]
        written = [
            batch for batch, rows in zip(batches, outcomes, strict=True) if rows is not None and batch.statements
        ]
        if not written:
            self._roll_back()
            return outcomes
        if self._path is not None:
            self._note([session_id for batch in written for session_id in batch.changes])
        self._cursor.execute("COMMIT")
        self.commits += 1
        return outcomes

    def _apply(self, statements: Sequence[Statement], count: int = 1) -> Rows | None:
        """The statements of `count` batches. Gives None, with nothing changed, if a guard changes fewer rows."""
        cursor = self._cursor
        # One batch's guard that comes first leaves nothing to take back.
        savepoint = count > 1 or any(statement.guard for statement in statements[1:])
        if savepoint:
            cursor.execute("SAVEPOINT batch")
        rows: Rows = []
        refused = False
        for statement in statements:
            rows += cursor.execute(statement.sql, statement.values).fetchall()
            if refused := statement.guard and cursor.rowcount < count:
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
        sql = "INSERT INTO changes (owner, session_id) SELECT ?, value FROM json_each(?)"
        self._cursor.execute(sql, (self._owners.me, stored_form.encode(session_ids).decode()))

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


def _shape(batch: Batch) -> list[str] | None:
    """Equal for batches that can be merged."""
    shape = [statement.sql for statement in batch.statements if statement.merges]
    return shape if len(shape) == len(batch.statements) else None


def _merged(batches: Sequence[Batch]) -> list[Statement]:
    """After each statement this thread must win the GIL back from the event loop, so a group needs few of them."""
    merged = []
    for alike in zip(*(batch.statements for batch in batches), strict=True):
        before, row, after = alike[0].sql.split("\n")
        sql = f"{before} {', '.join([row] * len(alike))} {after}"
        merged.append(Statement(sql, [value for each in alike for value in each.values], alike[0].guard))
    return merged
