import os
import sqlite3
from contextlib import closing

import anyio
import pytest

from open_scaffold.domain.errors import ConfigError, FormatError, StoreError
from open_scaffold.domain.session import Letter
from open_scaffold.layers.care import backup_database, check_database, restore_database, vacuum_database
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession, SessionQuery
from open_scaffold_testing.samples import sample_events, sample_fork, sample_info, sample_session


@pytest.fixture
async def path(tmp_path):
    """Session "s", whose 6 events take 3 chunks, and its fork "f"."""
    async with open_database(tmp_path / "a.db") as database:
        store = EventStoreLive(database)
        events = [sample_events("s", at, at + 1, os.urandom(20_000).hex())[0] for at in range(6)]
        source = NewSession(sample_info("s", 6), events)
        unwrap(await store.create([source, sample_fork("f", "s", 1)]))
        unwrap(await store.post("s", Letter("k", "pause")))
    return tmp_path / "a.db"


@pytest.fixture
async def backup(path):
    await backup_database(path, path.with_name("backup.db"))
    return path.with_name("backup.db")


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


async def statuses(path):
    async with open_database(path) as database:
        return {info.id: info.status for info in unwrap(await EventStoreLive(database).list(SessionQuery()))}


async def test_a_backup_of_a_database_being_written_is_whole(path):
    async def write(store, lease):
        for length in range(2, 10**6):
            unwrap(await store.append(lease, sample_events("live", length - 1, length), sample_info("live", length)))

    copy = path.with_name("copy.db")
    async with open_database(path) as database, anyio.create_task_group() as tasks:
        store = EventStoreLive(database)
        tasks.start_soon(write, store, unwrap(await store.begin(sample_session("live"))))
        await backup_database(path, copy)
        assert await check_database(path) == await check_database(copy) == []
        assert (await statuses(copy))["live"] == "interrupted"
        tasks.cancel_scope.cancel()
    assert sorted(path.parent.iterdir()) == [path, copy]


async def test_a_backup_overwrites_nothing(path, backup):
    with pytest.raises(ConfigError, match="already exists"):
        await backup_database(path, backup)


@pytest.mark.parametrize("harm", ["changed", "lost", "cut short", "scribbled on"])
async def test_restore_brings_back_what_was_backed_up(path, backup, harm):
    before = await statuses(path)
    if harm == "changed":
        execute(path, "DELETE FROM sessions")
    elif harm == "lost":
        path.unlink()
    elif harm == "cut short":
        os.truncate(path, 5000)
    else:
        path.write_bytes(path.read_bytes()[:100] + b"\xff" * (path.stat().st_size - 100))
    await restore_database(backup, path)
    assert await check_database(path) == []
    assert await statuses(path) == before
    assert sorted(path.parent.iterdir()) == [path, backup]


async def test_restore_refuses_a_database_in_use(path, backup):
    async with open_database(path) as database:
        unwrap(await EventStoreLive(database).create([sample_session("new")]))
        with pytest.raises(StoreError, match="in use"):
            await restore_database(backup, path)
    assert "new" in await statuses(path)


async def test_restore_refuses_a_damaged_backup(path, backup):
    before = path.read_bytes()
    execute(backup, "DELETE FROM chunks WHERE start = 2")
    with pytest.raises(FormatError, match="damaged"):
        await restore_database(backup, path)
    assert path.read_bytes() == before


async def test_restore_refuses_another_programs_database(tmp_path, backup):
    execute(tmp_path / "theirs.db", "CREATE TABLE notes (text)")
    before = (tmp_path / "theirs.db").read_bytes()
    with pytest.raises(ConfigError, match="another program's"):
        await restore_database(backup, tmp_path / "theirs.db")
    assert (tmp_path / "theirs.db").read_bytes() == before


async def test_vacuum_shrinks_a_database_in_use(path):
    before = path.stat().st_size
    async with open_database(path) as database:
        store = EventStoreLive(database)
        unwrap(await store.delete("s"))
        await vacuum_database(path)
        assert path.stat().st_size < before - 40_000
        assert [event.id for event in unwrap(await store.read("f"))] == ["s-0", "f-1"]
    assert await check_database(path) == []


@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        ("DELETE FROM chunks WHERE start = 2", "its log goes on at position 4, where 2 is due"),
        ("DELETE FROM chunks WHERE start = 4", "its log ends at position 4, but its length is 6"),
        ("UPDATE chunks SET data = x'00' WHERE start = 2", "the events from position 2 up to 4 cannot be read"),
    ],
)
async def test_a_damaged_log_is_found_by_check_and_by_a_reader(path, harm, problem):
    execute(path, harm)
    assert await check_database(path) == [f"Session 's': {problem}."]
    async with open_database(path) as database:
        assert (await EventStoreLive(database).read("s")).failure().code == "STORE_DAMAGED"


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("UPDATE sessions SET info = '{' WHERE id = 's'", "summary cannot be read"),
        ("UPDATE sessions SET status = 'failed' WHERE id = 's'", "but its row says"),
        ("DELETE FROM letters", "0 of 1 letters"),
        ("INSERT INTO recordings VALUES (1, 'k', 't', '1', 'a', 9, x'00')", "Recording 'k'"),
        ("INSERT INTO snapshots VALUES ('s', 'state', 1, 9, x'00')", "snapshot at position 1"),
    ],
)
async def test_check_finds_other_damage(path, harm, words):
    execute(path, harm)
    [problem] = await check_database(path)
    assert words in problem


async def test_check_reports_a_file_that_was_cut_short(path):
    os.truncate(path, 5000)
    [problem] = await check_database(path)
    assert "malformed" in problem


@pytest.mark.parametrize("care", [check_database, vacuum_database])
async def test_a_missing_database_is_not_created(tmp_path, care):
    with pytest.raises(ConfigError, match="no database file"):
        await care(tmp_path / "typo.db")
    assert list(tmp_path.iterdir()) == []
