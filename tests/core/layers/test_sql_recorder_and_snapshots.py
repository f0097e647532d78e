import pytest

from open_scaffold.domain.messages import Message, ModelRequest, Reply, StreamChunk
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive, ProviderRecorderLive, StateSnapshotStoreLive
from open_scaffold.services.recorder import Recording
from open_scaffold.services.results import unwrap
from open_scaffold_testing.samples import sample_session
from tests.core.layers.addresses import fresh_address


@pytest.fixture(params=["file", "memory", "postgres", "libsql+file"])
async def database(request, tmp_path):
    with fresh_address(request.param, tmp_path) as address:
        async with open_database(address) as database:
            yield database


async def record(recorder, key, text, *, take="t", order=(1,), agent="writer", prompt="Hello"):
    recording = Recording(key, take, order, Reply(text), [StreamChunk("thinking", "hm")])
    request = ModelRequest(agent=agent, model="test:m", messages=[Message("user", prompt)])
    unwrap(await recorder.save(request, recording))
    return recording


async def test_load_gives_the_latest_take_in_order(database):
    recorder = ProviderRecorderLive(database)
    await record(recorder, "k", "stale", take="old", order=(3,))
    await record(recorder, "k", "replaced", order=(10,))
    tenth = await record(recorder, "k", "tenth", order=(10,))
    second = await record(recorder, "k", "second", order=(2,))
    assert unwrap(await recorder.load("k")) == [second, tenth]
    assert unwrap(await recorder.load("unknown")) == []


async def test_requests_are_listed_once_latest_first_and_can_be_forgotten(database):
    recorder = ProviderRecorderLive(database)
    await record(recorder, "a", "1")
    await record(recorder, "b", "2", agent="critic", prompt="long " * 10_000)
    await record(recorder, "a", "3", order=(2,))
    a, b = unwrap(await recorder.list())
    assert (a.key, a.agent, a.model, b.key) == ("a", "writer", "test:m", "b")
    assert "Hello" in a.text
    assert len(b.text) < 1000
    assert unwrap(await recorder.list("critic")) == [b]
    assert unwrap(await recorder.list(limit=1)) == [a]
    assert [unwrap(await recorder.delete(key)) for key in ("a", "a", None)] == [1, 0, 1]


async def test_recordings_and_snapshots_ride_along_with_the_next_commit(database):
    recorder, snapshots = ProviderRecorderLive(database), StateSnapshotStoreLive(database)
    recording = await record(recorder, "k", "text")
    unwrap(await snapshots.save("other", "state", 1, b"{}"))
    unwrap(await EventStoreLive(database).create([sample_session("s")]))
    assert unwrap(await recorder.load("k")) == [recording]
    assert unwrap(await snapshots.load("other", "state", 1)) == (1, b"{}")
    assert database.commits == 1


async def test_closing_flushes_recordings(tmp_path):
    async with open_database(tmp_path / "a.db") as database:
        recording = await record(ProviderRecorderLive(database), "k", "text")
    async with open_database(tmp_path / "a.db") as database:
        assert unwrap(await ProviderRecorderLive(database).load("k")) == [recording]


async def test_the_latest_snapshot_at_or_before_a_position_is_loaded(database):
    snapshots, large = StateSnapshotStoreLive(database), b"\0\xff" * 500_000
    for kind, position, data in [("state", 5, b"old"), ("state", 5, b""), ("state", 9, large), ("cursor", 7, b"c")]:
        unwrap(await snapshots.save("s", kind, position, data))
    assert [unwrap(await snapshots.load("s", "state", at)) for at in (4, 8, 9)] == [None, (5, b""), (9, large)]
    unwrap(await snapshots.delete("s"))
    assert unwrap(await snapshots.load("s", "cursor", 9)) is None


async def test_a_session_takes_its_snapshots_with_it(database):
    store, snapshots = EventStoreLive(database), StateSnapshotStoreLive(database)
    unwrap(await store.create([sample_session("s")]))
    unwrap(await snapshots.save("s", "state", 1, b"{}"))
    unwrap(await store.delete("s"))
    assert unwrap(await snapshots.load("s", "state", 1)) is None
