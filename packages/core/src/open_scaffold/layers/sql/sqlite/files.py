"""Opening a database file: is it ours, and can it be used?"""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from open_scaffold.domain.errors import ConfigError, ScaffoldError, StoreError, caused, describe
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import schema, upgrades
from open_scaffold.layers.sql.sqlite.view import REPLACE_VIEW

APPLICATION_ID = int.from_bytes(b"OScf")

LOG_LIMIT = 2**20
"""Bytes in the write-ahead log past which it is copied into the database."""

_SMALLEST_DATABASE = 512
_OLDEST_SQLITE = (3, 35)

TYPES = schema.ColumnTypes(serial="INTEGER PRIMARY KEY AUTOINCREMENT", blob="BLOB", text="TEXT")
TABLES = schema.tables(TYPES)

_SCHEMA = [
    *TABLES,
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, owner TEXT NOT NULL, session_id TEXT NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
]


def check_place(path: Path) -> None:
    """Refuse a path where no database can be written, before SQLite touches it."""
    if path.is_dir():
        raise ConfigError(f"The database path {path} is a folder. Name a file, such as {path / 'scaffold.db'}.")
    if not path.parent.is_dir():
        raise ConfigError(f"The folder of the database {path} does not exist. Create it, or choose another path.")
    for place in (path, path.parent):
        # The mode is looked at too, as `access` lets root write anything.
        if place.exists() and not (os.access(place, os.W_OK) and place.stat().st_mode & 0o222):
            raise ConfigError(f"The database cannot be written: {place} is read-only. Allow writing, or use a copy.")
    # SQLite would take a file of one byte for an empty one, and overwrite it.
    if path.exists() and (not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE):
        raise not_a_database(path)


def check_exists(path: Path, timeout: float) -> None:
    """For a database that is only to be read, and so is neither created nor upgraded."""
    if path.is_file():
        with closing(connect(path, timeout)) as connection:
            if is_ours(connection, path):
                return
    raise ConfigError(f"There is no database at {path}. Name the one that holds the sessions.")


def connect(path: Path | None, timeout: float, *, create: bool = False) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ConfigError(f"This Python has SQLite {sqlite3.sqlite_version}. Use one with SQLite 3.35 or later.")
    address = ":memory:" if path is None else f"{path.as_uri()}?mode={'rwc' if create else 'rw'}"
    connection = sqlite3.connect(address, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)
    # Otherwise one damaged byte fails the whole query. This way it is found when its own row's JSON is read.
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    connection.execute("PRAGMA wal_autocheckpoint = 0")  # `checkpoints` says why
    return connection


def flush_every_commit(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # macOS otherwise leaves a commit in the drive's cache


def is_ours(connection: sqlite3.Connection, path: Path | None) -> bool:
    """False for an empty database. Raises for one that is not ours, or too new."""
    # The header is asked first, as it can still be read when the rest is damaged.
    if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
        application_id, has_content = connection.execute(
            "SELECT application_id, user_version OR EXISTS (SELECT 1 FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application_id or has_content):
            return False
        if application_id != APPLICATION_ID:
            raise ConfigError(f"{path} is another program's SQLite database. Give Open Scaffold a path of its own.")
    upgrades.check_version(f"The database {path}", _header_version(connection))
    return True


def prepare(connection: sqlite3.Connection, path: Path | None) -> None:
    """Make a connection ready for writing, creating or upgrading the tables. It can be tried again."""
    current = is_ours(connection, path) and _header_version(connection) == upgrades.FORMAT_VERSION
    flush_every_commit(connection)
    # Rows of about 1 KB leave a quarter of a 4 KB page empty; small pages also make a commit write less.
    connection.execute("PRAGMA page_size = 1024")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute(f"PRAGMA journal_size_limit = {LOG_LIMIT}")
    connection.execute("PRAGMA temp_store = MEMORY")  # or a savepoint around a group spills into a file
    if not current:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if not is_ours(connection, path):
                for statement in _SCHEMA:
                    connection.execute(statement)
            _upgrade(connection, path)


def _upgrade(connection: sqlite3.Connection, path: Path | None) -> None:
    """The table's version counts, not the header's: a libSQL server that upgrades a file leaves its header alone."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (upgrades.FORMAT_TABLE,)).fetchall():
        for statement in upgrades.MARK_AS_FORMAT_1:
            connection.execute(statement)
    [(version,)] = connection.execute(upgrades.READ_VERSION).fetchall()
    upgrades.check_version(f"The database {path}", version)
    for statement in [*upgrades.upgrade_from(version, TYPES), *REPLACE_VIEW]:
        connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {upgrades.FORMAT_VERSION}")


def _header_version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    return version


def is_locked(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def not_a_database(path: Path | None) -> ConfigError:
    return ConfigError(f"{path} is not an SQLite database. Choose another path, or move that file away.")


def explain(error: Exception, path: Path | None) -> ScaffoldError:
    """The typed error for what sqlite3 or the file system raised."""
    if isinstance(error, ScaffoldError):
        return error
    name, code = path or ":memory:", _code(error)
    typed: ScaffoldError
    if is_locked(error):
        typed = StoreError(
            f"The database {name} stayed locked. Close the program that holds it, or raise lock_timeout.",
            code="STORE_LOCKED",
        )
    elif code == sqlite3.SQLITE_FULL:
        typed = StoreError(f"The disk of the database {name} is full. Free some space, then resume.", code="STORE_FULL")
    elif code == sqlite3.SQLITE_CORRUPT:
        typed = stored_form.damaged(f"SQLite cannot read {name}")
    elif code == sqlite3.SQLITE_NOTADB:
        typed = not_a_database(path)
    elif code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY) or isinstance(error, OSError):
        typed = StoreError(f"The database {name} failed: {error}. Check its disk, free space and permissions.")
    else:
        typed = StoreError(f"The database {name} turned a request down: {describe(error)}.", retryable=False)
    return caused(typed, error)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
