"""Checkpoints run only under the write lock, which keeps SQLite's WAL-reset bug out of reach."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from open_scaffold.layers.sql.driver import Batch, Statement
from open_scaffold.layers.sql.sqlite import files
from open_scaffold.layers.sql.sqlite.connection import Connection
from open_scaffold.layers.sql.sqlite.owners import Owners

ROW = Batch([Statement("INSERT INTO filler VALUES (zeroblob(100000))")])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


@pytest.fixture
def writers(path):
    with closing(Connection(path, Owners(path), 1)) as one, closing(Connection(path, Owners(path), 1)) as two:
        one.open(for_writing=True)
        two.open(for_writing=True)
        one.write([Batch([Statement("CREATE TABLE filler (data)")])], 0)
        yield one, two


def test_the_log_stays_short_with_two_writers(path, writers):
    for _ in range(40):
        for writer in writers:
            assert writer.write([ROW], 0) == [[]]
    assert Path(f"{path}-wal").stat().st_size < 3 * files.LOG_LIMIT < path.stat().st_size
    assert writers[0].read([Statement("SELECT COUNT(*) FROM filler")]) == [[(80,)]]


def test_the_log_is_copied_only_while_nobody_else_can_write(path, writers, monkeypatch):
    connect, locked, size = sqlite3.connect, [], path.stat().st_size

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(path, timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                    locked.append(False)
                except sqlite3.OperationalError as error:
                    locked.append(files.is_locked(error))

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    for _ in range(30):
        checkpoints = len(locked)
        writers[0].write([ROW], 0)
        before, size = size, path.stat().st_size
        assert (size > before) == (len(locked) > checkpoints)
    assert set(locked) == {True}
