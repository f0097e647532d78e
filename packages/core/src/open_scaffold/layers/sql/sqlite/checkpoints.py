"""Copying the write-ahead log into the database while nobody can write.

In SQLite up to 3.51.2, a checkpoint that starts just as another connection's commit restarts the log can later skip
committed pages (the "WAL-reset bug"). SQLite's automatic checkpoints run after the write lock is given up, so they are
turned off, and ours run under that lock.
"""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path

from open_scaffold.layers.sql.sqlite import files


def is_due(path: Path) -> bool:
    """A log that restarts is cut back to its limit, so a larger file holds more than that."""
    try:
        return Path(f"{path}-wal").stat().st_size > files.LOG_LIMIT
    except OSError:
        return False


def copy_log(path: Path) -> None:
    """The caller holds the write lock, and SQLite lets no connection checkpoint inside its own transaction."""
    # After a failure every commit is still in the log, and the next checkpoint copies it.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(files.connect(path, timeout=0)) as connection:
        files.flush_every_commit(connection)
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
