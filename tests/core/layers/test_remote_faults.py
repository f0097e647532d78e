"""Lost requests, lost replies and outages, between a store and its server."""

import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import anyio
import psycopg
import pytest
from anyio import to_thread

from open_scaffold import SessionBusy, SessionExists
from open_scaffold.domain.session import Letter
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold.layers.sql.driver import Statement
from open_scaffold.layers.sql.remote import keeper
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import SessionQuery
from open_scaffold_testing.samples import sample_events, sample_fork, sample_info, sample_session
from tests.core.layers.addresses import fresh_address
from tests.core.layers.relay import relay_to
from tests.support.postgres import postgres_server, sql

only_postgres = pytest.mark.parametrize("address", ["postgres"], indirect=True)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["postgres", "http"])
def address(request, tmp_path):
    with fresh_address(request.param, tmp_path) as address:
        yield address


@pytest.fixture
def relay(address):
    with relay_to(address) as relay:
        yield relay


@asynccontextmanager
async def store_on(address, **settings):
    async with open_database(address, **settings) as database:
        yield EventStoreLive(database)


@asynccontextmanager
async def watching(store):
    reported = set()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(store.watch, reported.add)
        yield reported
        tasks.cancel_scope.cancel()


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


async def until_status(store, session_id, status):
    with anyio.fail_after(60):
        while unwrap(await store.get(session_id)).status != status:
            await anyio.sleep(0.02)


def extend(store, lease, start):
    id = lease.session_id
    return store.append(lease, sample_events(id, start, start + 1), sample_info(id, start + 1))


async def side_by_side(*calls):
    results = [None] * len(calls)

    async def make(index):
        results[index] = await calls[index]

    async with anyio.create_task_group() as tasks:
        for index in range(len(calls)):
            tasks.start_soon(make, index)
    return results


@pytest.mark.parametrize("what", ["request", "reply"])
async def test_every_write_is_made_once_and_gives_its_true_outcome(relay, what):
    async def despite_a_loss(call):
        relay.lose(what, "marked")
        result = await call
        assert relay.sprung.is_set()
        return result

    async with store_on(relay.address) as store:
        lease = unwrap(await despite_a_loss(store.begin(sample_session("marked"))))
        assert unwrap(await despite_a_loss(store.post("marked", Letter("k", "signal")))) is True
        assert unwrap(await despite_a_loss(store.post("marked", Letter("k", "signal")))) is False
        assert unwrap(await despite_a_loss(extend(store, lease, 1))) is True
        assert unwrap(await despite_a_loss(store.release(lease))) is True
        lease = unwrap(await despite_a_loss(store.acquire("marked")))
        assert type((await despite_a_loss(store.acquire("marked"))).failure()) is SessionBusy
        unwrap(await extend(store, lease, 2))
        unwrap(await despite_a_loss(store.create([sample_fork("fork", "marked", 3)])))
        assert type((await despite_a_loss(store.create([sample_session("marked")]))).failure()) is SessionExists
        unwrap(await store.release(lease))
        assert len(unwrap(await despite_a_loss(store.inbox("marked")))) == 1
        unwrap(await despite_a_loss(store.delete("marked")))
        assert [event.id for event in unwrap(await store.read("fork"))][-2:] == ["marked-2", "fork-3"]


async def test_a_group_whose_reply_is_lost_still_has_one_winner(relay):
    async with store_on(relay.address) as store:
        unwrap(await store.create([sample_session("marked")]))
        relay.lose("reply", "marked")
        results = await side_by_side(*(store.acquire("marked") for _ in range(3)))
        assert relay.sprung.is_set()
        assert [result.value_or(None) is not None for result in results] == [True, False, False]


async def test_a_request_that_arrives_after_its_repeat_writes_nothing(relay):
    async with store_on(relay.address) as store:
        unwrap(await store.create([sample_session("marked")]))
        relay.lose("time", "marked")
        unwrap(await store.release(unwrap(await store.acquire("marked"))))
        relay.let_through.set()
        await until(relay.answered.is_set)
        assert unwrap(await store.get("marked")).status == "interrupted"


async def test_an_outage_past_the_timeout_says_so_and_strands_no_lease(relay):
    async with store_on(relay.address, lock_timeout=0.2) as store:
        relay.lose("reply", "marked", stay_down=True)
        assert (await store.begin(sample_session("marked"))).failure().code == "STORE_IN_DOUBT"
        for error in ((await store.get("marked")).failure(), (await store.delete("other")).failure()):
            assert (error.code, error.retryable) == ("STORE_UNREACHABLE", True)
        relay.mend()
        await until_status(store, "marked", "interrupted")


async def test_a_watcher_hears_of_what_was_written_while_it_was_cut_off(address, relay):
    async with store_on(relay.address) as store, store_on(address) as peer, watching(store) as reported:
        unwrap(await peer.create([sample_session("untouched"), sample_session("deleted")]))
        await until(lambda: len(reported) == 2)
        reported.clear()
        relay.cut()
        unwrap(await peer.create([sample_session("created")]))
        unwrap(await peer.delete("deleted"))
        relay.mend()
        await until(lambda: len(reported) >= 2)
        assert reported == {"created", "deleted"}


async def test_old_commits_are_pruned_and_a_watcher_that_missed_them_reports_all(address, relay, monkeypatch):
    monkeypatch.setattr(keeper, "COMMITS_KEPT", 0.0)
    monkeypatch.setattr(keeper, "_PRUNE_EVERY", 0.05)
    async with store_on(relay.address) as store, open_database(address) as database, watching(store) as reported:
        relay.cut()
        for name in "abc":
            unwrap(await EventStoreLive(database).create([sample_session(name)]))
        with anyio.fail_after(60):
            while await database.read(Statement("SELECT sessions FROM commits")) != [[('["c"]',)]]:
                await anyio.sleep(0.02)
        relay.mend()
        await until(lambda: reported == set("abc"))


async def test_closing_frees_the_leases_and_says_so(address):
    async with store_on(address) as store, watching(store) as reported:
        async with store_on(address) as peer:
            unwrap(await peer.begin(sample_session("s")))
            await until(lambda: reported)
            reported.clear()
        assert unwrap(await store.get("s")).status == "interrupted"
        await until(lambda: reported)


async def test_closing_during_an_outage_does_not_wait_for_it(relay):
    with anyio.fail_after(60):
        async with store_on(relay.address, lock_timeout=3600) as store:
            lease = unwrap(await store.begin(sample_session("s")))
            relay.cut()
            with anyio.move_on_after(0.1) as waiting:
                await side_by_side(extend(store, lease, 1), store.get("s"))
    assert waiting.cancelled_caught


HOLDER = """
import anyio, os, sys, time
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold_testing.samples import sample_session

async def hold():
    async with open_database(sys.argv[1]) as database:
        (await EventStoreLive(database).begin(sample_session("s"))).unwrap()
        if child := os.fork():
            print(child, flush=True)
        time.sleep(600)

anyio.run(hold)
"""


@only_postgres
async def test_a_killed_process_frees_its_leases_without_their_expiry(address, monkeypatch):
    monkeypatch.setattr(keeper, "LEASE", 3600.0)
    with subprocess.Popen([sys.executable, "-c", HOLDER, address], stdout=subprocess.PIPE) as holder:
        child = int(await to_thread.run_sync(holder.stdout.readline))
        try:
            async with store_on(address) as store, watching(store) as reported:
                assert type((await store.acquire("s")).failure()) is SessionBusy
                holder.kill()
                await until(lambda: reported)
                unwrap(await store.acquire("s"))
        finally:
            holder.kill()
            os.kill(child, signal.SIGKILL)


@only_postgres
async def test_a_locked_row_is_waited_for_and_then_named(address):
    async with store_on(address, lock_timeout=0.2) as store:
        lease = unwrap(await store.begin(sample_session("a")))
        with psycopg.connect(address) as other:
            other.execute("SELECT FROM open_scaffold.sessions WHERE id = 'a' FOR UPDATE")
            assert (await extend(store, lease, 1)).failure().code == "STORE_LOCKED"
            assert unwrap(await store.get("a")).length == 1
        unwrap(await extend(store, lease, 1))


async def test_a_commit_whose_notification_fails_is_not_made_again():
    """All who notify share one lock. Here an application holds it, while its commit waits for a missing standby."""
    with postgres_server() as server:
        address = server.address()
        sql(address, "ALTER SYSTEM SET synchronous_commit = local")
        sql(address, "ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        server.restart()
        async with store_on(address, lock_timeout=0.2) as store:
            with closing(psycopg.connect(address)) as other:
                other.pgconn.send_query(b"SET synchronous_commit = on; CREATE TABLE theirs (); NOTIFY theirs")
                await until(lambda: sql(address, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
                lease = unwrap(await store.begin(sample_session("a")))
                unwrap(await extend(store, lease, 1))
                assert unwrap(await store.get("a")).length == 2


@only_postgres
async def test_peers_that_write_the_same_sessions_in_other_orders_never_deadlock(address):
    names = [f"s{number}" for number in range(40)]
    async with store_on(address) as store, store_on(address) as peer:
        unwrap(await store.create([sample_session("source"), *(sample_fork(name, "source", 1) for name in names)]))
        unwrap(await store.delete("source"))
        for turn in range(10):
            posts = [store.post(name, Letter(f"k{turn}", "signal")) for name in names]
            posts += [peer.post(name, Letter(f"other{turn}", "signal")) for name in reversed(names)]
            assert all(map(unwrap, await side_by_side(*posts)))
        deletes = [deleter.delete(name) for deleter, name in zip([store, peer] * 20, names, strict=True)]
        assert not any(map(unwrap, await side_by_side(*deletes)))
    assert sql(address, "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()") == [(0,)]
    assert sql(address, "SELECT COUNT(*) FROM open_scaffold.chunks") == [(0,)]


async def test_writes_at_one_time_share_a_commit(address):
    async with open_database(address) as database:
        store = EventStoreLive(database)
        await side_by_side(*(store.begin(sample_session(f"s{number}")) for number in range(100)))
        assert (database.commits, len(unwrap(await store.list(SessionQuery())))) == (1, 100)


async def test_text_stays_text(address):
    names = ["it's", "back\\slash\\", "'); DROP TABLE sessions; --", "? $1 %s", "🦦 é", "\\x00"]
    async with store_on(address) as store:
        unwrap(await store.create([sample_session(name, workflow=name) for name in names]))
        for name in names:
            unwrap(await store.post(name, letter := Letter(name, "signal", f"{name}\0")))
            assert unwrap(await store.inbox(name)) == [letter]
            assert [info.id for info in unwrap(await store.list(SessionQuery(workflow=name, id_prefix=name)))] == [name]
        cut_short, surrogate, sound = await side_by_side(*map(store.get, ["it's\0", "\ud800", "it's"]))
        assert (cut_short.failure().code, surrogate.failure().retryable) == ("SESSION_NOT_FOUND", False)
        assert unwrap(sound).id == "it's"


@pytest.mark.parametrize("address", ["postgres", "ws"], indirect=True)
async def test_an_event_of_megabytes_comes_back(address):
    events = sample_events("s", 1, 2, os.urandom(4_000_000).hex())
    async with store_on(address) as store:
        unwrap(await store.append(unwrap(await store.begin(sample_session("s"))), events, sample_info("s", 2)))
        assert unwrap(await store.read("s", 1)) == events
