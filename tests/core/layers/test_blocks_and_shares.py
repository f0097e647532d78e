"""Long values are stored once, a fork has few rows, and neither shows in what is read."""

import json
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import anyio
import pytest
from msgspec.structs import replace

from open_scaffold import assign, open_runtime, phase, run, step, subflow, workflow
from open_scaffold.care import backup_database, check_database, restore_database
from open_scaffold.domain.events import Event, TextDelta
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive, shares
from open_scaffold.layers.sql.driver import Statement
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession
from open_scaffold_testing.samples import NOON, sample_events, sample_fork, sample_info, sample_session
from tests.core.layers.addresses import fresh_address
from tests.support.needs import missing

TABLES = ("sessions", "chunks", "shares", "blocks", "block_uses")
EMPTY = dict.fromkeys(TABLES, 0)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def address(request, tmp_path):
    with fresh_address(getattr(request, "param", "file"), tmp_path) as address:
        yield address


@pytest.fixture
async def database(address):
    async with open_database(address) as database:
        yield database


@pytest.fixture
def store(database):
    return EventStoreLive(database)


def on(*kinds):
    return pytest.mark.parametrize("address", kinds, indirect=True)


everywhere = on("file", "postgres", "ws")


def text(length, seed=0):
    """With characters of every width, and those that JSON escapes."""
    return "".join(random.Random(seed).choices('abcdefghijklmnopqrstuvwxyz é€🦦"\\\n\0', k=length))


async def scalar(database, sql):
    [[(value,)]] = await database.read(Statement(sql))
    return int(value or 0)


async def counts(database):
    return {table: await scalar(database, f"SELECT COUNT(*) FROM {table}") for table in TABLES}


async def stored_bytes(database):
    return sum([await scalar(database, f"SELECT SUM(length(data)) FROM {table}") for table in ("chunks", "blocks")])


def holding(session_id, *values, **fields):
    events = [sample_events(session_id, at, at + 1, value)[0] for at, value in enumerate(values)]
    return NewSession(sample_info(session_id, len(events), "paused", **fields), events)


async def append(store, lease, position, value):
    events = sample_events(lease.session_id, position, position + 1, value)
    unwrap(await store.append(lease, events, sample_info(lease.session_id, position + 1)))
    return events


def in_the_shell(path, session_id):
    if not shutil.which("sqlite3"):
        missing("the sqlite3 shell is not installed")
    query = f"SELECT id, payload FROM events WHERE session_id = '{session_id}' ORDER BY position"
    rows = json.loads(subprocess.check_output(["sqlite3", "-json", path, query]) or "[]")
    return [(row["id"], json.loads(row["payload"])["value"]) for row in rows]


class Model:
    """A store beside plain lists of what it should hold."""

    def __init__(self, store, seed):
        self.store, self.random = store, random.Random(seed)
        self.logs, self.made = {}, 0
        self.source = text(80_000, seed)

    def value(self):
        long = self.source[: self.random.randrange(5_000, 80_000)]
        return self.random.choice(["short"] * 6 + [long, {"n": self.made, "é": [1, long, long[:9000]]}, long.split()])

    async def create(self, source=None, position=0, parent=None):
        self.made += 1
        name = f"s{self.made}"
        events = sample_events(name, position, position + self.random.choice([0, 1, 1, 1, 3]), self.value())
        info = sample_info(name, position + len(events), "paused", parent=parent)
        unwrap(await self.store.create([NewSession(info, events, source)]))
        self.logs[name] = [replace(event, session_id=name) for event in self.logs.get(source, [])[:position]] + events
        return name

    async def change(self):
        name = self.random.choice([*self.logs])
        log, choice = self.logs[name], self.random.random()
        if choice < 0.3:
            await self.create(name, self.random.choice([len(log), self.random.randint(0, len(log))]))
        elif choice < 0.4:
            await self.create(parent=name)
        elif choice < 0.6:
            lease = unwrap(await self.store.acquire(name))
            for _ in range(2):
                log += await append(self.store, lease, len(log), self.value())
            unwrap(await self.store.release(lease))
        else:
            await self.delete(name)

    async def delete(self, name):
        unwrap(await self.store.delete(name))
        del self.logs[name]

    async def check(self, name):
        log = self.logs[name]
        start, stop = sorted(self.random.choices(range(len(log) + 2), k=2))
        assert unwrap(await self.store.read(name)) == log
        assert unwrap(await self.store.read(name, start, stop)) == log[start:stop]


@pytest.mark.parametrize(
    ("address", "seed"), [("file", 1), ("file", 2), ("file", 3), ("postgres", 4), ("http", 5)], indirect=["address"]
)
async def test_random_forks_appends_and_deletes_agree_with_a_model(address, database, store, seed, monkeypatch):
    monkeypatch.setattr(shares, "MOST_ROWS", seed % 3 + 1)
    model = Model(store, seed)
    last = await model.create()
    for _ in range(20):
        last = await model.create(last, len(model.logs[last]))
    for _ in range(60):
        await model.change()
        await model.check(model.random.choice([*model.logs]))
    assert await scalar(database, "SELECT MAX(n) FROM (SELECT COUNT(*) AS n FROM shares GROUP BY log) AS per") <= 3
    if address.endswith(".db"):
        assert await check_database(address) == []
        for name, log in model.logs.items():
            assert in_the_shell(address, name) == [(event.id, event.payload.value) for event in log]
    while model.logs:
        await model.check(name := model.random.choice([*model.logs]))
        await model.delete(name)
    assert await counts(database) == EMPTY


async def test_a_long_chain_of_forks_has_few_rows_for_each_and_is_read_in_one_query(database, store, monkeypatch):
    chain = [sample_session("0"), *(sample_fork(str(at), str(at - 1), at) for at in range(1, 300))]
    unwrap(await store.create(chain))
    assert (await counts(database))["shares"] < 300 * 9
    unwrap(await store.delete_together([str(at) for at in range(299)]))
    assert (await counts(database))["shares"] == 299
    asked, read = [], database.read
    monkeypatch.setattr(database, "read", lambda *statements: asked.append(statements) or read(*statements))
    assert [event.id for event in unwrap(await store.read("299"))] == [f"{at}-{at}" for at in range(300)]
    assert len(asked) == 1


SHAPES = {
    "a string": lambda turn, pieces: "".join(pieces),
    "a list after a field that changes": lambda turn, pieces: {"turn": 7**turn, "history": pieces},
    "a mapping": lambda turn, pieces: dict(zip(map(str, range(turn + 1)), pieces, strict=True)),
    "two strings among patches": lambda turn, pieces: [turn, {"value": "".join(pieces[::2])}, "".join(pieces[1::2])],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("turns", "length"), [(200, 1000), (60, 9000)])
async def test_a_value_that_grows_at_its_end_takes_linear_space(database, store, shape, turns, length):
    lease, pieces = unwrap(await store.begin(sample_session("s", 0))), [text(length, seed) for seed in range(turns)]
    events = []
    for turn in range(turns):
        events += await append(store, lease, turn, SHAPES[shape](turn, pieces[: turn + 1]))
    assert await stored_bytes(database) < turns * (3 * length + 4000)
    assert unwrap(await store.read("s")) == events


@everywhere
async def test_a_value_larger_than_one_answer_is_read_and_takes_no_extra_space(database, store):
    session = holding("s", random.Random(1).randbytes(6_000_000).hex())
    unwrap(await store.create([session]))
    assert unwrap(await store.read("s")) == session.events
    assert await stored_bytes(database) < 8_000_000


@everywhere
async def test_a_family_keeps_a_block_once_and_no_longer_than_a_chunk_needs_it(database, store):
    early, late = text(50_000, 1), text(50_000, 2)
    unwrap(await store.create([holding("parent", early, late)]))
    before = await counts(database)
    unwrap(await store.create([holding("child", early, parent="parent"), holding("grand", late, parent="child")]))
    assert (await counts(database))["blocks"] == before["blocks"] > 0
    unwrap(await store.create([sample_fork("fork", "parent", 1, 0)]))
    unwrap(await store.delete_together(["grand", "child", "parent"]))
    assert [event.payload.value for event in unwrap(await store.read("fork"))] == [early]
    assert await scalar(database, "SELECT SUM(size) FROM blocks") < len(json.dumps(early, ensure_ascii=False).encode())
    unwrap(await store.delete("fork"))
    assert await counts(database) == EMPTY


@on("file", "postgres")
async def test_siblings_on_two_workers_write_and_delete_the_same_blocks(address, database, store):
    unwrap(await store.create([sample_session("parent")]))
    values = [text(40_000, seed) for seed in range(3)]

    async def work(store, worker):
        for turn in range(25):
            session = holding(f"{worker}-{turn}", values[turn % 3], parent="parent")
            unwrap(await store.create([session]))
            assert unwrap(await store.read(session.info.id)) == session.events
            unwrap(await store.delete(session.info.id))

    async with open_database(address) as other, anyio.create_task_group() as tasks:
        for worker, each in enumerate([store, EventStoreLive(other)] * 2):
            tasks.start_soon(work, each, worker)
    unwrap(await store.delete("parent"))
    assert await counts(database) == EMPTY


async def test_a_stream_with_long_events_is_joined_and_outlives_its_session_in_a_fork(address, database, store):
    lease, events = unwrap(await store.begin(sample_session("s", 0))), []
    for at, length in enumerate([9, 9, 9000, 9, 9]):
        events.append(Event(f"e{at}", "s", at, "text:delta", TextDelta("1.0", "a", text(length)), NOON))
        unwrap(await store.append(lease, events[-1:], sample_info("s", at + 1)))
    events += await append(store, lease, 5, text(20_000))
    assert unwrap(await store.read("s")) == events
    assert (await counts(database))["chunks"] == 2
    unwrap(await store.release(lease))
    unwrap(await store.create([sample_fork("f", "s", 1, 0)]))
    unwrap(await store.delete("s"))
    assert [event.payload for event in unwrap(await store.read("f"))] == [events[0].payload]
    assert await check_database(address) == []


async def test_a_refused_append_does_not_count_as_having_stored_its_blocks(store):
    lease, value = unwrap(await store.begin(sample_session("s", 0))), text(20_000)
    assert (await store.append(lease, sample_events("s", 5, 6, value), sample_info("s", 6))).failure()
    events = await append(store, lease, 0, value)
    assert unwrap(await store.read("s")) == events


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM blocks WHERE rowid = 1",
        "UPDATE blocks SET data = substr(data, 1, 20) WHERE rowid = 1",
        "UPDATE blocks SET data = 'text' WHERE rowid = 1",
        "DELETE FROM block_uses WHERE log = 1",
    ],
)
async def test_a_missing_or_damaged_block_is_damage_to_its_own_family(address, store, damage):
    good = holding("good", text(50_000))
    unwrap(await store.create([holding("bad", text(50_000)), good]))
    with closing(sqlite3.connect(address, isolation_level=None)) as connection:
        connection.execute(damage)
    assert (await store.read("bad")).failure().code == "STORE_DAMAGED"
    assert await check_database(address) == ["Session 'bad': the events from position 0 up to 1 cannot be read."]
    unwrap(await store.delete("bad"))
    assert unwrap(await store.read("good")) == good.events


async def test_long_values_come_through_export_and_backup_and_go_with_an_erasure(tmp_path):
    secret = text(30_000)
    done = phase.terminal()
    child = workflow("child", initial_state={"text": ""}, start=assign("text"), phases={"done": done})
    parent = workflow(
        "parent",
        initial_state={"text": ""},
        phases={
            "write": phase(run=step("write", run=lambda state: secret, output=str, update=assign("text")), next="ask"),
            "ask": phase(run=subflow(child, input=lambda state: state["text"]), next="done"),
            "done": done,
        },
    )
    path = tmp_path / "a.db"
    async with open_runtime(path) as runtime:
        await run(parent, runtime=runtime, session_id="s")
        await runtime.sessions.export("s", tmp_path / "s.jsonl")
        await backup_database(path, tmp_path / "backup.db")
        with closing(sqlite3.connect(tmp_path / "backup.db")) as backup:
            traces = [(name.encode(), data[50:90]) for name, data in backup.execute("SELECT name, data FROM blocks")]
        await runtime.sessions.fork("s")
        await runtime.sessions.erase("s")
    left = b"".join(file.read_bytes() for file in tmp_path.glob("a.db*"))
    assert traces
    assert not any(name in left or data in left for name, data in traces)
    await restore_database(tmp_path / "backup.db", path)
    async with open_runtime(path, read_only=True) as restored, open_runtime(":memory:") as imported:
        await imported.sessions.import_(tmp_path / "s.jsonl")
        assert await restored.sessions.state("s") == await imported.sessions.state("s") == {"text": secret}
