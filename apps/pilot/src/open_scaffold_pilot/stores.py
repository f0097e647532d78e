"""Two SQLite files, for knowledge and for the guards, behind one manager."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from open_scaffold import FormatError, InvalidInput, StoreError

_VERSION = 1
_WAIT_SECONDS = 30
_TABLES = {
    "knowledge": {
        "files": "path TEXT PRIMARY KEY, stamp TEXT, digest TEXT, skipped TEXT, facts BLOB",
        "surveys": "digest TEXT PRIMARY KEY, at TEXT DEFAULT CURRENT_TIMESTAMP, survey BLOB",
        "errors": "fingerprint TEXT PRIMARY KEY, message TEXT",
        "occurrences": "fingerprint, mission, round, place, PRIMARY KEY (fingerprint, mission, round, place)",
        "fixes": "fingerprint, mission, round, fix, PRIMARY KEY (fingerprint, mission, round)",
    },
    "guards": {
        "contents": "digest TEXT PRIMARY KEY, data BLOB",
        "edits": "workspace, key, path, digest, PRIMARY KEY (workspace, key, path)",
        "checklists": "mission, round, item, ok, detail, PRIMARY KEY (mission, round, item)",
        "violations": "key TEXT PRIMARY KEY, mission, round, task, workspace, guard, reason",
        "rounds": "mission, round, before, after, edits, outcome, PRIMARY KEY (mission, round)",
    },
}


class Stores:
    """The files keep SQLite's rollback journal: in WAL mode, a transaction across them would not be atomic."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        with self.reading() as db:
            versions = _versions(db, folder)
        if min(versions) < _VERSION:
            with self.transaction() as db:
                for store, tables in _TABLES.items():
                    for table, columns in tables.items():
                        db.execute(f"CREATE TABLE IF NOT EXISTS {_schema(store)}.{table} ({columns})")
                    db.execute(f"PRAGMA {_schema(store)}.user_version = {_VERSION}")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A connection to both stores, for this block and thread."""
        try:
            with closing(
                sqlite3.connect(self._folder / "knowledge.db", timeout=_WAIT_SECONDS, isolation_level=None)
            ) as db:
                db.execute("ATTACH ? AS guards", [str(self._folder / "guards.db")])
                yield db
        except sqlite3.Error as error:
            raise StoreError(
                f"Pilot's stores in {self._folder} cannot be used: {error}. "
                "If they are damaged, restore a backup, or delete knowledge.db and guards.db there to start afresh."
            ) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All that the block writes, to either store, is kept. If it raises, none is."""
        with self.reading() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.execute("COMMIT")

    def backup(self, folder: str | os.PathLike[str]) -> None:
        """Copy both stores, as they are at one moment, into a folder that holds no backup yet."""
        target = Path(folder)
        if any((target / f"{store}.db").exists() for store in _TABLES):
            raise InvalidInput(f"{target} holds a backup already. Choose another folder.")
        target.mkdir(parents=True, exist_ok=True)
        with self.transaction(), self.reading() as db:
            for store in _TABLES:
                with closing(sqlite3.connect(target / f"{store}.db")) as copy:
                    db.backup(copy, name=_schema(store))

    def restore(self, folder: str | os.PathLike[str]) -> None:
        """Replace what both stores hold with a backup, in one transaction."""
        source = Path(folder)
        if not all(file.is_file() and file.stat().st_size for file in (source / f"{store}.db" for store in _TABLES)):
            raise InvalidInput(f"{source} holds no backup: it needs knowledge.db and guards.db.")
        with Stores(source).reading() as saved, self.transaction() as db:
            for table in (table for tables in _TABLES.values() for table in tables):
                rows = saved.execute(f"SELECT * FROM {table} ORDER BY rowid")
                db.execute(f"DELETE FROM {table}")
                db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)


def _schema(store: str) -> str:
    return "main" if store == "knowledge" else store


def _versions(db: sqlite3.Connection, folder: Path) -> list[int]:
    versions = [db.execute(f"PRAGMA {_schema(store)}.user_version").fetchone()[0] for store in _TABLES]
    if max(versions) > _VERSION:
        raise FormatError(f"Pilot's stores in {folder} come from a newer release. Upgrade open-scaffold.")
    return versions
