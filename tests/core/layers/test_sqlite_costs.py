import base64
import json
import random
import shutil
import subprocess

import anyio
import pytest

from open_scaffold.domain.events import Event, PhaseRepeated, StateUpdated, StepCompleted, StepStarted, TextDelta
from open_scaffold.domain.session import Letter
from open_scaffold.layers.care import check_database
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive, queries, queue
from open_scaffold.layers.sql.driver import Statement
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import Lease, NewSession, SessionQuery
from open_scaffold_testing.samples import NOON, sample_events, sample_fork, sample_info, sample_session
from tests.support.needs import missing


@pytest.fixture
async def database(tmp_path):
    async with open_database(tmp_path / "a.db") as database:
        yield database


@pytest.fixture
def store(database):
    return EventStoreLive(database)


async def scalar(database, sql):
    [[(value,)]] = await database.read(Statement(sql))
    return value


async def test_sessions_that_append_at_once_share_commits(database, store):
    async def run(name):
        lease = unwrap(await store.begin(sample_session(name)))
        for length in range(2, 6):
            unwrap(await store.append(lease, sample_events(name, length - 1, length), sample_info(name, length)))

    async with anyio.create_task_group() as tasks:
        for number in range(600):
            tasks.start_soon(run, f"s{number}")
    assert database.commits < 50
    assert [info.length for info in unwrap(await store.list(SessionQuery()))] == [5] * 600


async def test_in_a_shared_commit_each_append_gets_its_own_outcome(store):
    leases = {name: unwrap(await store.begin(sample_session(name))) for name in ("plain", "stale", "posted", "twice")}
    unwrap(await store.post("posted", Letter("pause:1", "pause")))
    leases["stale"] = Lease("stale", leases["stale"].epoch - 1)
    outcomes = []

    async def add(name):
        result = await store.append(leases[name], sample_events(name, 1, 2), sample_info(name, 2))
        outcomes.append((name, result.value_or("refused")))

    async with anyio.create_task_group() as tasks:
        for name in (*leases, "twice"):
            tasks.start_soon(add, name)
    assert sorted(outcomes) == [("plain", False), ("posted", True), ("stale", "refused"), *[("twice", False)] * 2]
    assert [len(unwrap(await store.read(name))) for name in leases] == [2, 1, 2, 2]


async def test_a_step_is_one_commit_and_its_text_is_stored_once(database, store):
    lease, texts = unwrap(await store.begin(sample_session("s", 0))), random.Random(1)
    for step in range(1000):
        text, call = base64.b64encode(texts.randbytes(768)).decode(), f"{step}.0"
        payloads = [
            StepCompleted(call, "speak", text),
            StateUpdated(patches=[{"op": "add", "path": "/messages/-", "value": text}], call=call),
            PhaseRepeated("talk"),
            StepStarted(f"{step + 1}.0", "speak"),
        ]
        events = [
            Event(f"3f9a0c71be24-{at}", "s", at, payload.event_name, payload, NOON, f"3f9a0c71be24-{at - 1}")
            for at, payload in enumerate(payloads, step * 4)
        ]
        unwrap(await store.append(lease, events, sample_info("s", step * 4 + 4)))
    assert database.commits == 1001
    assert await scalar(database, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") < 1_400_000
    assert [event.position for event in unwrap(await store.read("s"))] == list(range(4000))


async def test_a_stream_is_joined_into_few_rows_and_its_readers_and_forks_see_no_change(tmp_path, database, store):
    lease = unwrap(await store.begin(sample_session("s", 0)))
    deltas = [Event(f"e{at}", "s", at, "text:delta", TextDelta("1.0", "a", f"{at} " * 100), NOON) for at in range(99)]
    events = deltas + sample_events("s", 99, 100)
    for event in events:
        for _ in range(2 if event.position == 3 else 1):
            unwrap(await store.append(lease, [event], sample_info("s", event.position + 1)))
        if event.position == 50:
            unwrap(await store.create([sample_fork("f", "s", 50, 0)]))
        assert unwrap(await store.read("s", event.position)) == [event]
    assert await scalar(database, "SELECT COUNT(*) FROM chunks") < 10
    assert unwrap(await store.read("s")) == events
    assert [event.payload for event in unwrap(await store.read("f"))] == [event.payload for event in events[:50]]
    assert await check_database(tmp_path / "a.db") == []


async def test_a_fork_copies_nothing_and_space_goes_with_the_last_sharer(database, store):
    lease = unwrap(await store.begin(sample_session("s", metadata={"user": "ann"})))
    for length in (2, 3, 4):
        unwrap(await store.append(lease, sample_events("s", length - 1, length), sample_info("s", length)))
    unwrap(await store.release(lease))
    unwrap(await store.create([sample_fork("long", "s", 3, 0), sample_fork("short", "long", 1, 0)]))
    assert await scalar(database, "SELECT COUNT(*) FROM chunks") == 4
    for name, chunks in (("s", 3), ("long", 1), ("short", 0)):
        unwrap(await store.delete(name))
        assert await scalar(database, "SELECT COUNT(*) FROM chunks") == chunks
    assert await scalar(database, "SELECT (SELECT COUNT(*) FROM shares) + (SELECT COUNT(*) FROM labels)") == 0


async def plans(database, statements):
    found = await database.read(*(Statement(f"EXPLAIN QUERY PLAN {each.sql}", each.values) for each in statements))
    return [" ".join(row[-1] for row in rows) for rows in found]


@pytest.mark.parametrize(
    "query", [{}, {"statuses": ["failed", "interrupted"]}, {"workflow": "w"}, {"parent": "p"}, {"metadata": {"a": 1}}]
)
async def test_a_page_comes_from_an_index_in_order(database, query):
    for plan in await plans(database, queries.page(database, SessionQuery(**query), (1, 1), 50)):
        assert plan.startswith("SEARCH")
        assert "TEMP B-TREE" not in plan


async def test_ready_looks_at_no_session_that_waits_or_has_ended(database):
    groups = [queue.Group("w", 1, reason) for reason in ("queued", "lettered", "timed", "running")]
    asked = [each for group in groups for each in queue.statements(database, group, 0, 1, ["full"])]
    versions, *found = await plans(database, [queue.versions("w"), *asked])
    indexes = [plan.split("INDEX sessions_")[1].split()[0] for plan in found]
    assert indexes == ["queued", "queued", "with_letters", "timed", "timed", "timed_with_priority", "running"]
    assert all("version=?" in plan for plan in found)
    assert versions.count("version>?") == 8
    assert not any("TEMP B-TREE" in plan for plan in (versions, *found[:5]))


async def test_the_sqlite_shell_shows_events_as_json(tmp_path, store):
    if not shutil.which("sqlite3"):
        missing("the sqlite3 shell is not installed")
    source = NewSession(sample_info("s", 3), sample_events("s", 0, 3, {"text": "é" * 500}))
    unwrap(await store.create([source, sample_fork("f", "s", 2)]))
    query = "SELECT position, id, name, payload FROM events WHERE session_id = 'f' ORDER BY position"
    rows = json.loads(subprocess.check_output(["sqlite3", "-json", tmp_path / "a.db", query]))
    assert [(row["position"], row["id"], row["name"], json.loads(row["payload"])) for row in rows] == [
        (event.position, event.id, event.name, {"value": event.payload.value})
        for event in unwrap(await store.read("f"))
    ]
