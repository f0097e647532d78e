"""What only a client meets: a server that is killed, absent, guarded, or not ours."""

import subprocess
import sys

import httpx
import pytest
from starlette.responses import HTMLResponse

import open_scaffold_client.client
from open_scaffold import ConfigError, StoreError
from open_scaffold_client import connect
from tests.server.hosts import in_process, in_thread, reaches


async def test_a_killed_server_costs_a_follower_no_event_and_repeats_none(tmp_path):
    database, gate = tmp_path / "kill.db", tmp_path / "gate"
    with in_process(database) as (first, url):
        async with connect(url) as client:
            info, nap = await client.start("story", str(gate)), await client.start("nap")
            await client.wait_for(nap.id, "timer:started")
            async with client.follow(info.id) as events:
                seen = [await anext(events)]
                while seen[-1].name != "text:delta":
                    seen.append(await anext(events))
                first.kill()
                first.wait()
                gate.touch()
                with in_process(database, url):
                    seen += [event async for event in events]
                    assert seen == await client.events(info.id)
                    assert await client.state(info.id) == {"gate": str(gate), "out": ["Once upon a time, the end."]}
                    await reaches(client, nap.id, "completed")


async def test_a_follower_gives_up_on_a_server_that_stays_away():
    server = in_thread(":memory:")
    async with connect(server.__enter__(), reconnect_for=0.2) as client:
        info = await reaches(client, (await client.start("blog")).id, "waiting")
        async with client.follow(info.id, info.length) as events:
            server.__exit__(None, None, None)
            with pytest.raises(StoreError, match="cannot be reached") as raised:
                await anext(events)
    assert (raised.value.code, raised.value.retryable) == ("UNREACHABLE", True)


async def test_the_token_is_sent_and_a_wrong_one_is_named(monkeypatch):
    with in_thread(":memory:", token="sesame") as url:
        async with connect(url, token="barley") as client:
            with pytest.raises(ConfigError, match="token is wrong"):
                await client.list()
        monkeypatch.setenv("SCAFFOLD_TOKEN", "sesame\n")
        async with connect(url) as client:
            assert await client.list() == []


async def test_a_list_is_read_page_by_page(monkeypatch):
    monkeypatch.setattr(open_scaffold_client.client, "_PAGE", 2)
    with in_thread(":memory:", workflows=()) as url:
        async with connect(url) as client:
            made = [(await client.start("elsewhere")).id for _ in range(5)]
            assert [info.id for info in await client.list()] == made[::-1]
            assert [info.id for info in await client.list(limit=3)] == made[:1:-1]


@pytest.mark.parametrize("status", [200, 404])
async def test_another_kind_of_server_is_named(status, tmp_path):
    async with connect("http://test", transport=httpx.ASGITransport(HTMLResponse("<p>Hello", status))) as client:
        for call in (client.list, lambda: client.wait_for("a", "*"), lambda: client.export("a", tmp_path / "a")):
            with pytest.raises(ConfigError, match="does not answer as an Open Scaffold server"):
                await call()


@pytest.mark.parametrize("url", ["localhost:42069", "", "ftp://localhost", None])
async def test_a_wrong_address_is_refused(url):
    with pytest.raises(ConfigError, match="takes an address"):
        await connect(url).__aenter__()


@pytest.mark.parametrize(("extra", "needed"), [("client", "httpx"), ("server", "uvicorn")])
def test_a_missing_extra_is_named(extra, needed):
    code = f"import sys; sys.modules[{needed!r}] = None; import open_scaffold_{extra}"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install 'open-scaffold[{extra}]'" in ran.stderr
