"""The app inside someone else's, where it hears of no lifespan."""

import subprocess
import sys
from textwrap import dedent

import httpx
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette

from open_scaffold import ConfigError, DefinitionError, open_runtime
from open_scaffold_client import connect
from open_scaffold_server import create_app
from tests.server.flows import PROVIDERS, WORKFLOWS
from tests.server.hosts import over_asgi, reaches
from tests.support.flows import blog, one_phase
from tests.support.needs import ROOT


@pytest.mark.parametrize("framework", [Starlette, FastAPI])
async def test_a_plain_mount_serves_and_works_under_its_prefix(framework):
    async with open_runtime(":memory:", providers=PROVIDERS) as runtime:
        outer = framework()
        outer.mount("/tools/agents", create_app(WORKFLOWS, runtime=runtime))
        async with connect("http://test/tools/agents", transport=httpx.ASGITransport(outer)) as client:
            await reaches(client, (await client.start("blog", "otters")).id, "waiting")
        async with over_asgi(outer, follow_redirects=True) as http:
            page = await http.get("/tools/agents")
            assert page.url.path == "/tools/agents/"
            assert (await http.get(page.url.join("inspector/main.js"))).status_code == 200
            assert (await http.get("/tools/agents/openapi.json")).json()["servers"] == [{"url": "/tools/agents"}]


def test_an_app_that_opens_its_own_runtime_ends_cleanly_with_each_event_loop(tmp_path):
    program = """
        import sys, anyio
        from open_scaffold_server import create_app
        from tests.server.flows import PROVIDERS, blog
        from tests.server.hosts import over_asgi

        app = create_app([blog], database=sys.argv[1], providers=PROVIDERS)

        async def use():
            async with over_asgi(app) as http:
                id = (await http.post("/sessions")).json()["sessionId"]
                while (await http.get(f"/sessions/{id}")).json()["status"] != "waiting":
                    await anyio.sleep(0.02)
                print(len((await http.get("/inbox")).json()["sessions"]))

        for backend in ("asyncio", "trio", "asyncio"):
            anyio.run(use, backend=backend)
    """
    command = [sys.executable, "-W", "error", "-c", dedent(program), str(tmp_path / "own.db")]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (ran.stdout.split(), ran.stderr) == (["1", "2", "3"], "")


async def test_with_its_lifespan_it_works_before_any_request(tmp_path):
    app = create_app([blog], database=tmp_path / "a.db", providers=PROVIDERS)
    outer = FastAPI(lifespan=app.lifespan)
    async with open_runtime(tmp_path / "a.db") as elsewhere, outer.router.lifespan_context(outer):
        await reaches(elsewhere.sessions, (await elsewhere.sessions.start("blog")).id, "waiting")


async def test_a_database_that_cannot_open_is_reported_to_each_request(tmp_path):
    (path := tmp_path / "notes.txt").write_text("These are my notes, and no database. " * 10)
    async with over_asgi(create_app(database=path)) as http:
        for _ in range(2):
            response = await http.get("/sessions")
            assert response.status_code == 503
            assert "notes.txt" in response.json()["error"]["message"]


async def test_wrong_settings_are_refused_at_once():
    with pytest.raises(ConfigError, match="Did you mean 'providers'"):
        create_app(provider={})
    with pytest.raises(ConfigError, match="no scheme or port"):
        create_app(allowed_hosts=["https://app.example"])
    with pytest.raises(DefinitionError, match="two workflows named 'flow'"):
        create_app([one_phase(), one_phase()])
    async with open_runtime(":memory:") as runtime:
        with pytest.raises(ConfigError, match="not both"):
            create_app(runtime=runtime, database="other.db")
