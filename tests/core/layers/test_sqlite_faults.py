import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import anyio
import pytest

from open_scaffold.domain.errors import SessionBusy, StoreError
from open_scaffold.domain.session import Letter
from open_scaffold.layers.care import check_database
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold.layers.sql.driver import Statement
from open_scaffold.layers.sql.sqlite.connection import CHANGES_KEPT
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession
from open_scaffold_testing.samples import NOON, sample_events, sample_info, sample_session


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


@pytest.fixture
async def store(path):
    async with open_database(path) as database:
        yield EventStoreLive(database)


def extend(store, lease, position, value="x"):
    events = sample_events(lease.session_id, position, position + 1, value)
    return store.append(lease, events, sample_info(lease.session_id, position + 1))


@contextmanager
def locked_by_another_program(path):
    program = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('BEGIN IMMEDIATE'); print(); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", program, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as rival:
        rival.stdout.readline()
        try:
            yield
        finally:
            rival.communicate(b"\n")


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


WRITE_FOR_EVER = """
import itertools, os, sys, anyio
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold_testing.samples import *

async def main():
    async with open_database(sys.argv[1]) as database:
        store = EventStoreLive(database)
        lease = (await store.begin(sample_session("s"))).unwrap()
        if os.fork() == 0:  # a child that outlives the kill, until its input ends
            os.close(1)
            os.read(0, 1)
            os._exit(0)
        for length in itertools.count(2):
            (await store.append(lease, sample_events("s", length - 1, length), sample_info("s", length))).unwrap()
            print(length, flush=True)

anyio.run(main)
"""


async def test_after_a_kill_nothing_is_lost_and_the_session_is_free_at_once(path, store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITE_FOR_EVER, path], **pipes) as writer:
        try:
            confirmed = [writer.stdout.readline() for _ in range(20)]
            assert unwrap(await store.get("s")).status == "running"
            assert isinstance((await store.acquire("s")).failure(), SessionBusy)
        finally:
            writer.send_signal(signal.SIGKILL)
        confirmed += writer.stdout.readlines()
        writer.wait()
        [info] = unwrap(await store.ready(["flow"], NOON, 1)).sessions
        assert info.status == "interrupted"
        assert len(unwrap(await store.read("s"))) == info.length >= int(confirmed[-1])
        unwrap(await extend(store, unwrap(await store.acquire("s")), info.length))
    assert await check_database(path) == []
    assert len(list(path.parent.glob("*-owner-*"))) == 1


async def test_closing_frees_the_leases_and_watchers_hear_of_it(path, store):
    send, reported = anyio.create_memory_object_stream(10)
    with send, reported:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.watch, send.send_nowait)
            unwrap(await store.create([sample_session("own write")]))
            async with open_database(path) as other:
                unwrap(await EventStoreLive(other).begin(sample_session("s")))
                assert await reported.receive() == "s"
            assert await reported.receive() == "s"
            tasks.cancel_scope.cancel()
    unwrap(await store.acquire("s"))


async def test_a_watcher_that_fell_far_behind_misses_nothing(path, store):
    async with open_database(path) as other:
        unwrap(await EventStoreLive(other).create([sample_session("early")]))
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executemany("INSERT INTO changes VALUES (NULL, 'x', 'noise')", [()] * CHANGES_KEPT)
    async with open_database(path) as other:
        unwrap(await EventStoreLive(other).create([sample_session("late")]))
        assert (await other.read(Statement("SELECT 1 FROM changes WHERE session_id = 'early'"))) == [[]]
    with anyio.CancelScope() as scope:
        await store.watch(lambda session_id: session_id == "early" and scope.cancel())
    assert scope.cancelled_caught


async def test_a_lock_is_waited_for_while_the_loop_and_readers_go_on(path, store):
    lease = unwrap(await store.begin(sample_session("s")))
    async with anyio.create_task_group() as tasks:
        with locked_by_another_program(path):
            tasks.start_soon(extend, store, lease, 1)
            await anyio.sleep(0.05)
            assert unwrap(await store.get("s")).length == 1
    assert unwrap(await store.get("s")).length == 2


async def test_a_lock_that_stays_is_an_error_and_a_failed_release_is_made_up_for(path):
    async with open_database(path, lock_timeout=0.02) as database:
        store = EventStoreLive(database)
        lease = unwrap(await store.begin(sample_session("s")))
        with locked_by_another_program(path):
            assert (await extend(store, lease, 1)).failure().code == "STORE_LOCKED"
            assert (await store.release(lease)).failure().code == "STORE_LOCKED"
        unwrap(await extend(store, unwrap(await store.acquire("s")), 1))


async def test_a_write_that_does_not_fit_fails_alone_and_succeeds_once_there_is_room(path, store):
    big, small = [unwrap(await store.begin(sample_session(name))) for name in ("big", "small")]
    value, outcomes = os.urandom(420_000).hex(), {}

    async def write(lease, value):
        events = sample_events(lease.session_id, 1, 8, value)
        outcomes[lease] = await store.append(lease, events, sample_info(lease.session_id, 8))

    with files_limited_to(300_000):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write, big, value)
            tasks.start_soon(write, small, "x")
    assert isinstance(outcomes[big].failure(), StoreError)
    assert [unwrap(await store.get(name)).length for name in ("big", "small")] == [1, 8]
    await write(big, value)
    assert unwrap(await store.read("big", 7))[0].payload.value == value
    assert await check_database(path) == []


async def test_a_value_that_sqlite_cannot_take_fails_alone(store):
    lease = unwrap(await store.begin(sample_session("s")))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(extend, store, lease, 1)
        assert isinstance((await store.post("\ud800", Letter("k", "pause"))).failure(), StoreError)
    assert unwrap(await store.get("s")).length == 2


async def test_a_value_that_is_not_json_is_refused(store):
    session = NewSession(sample_info("s", 1), sample_events("s", 0, 1, object()))
    assert (await store.create([session])).failure().code == "INVALID_INPUT"


async def test_a_cancelled_append_can_be_repeated(store):
    lease = unwrap(await store.begin(sample_session("s")))
    with anyio.CancelScope() as scope:
        scope.cancel()
        await extend(store, lease, 1)
    unwrap(await extend(store, lease, 1))
    assert [event.position for event in unwrap(await store.read("s"))] == [0, 1]


async def test_a_cancelled_acquire_keeps_no_lease_and_takes_none_away(store):
    unwrap(await store.create([sample_session("free")]))
    held = unwrap(await store.begin(sample_session("held")))
    for name in ("free", "held"):
        with anyio.CancelScope() as scope:
            scope.cancel()
            await store.acquire(name)
    unwrap(await extend(store, held, 1))
    unwrap(await store.acquire("free"))
    unwrap(await extend(store, held, 2))


async def test_a_task_that_computes_does_not_starve_commits(store):
    slices = 0

    async def compute():
        nonlocal slices
        while True:
            until = time.thread_time() + 0.002
            while time.thread_time() < until:
                pass
            slices += 1
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(compute)
        lease = unwrap(await store.begin(sample_session("s")))
        for position in range(1, 5):
            unwrap(await extend(store, lease, position))
        tasks.cancel_scope.cancel()
    assert slices < 2000  # starved, five commits let tens of thousands pass
