"""Addresses, credentials and the making of tables, on database servers."""

import logging
import socket
import sqlite3
import sys
import traceback
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, urlsplit

import anyio
import pytest
from psycopg.conninfo import timeout_from_conninfo

from open_scaffold import ConfigError, FormatError, ScaffoldError
from open_scaffold.layers.care import backup_database, check_database, restore_database, vacuum_database
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold.layers.sql.driver import Batch, Statement
from open_scaffold.layers.sql.postgres.address import parse
from open_scaffold.services.results import unwrap
from open_scaffold_testing.samples import sample_session
from tests.core.layers.addresses import TOKEN, fresh_address
from tests.support.model_host import model_host
from tests.support.postgres import USER, shared_server, sql

SECRET = "hush" + "hush"  # in two parts, since a traceback quotes this file


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def nothing_is_leaked(caplog, capfd, monkeypatch, tmp_path):
    monkeypatch.delenv("LIBSQL_AUTH_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    yield
    logged = [record.getMessage() for record in caplog.get_records("call")]
    assert SECRET not in str([logged, capfd.readouterr(), list(tmp_path.iterdir())])


@pytest.fixture
def postgres(tmp_path):
    with fresh_address("postgres", tmp_path) as address:
        yield address


async def add_session(address, name="s"):
    async with open_database(address) as database:
        unwrap(await EventStoreLive(database).create([sample_session(name)]))


async def refusal(address, kind=ConfigError):
    with pytest.raises(kind) as raised:
        await add_session(address)
    error = raised.value
    assert SECRET not in "".join(traceback.format_exception(error))
    while error:
        assert SECRET not in repr(error)
        error = error.__cause__ or error.__context__
    return raised.value.message


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:{secret}@x@{place}/db",
        "postgresql://me:12/{secret}@{place}/db",
        "postgresql://me:%zz{secret}@{place}/db",
        "postgresql://me:{secret}/db",
        "postgresql://{place}/db?pasword={secret}",
        "postgresql+psycopg://me:{secret}@{place}/db",
        "jdbc:postgresql://{place}/db?password={secret}",
        "'postgresql://me:{secret}@{place}/db'",
        "host=127.0.0.1 password={secret}",
        "libsql://me:{secret}@{place}",
        "libsql://{place}?token={secret}",
        "libsql://{place}?{secret}",
        "libsql://{place}?tls={secret}",
        "libsql://127.0.0.1:{secret}",
        "http://{place}/authToken={secret}",
        "http://{place}#{secret}",
        "http://{place}?authToken={secret}%0D%0Ax",
        "libsql+file:a.db?authToken={secret}",
        "libsql+file::memory:",
        "libsql://",
    ],
)
async def test_a_malformed_address_is_refused_without_being_repeated(form):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        message = await refusal(form.format(secret=SECRET, place=f"127.0.0.1:{listener.getsockname()[1]}"))
    assert any(words in message for words in ("cannot be read", "not supported", "Copy it again"))


async def test_an_address_that_went_through_path_is_no_file_name():
    assert "not supported" in await refusal(Path(f"postgresql://me:{SECRET}@127.0.0.1/db"))


SERVERS = ["postgresql://me:{}@{}/db", *(f"{scheme}://{{1}}?authToken={{0}}" for scheme in ("libsql", "http", "wss"))]


async def test_a_port_that_is_closed_or_silent_is_named():
    async def check(form, port):
        message = await refusal(form.format(SECRET, f"127.0.0.1:{port}"))
        assert f"127.0.0.1:{port}" in message
        assert "cannot be reached" in message

    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        async with anyio.create_task_group() as tasks:
            for form in SERVERS:
                for each in (closed, silent):
                    tasks.start_soon(check, form, each.getsockname()[1])


async def test_a_wrong_password_or_database_is_named(postgres, monkeypatch):
    password = shared_server().password
    assert "password authentication failed" in await refusal(postgres.replace(password, SECRET))
    assert "does not exist" in await refusal(f"{postgres}x")
    monkeypatch.setenv("PGPASSWORD", password)
    await add_session(f" {postgres.replace(f':{password}', '').replace('postgresql', 'Postgres')}\r\n")


def test_libpqs_own_variable_for_the_connect_timeout_is_not_overridden(monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "30")
    assert timeout_from_conninfo(parse("postgresql://127.0.0.1/db").settings) == 30


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [(400, "BLOCKED", "turned a request down: As it says"), (503, "TRANSACTION_BUSY", "stayed locked")],
)
async def test_a_libsql_servers_own_refusal_is_no_outage(status, code, words):
    with model_host() as host:
        host.answer({"message": "As it says", "code": code}, status)
        with pytest.raises(ScaffoldError, match=words):
            async with open_database(host.url, lock_timeout=0):
                pass


@pytest.mark.parametrize("kind", ["http", "ws"])
async def test_the_token_comes_from_the_address_or_the_environment(kind, tmp_path, monkeypatch):
    with fresh_address(kind, tmp_path) as address:
        bare = address.partition("?")[0]
        for wrong in (bare, address.replace(TOKEN, SECRET)):
            message = await refusal(wrong)
            assert "Authentication failed" in message
            assert "LIBSQL_AUTH_TOKEN" in message
        monkeypatch.setenv("LIBSQL_AUTH_TOKEN", SECRET)
        await refusal(bare)
        await add_session(f"{bare}?authToken={quote(TOKEN)}", "from the address")
        monkeypatch.setenv("LIBSQL_AUTH_TOKEN", f"{TOKEN}\n")
        await add_session(f"libsql://{urlsplit(bare).netloc}?tls=0", "from the environment")


@pytest.mark.parametrize("kind", ["postgres", "libsql+file", "http"])
async def test_many_create_the_tables_at_once_and_a_newer_format_is_refused(kind, tmp_path):
    with fresh_address(kind, tmp_path) as address:
        async with anyio.create_task_group() as tasks:
            for name in "abcdef":
                tasks.start_soon(add_session, address, name)
        async with open_database(address) as database:
            assert await database.read(Statement("SELECT COUNT(*) FROM sessions")) == [[(6,)]]
            upgrade = Statement("UPDATE open_scaffold_format SET version = version + 1 RETURNING version")
            assert await database.write(Batch([upgrade])) == [(3,)]
        assert "Upgrade open-scaffold" in await refusal(address, FormatError)


async def test_a_users_own_tables_and_settings_are_left_alone(postgres):
    sql(postgres, "CREATE TABLE sessions AS SELECT 'mine' AS id")
    for setting in ("default_transaction_isolation = serializable", "standard_conforming_strings = off"):
        sql(postgres, f"ALTER DATABASE {postgres.rpartition('/')[2]} SET {setting}")
    sql(postgres, f"ALTER DATABASE {postgres.rpartition('/')[2]} SET synchronous_commit = off")
    await add_session(postgres, "back\\slash")
    async with open_database(postgres) as database:
        assert len(unwrap(await EventStoreLive(database).read("back\\slash"))) == 1
        assert await database.write(Batch([Statement("SELECT current_setting('synchronous_commit')")])) == [("on",)]
    assert sql(postgres, "SELECT * FROM sessions") == [("mine",)]


async def test_tables_of_our_names_that_are_not_ours_are_refused(postgres, tmp_path):
    sql(postgres, "CREATE SCHEMA open_scaffold CREATE TABLE notes ()")
    assert "another program's" in await refusal(postgres)
    with fresh_address("http", tmp_path) as address, closing(sqlite3.connect(next(tmp_path.glob("*.db")))) as theirs:
        theirs.execute("CREATE TABLE sessions (id)")
        assert "another program's table 'sessions'" in await refusal(address)
        theirs.execute("ALTER TABLE sessions RENAME TO visits")
        await add_session(address)


async def test_a_user_who_may_not_create_a_schema_can_be_given_one(postgres):
    name = postgres.rpartition("/")[2]
    sql(postgres, f"CREATE USER {name} PASSWORD '{SECRET}@/%'")
    address = postgres.replace(f"{USER}:{shared_server().password}", f"{name}:{SECRET}%40%2F%25")
    assert "Grant this user CREATE" in await refusal(address)
    sql(postgres, f"CREATE SCHEMA open_scaffold AUTHORIZATION {name}")
    await add_session(address)


async def test_a_database_that_cannot_hold_all_text_is_refused():
    with shared_server().database("TEMPLATE template0 ENCODING 'LATIN1'") as address:
        assert "ENCODING 'UTF8'" in await refusal(address)


async def test_one_file_serves_the_local_driver_and_libsql_in_turn(tmp_path):
    path = tmp_path / "a b.db"
    for number, address in enumerate([path, "libsql+file:a b.db", path, f"libsql+file://{quote(str(path))}"]):
        await add_session(address, f"s{number}")
    assert await check_database(path) == []
    async with open_database(path) as database:
        assert await database.read(Statement("SELECT COUNT(*) FROM sessions")) == [[(4,)]]
    assert "does not exist" in await refusal("libsql+file:missing/a.db")


@pytest.mark.parametrize(("form", "instead"), [(SERVERS[0], "pg_dump"), (SERVERS[1], "own backups")])
async def test_data_care_says_what_to_use_on_a_server(form, instead):
    address = form.format(SECRET, "127.0.0.1")
    calls = [backup_database(address, "b.db"), restore_database("b.db", address)]
    for call in [*calls, vacuum_database(address), check_database(address)]:
        with pytest.raises(ConfigError, match=instead) as raised:
            await call
        assert SECRET not in str(raised.value)


@pytest.mark.parametrize(("extra", "library"), [("postgres", "psycopg"), ("libsql", "libsql_client")])
async def test_a_missing_extra_is_named(extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"open_scaffold.layers.sql.{extra}.link", raising=False)
    assert f"open-scaffold[{extra}]" in await refusal(f"{extra}://")
