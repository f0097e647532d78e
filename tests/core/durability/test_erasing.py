"""An erasure leaves nothing of a session, and takes nothing of another."""

import sqlite3
import sys
from contextlib import closing

import anyio
import pytest

from open_scaffold import (
    ConfigError,
    InMemoryEventStore,
    InvalidInput,
    SessionNotFound,
    StoreError,
    agent,
    context,
    durable,
    human,
    open_runtime,
    run,
)
from open_scaffold.providers import FunctionProvider
from open_scaffold.services import unwrap
from tests.core.layers.addresses import fresh_address

SECRET = "zq-private"
echo = agent("echo", model="fake:echo")


@durable
async def inner(text: str) -> str:
    return await context().run(echo, f"inner {text}")


@durable
async def outer(text: str) -> str:
    await context().run(echo, text)
    await context().run(inner, text)
    await context().ask(human.approval("Go on?"))
    return text


@durable
async def twice(text: str) -> str:
    return await context().run(echo, f"inner {text}") + await context().run(echo, f"inner {text}")


def opened(database, reply="reply", **options):
    return open_runtime(database, providers={"fake": FunctionProvider(lambda request: reply)}, **options)


def files_with(text, folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


async def recorded(runtime):
    return len(unwrap(await runtime.recorder.list()))


async def ids(runtime):
    return {info.id for info in await runtime.sessions.list()}


async def customer(runtime):
    """A session with a child, a letter, a label, a fork, and a fork whose own source was deleted."""
    sessions = runtime.sessions
    await run(outer, SECRET, runtime=runtime, session_id=SECRET, metadata={"who": SECRET})
    await sessions.signal(SECRET, SECRET, name="note")
    await sessions.fork(SECRET)
    between = await sessions.fork(SECRET)
    await sessions.fork(between.id, between.forked_at)
    await sessions.delete(between.id)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("kind", ["file", "http", "postgres", "memory", "folder"])
async def test_it_takes_all_of_one_session_and_nothing_of_another(kind, tmp_path):
    options = {"memory": {"store": InMemoryEventStore()}, "folder": {"recordings": tmp_path / "kept"}}.get(kind, {})
    with fresh_address("file" if options else kind, tmp_path) as address:
        async with opened(address, **options) as runtime:
            sessions = runtime.sessions
            await run(inner, "public", runtime=runtime, session_id="other")
            await customer(runtime)
            (child,) = await sessions.list(parent=SECRET)
            with pytest.raises(InvalidInput, match="Erase that one"):
                await sessions.erase(child.id)
            planned = await sessions.erase(SECRET, dry_run=True)
            assert (len(planned), await recorded(runtime)) == (4, 3)
            assert await sessions.erase(SECRET) == planned
            assert (await ids(runtime), await recorded(runtime)) == ({"other"}, 1)
            if kind != "http":
                assert files_with(SECRET, tmp_path) == files_with(child.id, tmp_path) == []
            with pytest.raises(SessionNotFound):
                await sessions.erase(SECRET)


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize(("mode", "flow"), [("live", inner), ("auto", twice)])
async def test_an_equal_recording_of_another_session_still_plays(mode, flow, in_folder, tmp_path):
    database, folder = tmp_path / "a.db", tmp_path / "kept" if in_folder else None
    async with opened(database, "first", recordings=folder) as runtime:
        await run(inner, "hi", runtime=runtime, session_id="other")
    async with opened(database, SECRET, recordings=folder, mode=mode) as runtime:
        await run(flow, "hi", runtime=runtime, session_id="s")
        key = unwrap(await runtime.recorder.list())[0].key
        assert SECRET in str(unwrap(await runtime.recorder.load(key)))
        await runtime.sessions.erase("s")
        assert SECRET not in str(unwrap(await runtime.recorder.load(key)))
    assert files_with(SECRET, tmp_path) == []
    async with opened(database, recordings=folder, mode="playback") as runtime:
        assert (await run(inner, "hi", runtime=runtime)).state.output == "first"
        started = await runtime.sessions.wait_for("other", "agent:started")
        assert "inner hi" in str(await runtime.sessions.prompt("other", started.position))


async def test_a_fork_leaves_its_source_whole_and_a_reused_id_takes_no_older_fork():
    async with opened(":memory:") as runtime:
        sessions = runtime.sessions
        await run(outer, "hi", runtime=runtime, session_id="s")
        before, fork, sibling = await sessions.events("s"), await sessions.fork("s"), await sessions.fork("s")
        assert [info.id for info in await sessions.erase(fork.id)] == [fork.id]
        assert (await sessions.events("s"), await recorded(runtime)) == (before, 2)
        await sessions.delete("s")
        await run(outer, "hi", runtime=runtime, session_id="s")
        await sessions.erase("s")
        assert await ids(runtime) == {sibling.id}


async def test_the_id_of_a_deleted_session_erases_the_recordings_that_it_left():
    async with opened(":memory:") as runtime:
        await run(inner, "hi", runtime=runtime, session_id="s")
        await runtime.sessions.delete("s")
        assert await recorded(runtime) == 1
        assert (await runtime.sessions.erase("s"), await recorded(runtime)) == ([], 0)


async def test_a_runtime_with_a_folder_erases_the_recordings_in_its_database_too(tmp_path):
    async with opened(tmp_path / "a.db") as runtime:
        await run(inner, "hi", runtime=runtime, session_id="s")
    async with opened(tmp_path / "a.db", recordings=tmp_path / "kept") as runtime:
        await runtime.sessions.erase("s")
    async with opened(tmp_path / "a.db") as runtime:
        assert await recorded(runtime) == 0


async def test_one_that_is_killed_or_held_up_finishes_when_repeated(tmp_path):
    database = tmp_path / "a.db"
    async with opened(database, lock_timeout=0.2) as runtime:
        await customer(runtime)
        script = (
            "import anyio, sys, open_scaffold\n"
            "async def main():\n"
            "    async with open_scaffold.open_runtime(sys.argv[1]) as runtime:\n"
            "        await runtime.sessions.erase(sys.argv[2])\n"
            "anyio.run(main)"
        )
        with closing(sqlite3.connect(database, isolation_level=None)) as reader:
            reader.execute("BEGIN")  # It keeps the erasure from ending, so the kill cannot come late.
            reader.execute("SELECT * FROM sessions").fetchall()
            async with await anyio.open_process([sys.executable, "-c", script, str(database), SECRET]) as process:
                with anyio.fail_after(60):
                    while await ids(runtime):
                        await anyio.sleep(0.01)
                process.kill()
    assert files_with(SECRET, tmp_path)
    async with opened(database, lock_timeout=0.2) as runtime:
        with closing(sqlite3.connect(database, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM sessions").fetchall()
            with pytest.raises(StoreError, match="erase again"):
                await runtime.sessions.erase(SECRET)
        assert await runtime.sessions.erase(SECRET) == []
        assert files_with(SECRET, tmp_path) == []


async def test_a_missing_power_is_named_before_anything_is_removed():
    class OldStore(InMemoryEventStore):
        scrub = None

    for options, method in (({"store": OldStore()}, "scrub"), ({"recorder": object()}, "erase")):
        async with opened(":memory:", **options) as runtime:
            await runtime.sessions.start("any", session_id="s")
            with pytest.raises(ConfigError, match=f"async def {method}"):
                await runtime.sessions.erase("s")
            assert await ids(runtime) == {"s"}


async def test_a_runtime_can_keep_no_recordings():
    async with opened(":memory:", record=False) as runtime:
        assert (await run(inner, "hi", runtime=runtime)).state.output == "reply"
        assert await recorded(runtime) == 0
