"""Backing up, restoring, shrinking and checking an SQLite database."""

from __future__ import annotations

import contextlib
import os
import secrets
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from anyio import to_thread

from open_scaffold.domain.errors import ConfigError, FormatError, StoreError
from open_scaffold.layers.database import Address, server_kind, sqlite_path
from open_scaffold.layers.sql.sqlite import files
from open_scaffold.layers.sql.sqlite.audit import find_problems

_LOCK_TIMEOUT = 30.0
_INSTEAD = {
    "PostgreSQL": "Use pg_dump --schema=open_scaffold, pg_restore, VACUUM and pg_amcheck.",
    "libSQL": "Use the server's own backups, or export the sessions. For libsql+file:PATH, give the PATH alone.",
}


async def backup_database(database: Address, destination: Address) -> None:
    """Copy a database, in use or not, as it is at one moment. The destination must not exist."""
    await to_thread.run_sync(lambda: _back_up(_file(database), _file(destination)))


async def restore_database(backup: Address, database: Address) -> None:
    """Replace all that a database holds by a backup, in one transaction. Nobody may have the database open."""
    await to_thread.run_sync(lambda: _restore(_file(backup), _file(database)))


async def vacuum_database(database: Address) -> None:
    """Give the space of deleted sessions back to the file system. Writers wait meanwhile."""
    await to_thread.run_sync(lambda: _vacuum(_file(database)))


async def check_database(database: Address) -> list[str]:
    """What is wrong with a database, in use or not: one sentence for each problem."""
    return await to_thread.run_sync(lambda: _check(_file(database)))


def _back_up(path: Path, destination: Path) -> None:
    files.check_place(destination)
    if destination.exists():
        raise ConfigError(f"{destination} already exists, and a backup overwrites nothing. Choose a new path.")
    partial = destination.with_name(f"{destination.name}.{secrets.token_hex(4)}.partial")
    with _opened(path) as connection:
        try:
            connection.execute("VACUUM INTO ?", (str(partial),))
            _flush(partial)
            partial.rename(destination)
            if os.name == "posix":
                _flush(destination.parent)
        except (OSError, sqlite3.OperationalError) as error:
            raise StoreError(
                f"{path} cannot be backed up to {destination}: {error}. Check the free space and permissions there."
            ) from error
        finally:
            partial.unlink(missing_ok=True)


def _restore(backup: Path, path: Path) -> None:
    if backup == path:
        raise ConfigError(f"{path} cannot be restored from itself. Name the backup first, then the database.")
    if problems := _check(backup):
        raise FormatError(f"The backup {backup} is damaged, so nothing was restored. Use another. {problems[0]}")
    files.check_place(path)
    with (
        _opened(backup) as source,
        _explained(path),
        contextlib.closing(files.connect(path, timeout=0, create=True)) as target,
    ):
        _take_over(target, path)
        source.backup(target)


def _take_over(connection: sqlite3.Connection, path: Path) -> None:
    """Lock a database against everyone until the connection closes. It may be damaged, but must be ours."""
    try:
        connection.execute("PRAGMA writable_schema = ON")  # lets SQLite open a file that was cut short
        files.is_ours(connection, path)
        files.flush_every_commit(connection)
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("BEGIN EXCLUSIVE")
        connection.execute("COMMIT")
    except sqlite3.OperationalError as error:
        if files.is_locked(error):
            raise StoreError(
                f"The database {path} is in use, so nothing was restored. Stop every program that has it open.",
                code="STORE_LOCKED",
            ) from error
        raise


def _vacuum(path: Path) -> None:
    files.check_place(path)
    with _opened(path) as connection:
        files.flush_every_commit(connection)
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _check(path: Path) -> list[str]:
    try:
        with _opened(path) as connection:
            connection.execute("BEGIN")
            return find_problems(connection)
    except StoreError as error:
        if error.code == "STORE_DAMAGED":
            return [f"SQLite cannot read the file: {error.__cause__}."]
        raise


def _file(address: Address) -> Path:
    if kind := server_kind(address):
        raise ConfigError(f"Data care works on a local SQLite file, and this is a {kind} address. {_INSTEAD[kind]}")
    if (path := sqlite_path(address)) is None:
        raise ConfigError('":memory:" has no file to work on. Give the path of a database.')
    return path


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with _explained(path):
        if not path.is_file():
            raise ConfigError(f"There is no database file at {path}. Check the path.")
        with contextlib.closing(files.connect(path, _LOCK_TIMEOUT)) as connection:
            if not files.is_ours(connection, path):
                raise ConfigError(f"{path} holds no Open Scaffold database. Check the path.")
            yield connection


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise files.explain(error, path) from error


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
