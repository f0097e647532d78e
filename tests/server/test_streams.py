"""Streams and shutdown, on a real port."""

import json
import signal
import socket

import anyio
import psutil
import pytest

from open_scaffold import SessionNotFound, open_runtime, run
from open_scaffold_client import connect
from open_scaffold_server import feeds
from open_scaffold_server.routes import streams
from tests.server.flows import BY_NAME, PROVIDERS
from tests.server.hosts import in_process, in_thread, over_http, reaches


@pytest.fixture
def anyio_backend():
    return "asyncio"


def field(name, text):
    return [json.loads(line.partition(":")[2]) for line in text.split("\n") if line.startswith(f"{name}:")]


def stalled_reader(url, path):
    """Asks for a stream, sees it begin, and reads no more."""
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect(("127.0.0.1", int(url.rpartition(":")[2])))
    reader.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert reader.recv(12) == b"HTTP/1.1 200"
    return reader


def test_the_stream_is_what_an_event_source_expects():
    with in_thread(":memory:") as url, over_http(url) as http:
        http.post("/sessions", json={"workflow": "counter", "input": 1, "sessionId": "a"})
        whole = http.get("/sessions/a/events")
        ids = field("id", whole.text)
        assert whole.headers["Content-Type"].startswith("text/event-stream")
        assert ids == list(range(len(ids)))
        assert field("data", whole.text) == http.get("/sessions/a/log").json()["events"]
        assert field("id", http.get("/sessions/a/events?fromPosition=3").text) == ids[3:]

        def resumed(last, query="fromPosition=1"):
            return http.get(f"/sessions/a/events?{query}", headers={"Last-Event-ID": str(last)})

        assert field("id", resumed(4).text) == ids[5:]
        assert resumed(ids[-1]).status_code == resumed(0, "names=workflow:started").status_code == 204
        assert resumed("soon").status_code == 400


def test_an_idle_stream_has_heartbeats(monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT", 0.05)
    with in_thread(":memory:", workflows=()) as url, over_http(url) as http:
        http.post("/sessions", json={"workflow": "elsewhere", "sessionId": "a"})
        with http.stream("GET", "/sessions/a/events") as response:
            assert any(line.startswith(": ping") for line in response.iter_lines())


async def test_what_another_runtime_does_shows_up_live(tmp_path):
    with in_thread(tmp_path / "a.db", workflows=()) as url, over_http(url) as http:
        async with open_runtime(tmp_path / "a.db", providers=PROVIDERS) as other, connect(url) as client:
            with http.stream("GET", "/inspector/api/changes") as changes:
                news = (line for line in changes.iter_lines() if line.startswith("data:"))
                assert next(news) == "data: null"
                await run(BY_NAME["blog"], runtime=other, session_id="theirs")
                assert next(news) == 'data: ["theirs"]'
            async with client.follow("theirs", names="workflow:aborted") as events:
                await other.sessions.abort("theirs", "elsewhere")
                assert [event.payload.reason async for event in events] == ["elsewhere"]


async def test_a_follower_learns_that_its_session_was_deleted():
    with in_thread(":memory:", workflows=()) as url:
        async with connect(url) as client, client.follow((await client.start("w", session_id="a")).id) as events:
            await anext(events)
            await client.delete("a")
            with pytest.raises(SessionNotFound):
                await anext(events)


async def test_clients_that_stop_reading_hold_up_nobody_and_grow_no_buffer(tmp_path):
    chatter = {"lines": 12_000, "width": 2_000}
    async with open_runtime(tmp_path / "a.db") as runtime:
        await run(BY_NAME["chatter"], chatter, runtime=runtime, session_id="a")
    with in_process(tmp_path / "a.db") as (server, url):
        async with connect(url) as client:
            await client.wait_for("a", "input:requested")
            before = psutil.Process(server.pid).memory_info().rss
            stalled = [stalled_reader(url, "/sessions/a/events") for _ in range(6)]
            try:
                await client.respond("a", True)
                async with client.follow("a") as events:
                    positions = [event.position async for event in events]
                grown = psutil.Process(server.pid).memory_info().rss - before
                server.terminate()
                assert server.wait(60) == 0
            finally:
                for reader in stalled:
                    reader.close()
    assert positions == list(range(len(positions))) and len(positions) > chatter["lines"]
    assert grown < len(stalled) * chatter["lines"] * chatter["width"] / 3


@pytest.mark.parametrize("signals", [1, 2])
async def test_sigterm_ends_streams_and_lets_work_finish_but_a_second_does_not_wait(tmp_path, signals):
    database, gate = tmp_path / "a.db", tmp_path / "gate"
    with in_process(database) as (server, url), over_http(url) as http:
        http.post("/sessions", json={"workflow": "held", "input": str(gate), "sessionId": "a"})
        with http.stream("GET", "/sessions/a/events") as response:
            lines = response.iter_lines()
            assert any("step:started" in line for line in lines)
            server.send_signal(signal.SIGTERM)
            assert ": end" not in list(lines)
        assert server.poll() is None
        gate.touch() if signals == 1 else server.send_signal(signal.SIGTERM)
        assert (server.wait(20), server.stderr.read()) == (0, "")
    async with open_runtime(database) as runtime:
        assert (await runtime.sessions.state("a"))["out"] == (["through"] if signals == 1 else [])
    gate.touch()
    with in_thread(database) as url:
        async with connect(url) as client:
            await reaches(client, "a", "completed")


@pytest.mark.parametrize("kept", [1, 1_000, 1_000_000])
async def test_followers_that_join_and_leave_a_busy_session_each_get_their_own_part(monkeypatch, kept):
    monkeypatch.setattr(feeds, "_KEPT_BYTES", kept)
    seen = {}

    async def follow(start):
        async with client.follow("a", start) as events:
            seen[start] = [event async for event in events]

    with in_thread(":memory:") as url:
        async with connect(url) as client:
            await client.start("counter", 150, session_id="a")
            async with anyio.create_task_group() as tasks:
                for start in (0, 7, 250, 500, 10_000):
                    tasks.start_soon(follow, start)
                    await client.wait_for("a", "*", start=min(start, 550))
            log = await client.events("a")
    assert seen == {start: log[start:] for start in (0, 7, 250, 500, 10_000)}


async def test_a_failed_session_that_is_resumed_can_be_followed_again():
    with in_thread(":memory:") as url:
        async with connect(url) as client:
            await client.start("broken", session_id="a")
            first = await client.wait_for("a", "workflow:failed")
            await client.resume("a")
            assert await client.wait_for("a", "workflow:failed", start=first.position + 1) != first
