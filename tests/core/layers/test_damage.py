"""One damaged row harms its own session at most, on every SQL store."""

import anyio
import pytest

from open_scaffold import RecordingNotFound, StoreError, compute_state_at, resume, run
from open_scaffold.care import check_database
from open_scaffold.engine.log.history import CURSOR, STATE
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql.driver import Batch, Statement
from tests.core.durability.parts import counting
from tests.core.layers.addresses import fresh_address
from tests.support.flows import blog, scripted

OF_BAD = "log = (SELECT log FROM sessions WHERE id = 'bad')"
SUMMARY = "UPDATE sessions SET info = substr(info, 1, 20) WHERE id = 'bad'"
CHUNK = f"UPDATE chunks SET data = substr(data, 1, 20) WHERE {OF_BAD}"
LETTER = (
    "UPDATE sessions SET posted = 1 WHERE id = 'bad'",
    "INSERT INTO letters SELECT log, 1, 'key', '{\"ke' FROM sessions WHERE id = 'bad'",
)
UNRUNNABLE = {"chunk": [CHUNK], "letter": LETTER, "summary and chunk": [SUMMARY, CHUNK]}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["file", "libsql+file", "http", "postgres"])
def address(request, tmp_path):
    with fresh_address(request.param, tmp_path) as address:
        yield address


async def damage(address, *statements):
    async with open_database(address) as database:
        assert await database.write(Batch([Statement(sql, guard=True) for sql in statements])) is not None


async def named_by_check(address, words):
    """Only a file can be checked."""
    return not str(address).startswith("/") or any(words in problem for problem in await check_database(address))


async def until_waiting(sessions, *ids):
    with anyio.fail_after(30):
        for id in ids:
            await sessions.wait_for(id, "input:requested")


@pytest.mark.parametrize("harm", UNRUNNABLE)
async def test_a_worker_takes_the_others_and_leaves_a_damaged_session_alone(address, harm, caplog):
    async with scripted(database=address) as runtime:
        sessions = runtime.sessions
        for id in ("bad", "a", "b"):
            await sessions.start("blog", "otters", session_id=id)
        await damage(address, *UNRUNNABLE[harm])
        assert await named_by_check(address, "Session 'bad'")
        async with runtime.worker([blog], concurrency=1):
            await until_waiting(sessions, "a", "b")
        assert caplog.text.count("Session bad of 'blog' cannot be run") == 1
        assert [info.id for info in await sessions.list()] == ["b", "a", "bad"]
        with pytest.raises(StoreError, match="damaged"):
            await resume(blog, "bad", runtime=runtime)
        await sessions.delete("bad")
        assert [info.id for info in await sessions.list()] == ["b", "a"]
        assert not str(address).startswith("/") or await check_database(address) == []


async def rebuilds(address, harm, caplog):
    async with scripted(database=address) as runtime:
        sessions = runtime.sessions
        await run(blog, "otters", runtime=runtime, session_id="bad", metadata={"user": 1})
        await sessions.fork("bad")
        before = await sessions.list()
        await damage(address, harm)
        assert await named_by_check(address, "Session 'bad': its summary")
        assert await sessions.list() == before == await sessions.list(metadata={"user": 1})
        assert await sessions.get("bad") == before[1]
        assert caplog.text.count("session bad is damaged, and was rebuilt") == 1
        await sessions.respond("bad", True)
        assert not str(address).startswith("/") or not await named_by_check(address, "'bad'")
        assert (await resume(blog, "bad", runtime=runtime)).state.approved


async def test_a_damaged_summary_is_rebuilt_from_the_log(address, caplog):
    await rebuilds(address, "UPDATE sessions SET info = substr(info, 1, 20)", caplog)


@pytest.mark.parametrize(
    "info",
    [
        "replace(info, 'user', CAST(x'75ff' AS TEXT))",
        "x'00ff'",
        "json_set(info, '$.workflow', 'other')",
        "json_set(info, '$.id', 'other')",
        "json_set(info, '$.status', 'completed')",
        "json_set(info, '$.length', 2)",
    ],
)
async def test_so_is_one_that_is_no_text_or_disagrees_with_its_row(tmp_path, info, caplog):
    await rebuilds(tmp_path / "x.db", f"UPDATE sessions SET info = {info}", caplog)


async def test_a_damaged_recording_counts_as_not_recorded(address):
    async with scripted(database=address, mode="live") as runtime:
        await run(blog, "otters", runtime=runtime)
        await run(blog, "voles", runtime=runtime)
    await damage(address, "UPDATE recordings SET data = substr(data, 1, 9) WHERE number = 1")
    assert await named_by_check(address, "Recording")
    async with scripted(database=address, mode="playback") as runtime:
        assert (await run(blog, "voles", runtime=runtime)).status == "waiting"
        with pytest.raises(RecordingNotFound, match="voles"):  # the nearest of those that can be listed
            await run(blog, "otters", runtime=runtime)
    for mode in ("auto", "playback"):
        async with scripted(database=address, mode=mode) as runtime:
            assert (await run(blog, "otters", runtime=runtime)).status == "waiting"


async def test_a_damaged_snapshot_is_passed_over(tmp_path):
    async with scripted(database=(path := tmp_path / "x.db")) as runtime:
        await run(counting(520), runtime=runtime, session_id="bad")
        state = compute_state_at(await runtime.sessions.events("bad"))
        assert (await runtime.snapshots.load("bad", STATE.kind, 10**6)).unwrap()
        for data in ("substr(data, 1, 9)", "7", "CAST('{\"last_id\":\"' || x'ff' || '\"}' AS BLOB), size = 15"):
            await damage(path, f"UPDATE snapshots SET data = {data} WHERE kind IN ('{STATE.kind}', '{CURSOR.kind}')")
            assert await named_by_check(path, "Session 'bad': the snapshot")
            assert await runtime.sessions.state("bad") == state
