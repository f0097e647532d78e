"""From format 1 to today's, on every kind of database, with the release's own code on the other side."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest

from open_scaffold import ConfigError, StoreError, open_runtime, resume
from open_scaffold.care import backup_database, check_database, restore_database, vacuum_database
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold.layers.sql.upgrades import FORMAT_VERSION
from open_scaffold.layers.stored_form import decompress
from open_scaffold.providers import FunctionProvider
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession
from open_scaffold_testing.samples import sample_events, sample_fork, sample_info, sample_session
from tests.core.layers.addresses import TOKEN, fresh_address
from tests.core.layers.libsql_server import libsql_server
from tests.formats.make import model, write_sessions
from tests.formats.test_formats import EXPECTED, finish_all, today
from tests.support.postgres import USER, shared_server, sql
from tests.support.release import run_release, start_release

V1 = Path(__file__).parent / "v1"
KINDS = ["file", "postgres", "libsql+file", "http"]
REFUSAL = f"format version {FORMAT_VERSION}, and this release reads up to 1"

WRITE_SESSIONS = """
import sys, anyio
from open_scaffold import open_runtime
from open_scaffold.providers import FunctionProvider
from tests.formats.make import model, write_sessions

async def main():
    async with open_runtime(sys.argv[1], providers={"sample": FunctionProvider(model)}) as runtime:
        await write_sessions(runtime)

anyio.run(main)
"""

OPEN = """
import sys, anyio
from open_scaffold import open_runtime

async def main():
    async with open_runtime(sys.argv[1]) as runtime:
        for export in sys.argv[2:]:
            await runtime.sessions.import_(export)
        print(len(await runtime.sessions.list(workflow="trip")))

anyio.run(main)
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Stored:
    """A database's address, and a look into it that goes past our code."""

    def __init__(self, address, path):
        self.address, self.path = address, path

    def rows(self, query):
        if self.path is None:
            return sql(f"{self.address}?options=-csearch_path%3Dopen_scaffold", query)
        with closing(sqlite3.connect(self.path)) as connection:
            return connection.execute(query).fetchall()

    def contents(self):
        """Every row of every table."""
        names = "SELECT name FROM sqlite_master WHERE type = 'table'"
        if self.path is None:
            names = "SELECT tablename FROM pg_tables WHERE schemaname = 'open_scaffold'"
        return {name: sorted(self.rows(f"SELECT * FROM {name}"), key=repr) for (name,) in self.rows(names)}

    def version(self):
        return self.contents().get("open_scaffold_format", [(1,)])[0][0]


@pytest.fixture
def old(request, tmp_path):
    """A database that the release wrote."""
    if request.param == "file":
        path = Path(shutil.copy(V1 / "sessions.db", tmp_path))
        yield Stored(str(path), path)
        return
    with fresh_address(request.param, tmp_path) as address:
        run_release(WRITE_SESSIONS, address)
        yield Stored(address, next(tmp_path.glob("*.db"), None))


def on(*kinds):
    return pytest.mark.parametrize("old", kinds, indirect=True)


async def open_and_close(address, **options):
    async with open_runtime(address, **options):
        pass


async def assert_goes_on(address):
    async with open_runtime(address, mode="playback") as runtime:
        assert await finish_all(runtime) == EXPECTED


@on(*KINDS)
async def test_the_releases_database_goes_on_and_the_release_then_refuses_it_untouched(old):
    before = old.contents()
    await open_and_close(old.address)
    after = old.contents()
    assert old.version() == FORMAT_VERSION
    for table in ("sessions", "chunks", "shares", "labels", "letters", "recordings"):
        width = len(before[table][0]) if before[table] else 0
        assert [row[:width] for row in after[table]] == before[table]

    await assert_goes_on(old.address)
    after = old.contents()
    assert REFUSAL in run_release(OPEN, old.address, check=False).stderr
    assert old.contents() == after


async def test_the_release_refuses_a_new_database_and_export_untouched(tmp_path):
    async with open_runtime(tmp_path / "new.db") as runtime:
        await runtime.sessions.import_(V1 / "parent.jsonl")
        await runtime.sessions.export("parent", tmp_path / "new.jsonl")
    shutil.copy(V1 / "sessions.db", tmp_path / "old.db")
    assert run_release(OPEN, tmp_path / "old.db").stdout == "5\n"

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert REFUSAL in run_release(OPEN, tmp_path / "new.db", check=False).stderr
    assert REFUSAL in run_release(OPEN, tmp_path / "old.db", tmp_path / "new.jsonl", check=False).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


async def test_recording_again_changes_no_file_of_the_releases(tmp_path):
    async with open_runtime(":memory:", providers={"sample": FunctionProvider(model)}, recordings=tmp_path) as runtime:
        await write_sessions(runtime)

    def files(folder):
        return {path.name: json.loads(path.read_bytes()) for path in folder.glob("*.json")}

    assert files(tmp_path) == files(V1 / "recordings")


@on("file")
@pytest.mark.parametrize("upgraded_first", [False, True])
async def test_a_file_moves_to_a_libsql_server_and_back(old, upgraded_first):
    if upgraded_first:
        await open_and_close(old.address)
    with libsql_server(old.path, TOKEN) as port:
        await open_and_close(f"http://127.0.0.1:{port}?authToken={TOKEN}")
    assert old.version() == FORMAT_VERSION
    await assert_goes_on(old.address)
    assert old.rows("PRAGMA user_version") == [(FORMAT_VERSION,)]


# Each child dies one statement later than the last, until one gets as far as the commit.
KILL_AT_EACH_STATEMENT = """
import os, signal, sqlite3, sys, anyio
from open_scaffold import open_runtime

def connect(*arguments, connect=sqlite3.connect, **options):
    def trace(statement):
        if seen or statement == "BEGIN IMMEDIATE":
            seen.append(statement)
        if len(seen) == fatal:
            print(" ".join(statement.split()), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    connection = connect(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")  # so that unfinished work reaches the disk
    connection.set_trace_callback(trace)
    return connection

async def main():
    async with open_runtime(sys.argv[1]):
        pass

sqlite3.connect, seen = connect, []
for fatal, _ in enumerate(sys.stdin, 1):
    if (child := os.fork()) == 0:
        anyio.run(main)
        print("survived", flush=True)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@on("file", "libsql+file")
async def test_a_kill_before_any_statement_of_the_upgrade_leaves_format_1_whole(old):
    before, killed_at = old.contents(), []
    with subprocess.Popen([sys.executable, "-c", KILL_AT_EACH_STATEMENT, old.address], **PIPES) as killer:
        while "COMMIT" not in killed_at:
            print(file=killer.stdin, flush=True)
            killed_at.append(killer.stdout.readline().strip())
            assert int(killer.stdout.readline()) == -signal.SIGKILL
            assert (old.contents(), old.rows("PRAGMA user_version")) == (before, [(1,)])
    assert any(statement.startswith("ALTER TABLE") for statement in killed_at)
    assert run_release(OPEN, old.address).stdout == "5\n"
    await assert_goes_on(old.address)


@on("postgres")
@pytest.mark.parametrize("server_finishes", [False, True])
async def test_a_kill_while_postgres_upgrades_leaves_one_format_or_the_other(old, server_finishes):
    upgrading = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'UPDATE%ALTER%'"
    before = old.contents()
    with psycopg.connect(old.address) as reader:
        reader.execute("SELECT FROM open_scaffold.sessions")  # it holds the upgrade up, after its first statement
        with subprocess.Popen([sys.executable, "-c", OPEN, old.address]) as opener:
            while not (found := old.rows(f"{upgrading} AND wait_event_type = 'Lock'")):
                assert opener.poll() is None
                time.sleep(0.01)
            opener.kill()
        if not server_finishes:
            old.rows(f"SELECT pg_terminate_backend({found[0][0]})")
    while old.rows(upgrading):
        time.sleep(0.01)
    assert old.contents() == before or (server_finishes and old.version() == FORMAT_VERSION)
    await assert_goes_on(old.address)


@on(*KINDS)
async def test_several_processes_upgrade_at_once(old):
    libraries = "psycopg" if old.path is None else "sqlite3" if old.address == str(old.path) else "libsql_client"
    on_cue = f"import {libraries}; from open_scaffold import open_runtime; print(flush=True); input()\n{OPEN}"
    with ExitStack() as stack:
        racers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", on_cue, old.address], **PIPES))
            for _ in range(4)
        ]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            print(file=racer.stdin, flush=True)
        assert [racer.communicate()[0] for racer in racers] == ["5\n"] * 4
    assert old.version() == FORMAT_VERSION
    await assert_goes_on(old.address)


RUN_THROUGH_THE_UPGRADE = """
import sys, anyio
from open_scaffold import ScaffoldError, open_runtime, resume, run
from open_scaffold.providers import FunctionProvider
from tests.formats.flows import trip
from tests.formats.make import model, sunny

def until_upgraded(state, stop):
    if stop.town == "Oslo":
        print("in a step", flush=True)
        input()
    return sunny(state, stop)

async def main():
    async with open_runtime(sys.argv[1], providers={"sample": FunctionProvider(model)}) as runtime:
        print((await run(trip(until_upgraded), runtime=runtime, session_id="in-flight")).status)
        for name in ("failed", "waiting", "started-today"):
            try:
                print((await resume(trip(sunny), name, runtime=runtime)).status)
            except ScaffoldError as error:
                print(error)

anyio.run(main)
"""


@on("file", "postgres", "http")
async def test_a_running_release_finishes_its_work_but_cannot_take_a_session_that_newer_code_wrote(old):
    with start_release(RUN_THROUGH_THE_UPGRADE, old.address) as release:
        assert release.stdout.readline() == "in a step\n"
        async with open_runtime(old.address, mode="playback") as runtime:
            await runtime.sessions.respond("waiting", True)
            await resume(today, "waiting", runtime=runtime)
            await runtime.sessions.start("trip", session_id="started-today")
        newer = "SELECT * FROM sessions WHERE id IN ('waiting', 'started-today') ORDER BY id"
        before = old.rows(newer)
        printed, errors = release.communicate("\n")
    in_flight, only_the_releases, *refusals = printed.splitlines()
    assert (in_flight, only_the_releases) == ("waiting", "waiting"), errors
    assert ["upgrade_open_scaffold_to_run_this_session" in refusal for refusal in refusals] == [True, True]
    assert old.rows(newer) == before


@on("file")
async def test_data_care_keeps_format_1_and_a_backup_of_it_is_the_way_back(old, tmp_path):
    await backup_database(old.path, tmp_path / "backup.db")
    await vacuum_database(old.path)
    assert await check_database(old.path) == []
    assert old.rows("PRAGMA user_version") == [(1,)]
    await assert_goes_on(old.address)
    assert await check_database(old.path) == []

    await restore_database(tmp_path / "backup.db", old.path)
    assert run_release(OPEN, old.address).stdout == "5\n"
    await assert_goes_on(old.address)


@on("file")
async def test_a_read_only_or_locked_file_stays_as_it_is(old):
    before = old.contents()
    with closing(sqlite3.connect(old.path)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="stayed locked"):
            await open_and_close(old.address, lock_timeout=0.05)
    old.path.chmod(0o444)
    with pytest.raises(ConfigError, match=r"read-only\. Allow writing, or use a copy"):
        await open_and_close(old.address)
    assert await check_database(old.path) == []
    assert old.contents() == before


@on("postgres")
async def test_a_user_who_does_not_own_the_tables_is_told_who_can_upgrade(old):
    name = old.address.rpartition("/")[2]
    old.rows(f"CREATE USER {name} PASSWORD 'theirs'; GRANT USAGE ON SCHEMA open_scaffold TO {name}")
    address = old.address.replace(f"{USER}:{shared_server().password}", f"{name}:theirs")
    before = old.contents()
    old.rows(f"GRANT SELECT ON ALL TABLES IN SCHEMA open_scaffold TO {name}")
    await open_and_close(address)  # One who may only read needs no upgrade.
    old.rows(f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA open_scaffold TO {name}")
    with pytest.raises(ConfigError, match=r"may not upgrade it.*Open it once as the owner"):
        await open_and_close(address)
    assert old.contents() == before
    await open_and_close(old.address)
    await assert_goes_on(address)


@on("file")
async def test_the_view_of_an_upgraded_file_shows_long_values_whole(old):
    long = "".join(map(str, range(20_000)))
    query = "SELECT * FROM events WHERE session_id <> 'long' ORDER BY session_id, position"

    def rows(query):
        with closing(sqlite3.connect(old.path)) as connection:
            connection.create_function("sqlar_uncompress", 2, decompress)
            return connection.execute(query).fetchall()

    before = rows(query)
    async with open_runtime(old.address) as runtime:
        await runtime.sessions.start("trip", long, session_id="long")
    assert old.rows("SELECT name FROM blocks")
    assert rows(query) == before
    assert rows("SELECT json_extract(payload, '$.input') FROM events WHERE session_id = 'long'") == [(long,)]


READ_AFTER_THE_UPGRADE = """
import sys, anyio
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive

async def main():
    async with open_database(sys.argv[1]) as database:
        print("open", flush=True)
        for name in input().split():
            print((await EventStoreLive(database).read(name)).map(len).alt(lambda error: error.code))

anyio.run(main)
"""


@on("file")
async def test_a_running_release_fails_on_long_values_and_deep_forks_rather_than_misread_them(old):
    with start_release(READ_AFTER_THE_UPGRADE, old.address) as release:
        assert release.stdout.readline() == "open\n"
        long = NewSession(sample_info("long", 1), sample_events("long", 0, 1, "a" * 9000))
        chain = [sample_session("0"), *(sample_fork(str(at), str(at - 1), at) for at in range(1, 18))]
        async with open_database(old.address) as database:
            unwrap(await EventStoreLive(database).create([long, *chain]))
        printed, errors = release.communicate("long 16 17\n")
    assert printed.splitlines() == ["<Failure: STORE_DAMAGED>", "<Success: 17>", "<Failure: STORE_DAMAGED>"], errors
