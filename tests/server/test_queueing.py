"""Priorities, start times and limits by key, over HTTP."""

from datetime import UTC, datetime

import anyio
import httpx
import pytest

from open_scaffold import DefinitionError, InvalidInput, context, open_runtime
from open_scaffold_client import connect
from open_scaffold_server import create_app
from tests.server.hosts import over_asgi, reaches
from tests.server.test_users import ANA, BEN, TOKEN, serving
from tests.support.flows import collect, one_phase


async def test_the_client_passes_a_priority_and_a_start_time():
    app, later = create_app(database=":memory:", token=""), datetime(2130, 5, 1, tzinfo=UTC)
    async with app.lifespan(), connect("http://localhost", transport=httpx.ASGITransport(app)) as client:
        info = await client.start("blog", priority=7, start_at=later)
        assert (info.priority, info.status, info.wake_at) == (7, "waiting", later)
        for wrong in ({"start_at": later.replace(tzinfo=None)}, {"priority": "high"}, {"priority": 10**30}):
            with pytest.raises(InvalidInput):
                await client.start("blog", **wrong)


async def test_only_the_token_sets_a_priority_or_a_limited_key():
    async with serving(per={"tenant": 1, "owner": 1}) as http:
        start, send = {"workflow": "blog", "input": "otters"}, {"workflow": "support", "message": "hi"}
        asked = [
            ("/sessions", start | {"priority": 1}),
            ("/sessions", start | {"metadata": {"tenant": "other"}}),
            ("/sessions/chat/messages", send | {"metadata": {"tenant": "other"}}),
        ]
        assert [(await http.post(path, json=body, headers=ANA)).status_code for path, body in asked] == [403] * 3
        assert await http.sessions.list() == []
        for path, body in asked:
            (await http.post(path, json=body, headers=TOKEN)).raise_for_status()
        allowed = start | {"metadata": {"topic": "a"}, "startAt": "2130-05-01T00:00:00Z"}
        (await http.post("/sessions", json=allowed, headers=ANA)).raise_for_status()


async def test_a_user_who_is_at_the_limit_holds_up_no_other():
    go = anyio.Event()

    async def work(state):
        if context().metadata["owner"] == "ana":
            await go.wait()
        return "done"

    async with open_runtime(":memory:") as runtime:
        settings = {"identify": lambda request: request.headers["x-user"], "per": {"owner": 1}, "grace": 0}
        app = create_app([one_phase(run=collect(work))], runtime=runtime, **settings)
        async with app.lifespan(), over_asgi(app, "http://localhost") as http:
            for id, user, status in (("a", ANA, "running"), ("b", ANA, "queued"), ("c", BEN, "completed")):
                (await http.post("/sessions", json={"sessionId": id}, headers=user)).raise_for_status()
                await reaches(runtime.sessions, id, status)
            assert (await runtime.sessions.get("b")).status == "queued"
            go.set()
            await reaches(runtime.sessions, "b", "completed")


@pytest.mark.parametrize("per", [{"tenant": 0}, "tenant", 2])
def test_a_wrong_limit_is_refused_when_the_app_is_made(per):
    with pytest.raises(DefinitionError, match="per"):
        create_app(per=per)
