"""Reaching PostgreSQL through a pooler, and as a user who does not own the tables."""

import re
from contextlib import ExitStack
from urllib.parse import quote

import psycopg
import pytest

from open_scaffold import ConfigError, StoreError, open_runtime, run
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql.driver import Batch, Statement
from tests.core.layers.test_remote_opening import add_session
from tests.support.flows import collect, one_phase
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import USER, shared_server, sql

LEFT_BEHIND = """SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT nspname FROM pg_namespace WHERE nspname = 'open_scaffold'"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def postgres():
    with shared_server().database() as address:
        yield address


@pytest.fixture
def second(postgres):
    """The address of a user with no grants, and its name as SQL."""
    name = f"Second {postgres.rpartition('/')[2]}"
    sql(postgres, f"CREATE USER \"{name}\" PASSWORD 'theirs'")
    return f"postgresql://{quote(name)}:theirs@{postgres.partition('@')[2]}", f'"{name}"'


async def refusal(address, **options):
    with pytest.raises(ConfigError) as raised:
        async with open_database(address, **options):
            pass
    return raised.value.message


def grants(message):
    return message[message.index("GRANT ") :]


def on_each_server_connection(pooled, count, statement):
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(pooled)) for _ in range(count)]
        return [row for client in clients for row in client.execute(statement).fetchall()]


async def run_a_workflow(address):
    async with open_runtime(address) as runtime:
        await run(one_phase(run=collect(lambda state: 1)), runtime=runtime, session_id="ran")
    assert sql(address, "SELECT status FROM open_scaffold.sessions WHERE id = 'ran'") == [("completed",)]


@pytest.mark.parametrize(("size", "round_robin"), [(1, 0), (3, 0), (2, 1)])
async def test_a_pool_in_transaction_mode_is_refused_and_left_as_it_was(postgres, size, round_robin):
    with pgbouncer(postgres, "transaction", default_pool_size=size, server_round_robin=round_robin) as pooled:
        assert on_each_server_connection(pooled, size, LEFT_BEHIND) == []
        for read_only in (False, True):
            message = await refusal(pooled, read_only=read_only)
            assert "transaction or statement mode" in message
            assert shared_server().password not in message
        assert on_each_server_connection(pooled, size, LEFT_BEHIND) == []
    assert re.findall(r"postgresql://\S+", message) == [postgres.replace(f":{shared_server().password}", "")]


async def test_a_pool_in_statement_mode_is_refused(postgres):
    with pgbouncer(postgres, "statement") as pooled:
        assert f"postgresql://{USER}@" in await refusal(pooled)


async def test_a_pool_in_session_mode_works_and_keeps_nothing_of_ours(postgres):
    with pgbouncer(postgres, "session", default_pool_size=4) as pooled:
        await run_a_workflow(pooled)
        assert on_each_server_connection(pooled, 4, LEFT_BEHIND) == [("open_scaffold",)] * 4


@pytest.mark.parametrize("before", ["nothing", "a schema", "tables"])
async def test_the_grants_that_a_user_is_given_make_it_work(postgres, second, before):
    address, _ = second
    if before == "a schema":
        sql(postgres, "CREATE SCHEMA open_scaffold")
    elif before == "tables":
        await add_session(postgres)
    sql(postgres, grants(await refusal(address)))
    await run_a_workflow(address)


async def test_a_user_who_may_not_connect_is_given_that_grant(postgres, second):
    address, _ = second
    sql(postgres, f"REVOKE CONNECT ON DATABASE {postgres.rpartition('/')[2]} FROM PUBLIC")
    sql(postgres, grants(await refusal(address)))
    assert sql(address, "SELECT 1") == [(1,)]


async def test_only_what_is_lacking_is_asked_for(postgres, second):
    address, user = second
    await add_session(postgres)
    sql(postgres, grants(await refusal(address)))
    sql(postgres, f"REVOKE INSERT ON open_scaffold.owners FROM {user}")
    assert grants(await refusal(address)) == f"GRANT INSERT ON TABLE open_scaffold.owners TO {user};"


async def test_a_reader_is_given_the_grants_to_read_and_on_writing_the_rest(postgres, second):
    address, _ = second
    await add_session(postgres)
    to_read = grants(await refusal(address, read_only=True))
    assert re.findall(r"GRANT (.*?) ON", to_read) == ["USAGE", "SELECT"]
    sql(postgres, to_read)
    async with open_database(address) as database:
        assert await database.read(Statement("SELECT COUNT(*) FROM sessions")) == [[(1,)]]
        with pytest.raises(StoreError, match="reading only") as raised:
            await database.write(Batch([Statement("DELETE FROM sessions")]))
    assert raised.value.code == "STORE_READ_ONLY"
    assert re.findall(r"GRANT (.*?) ON", raised.value.message) == ["INSERT, UPDATE, DELETE"]
    sql(postgres, grants(raised.value.message))
    await run_a_workflow(address)
