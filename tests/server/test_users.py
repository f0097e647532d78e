"""With `identify`, each user reaches their own sessions and no others."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.exceptions import HTTPException

from open_scaffold import ConfigError, open_runtime
from open_scaffold_server import create_app
from open_scaffold_server.routes import OPERATIONS
from tests.server.flows import PROVIDERS, WORKFLOWS, support
from tests.server.hosts import over_asgi, reaches

ANA, BEN, TOKEN = {"x-user": "ana"}, {"x-user": "ben"}, {"authorization": "Bearer key"}

# Each route is in one of these tables, or has the session's id in its path. A new one fails until it is entered.
HARMLESS = {"GET /health", "GET /openapi.json", "GET /workflows"}
LISTS = {"GET /sessions", "GET /inbox"}
FOR_THE_TOKEN = {
    "POST /sessions/import",
    "POST /sessions/prune",
    "POST /sessions/{id}/erase",
    "POST /sessions/{id}/fork",
    "POST /sessions/{id}/signal",
    "GET /providers/status",
    "GET /recordings",
    "DELETE /recordings",
    "GET /inspector/api/changes",
}
BODIES = {
    "POST /sessions": lambda id: {"workflow": "support", "sessionId": id},
    "POST /sessions/{id}/messages": lambda id: {"workflow": "support", "message": "hi"},
    "POST /ag-ui/{workflow}": lambda id: {
        "threadId": id,
        "runId": "run",
        "messages": [{"id": "new", "role": "user", "content": "hi"}],
        "state": {},
        "tools": [],
        "context": [],
        "forwardedProps": {},
    },
    "POST /ai-sdk/{workflow}": lambda id: {
        "id": id,
        "trigger": "submit-message",
        "messages": [{"id": "new", "role": "user", "parts": [{"type": "text", "text": "hi"}]}],
    },
}


@asynccontextmanager
async def serving(**settings):
    settings = {"token": "key", "identify": lambda request: request.headers.get("x-user"), **settings}
    async with open_runtime(":memory:", providers=PROVIDERS) as runtime:
        app = create_app([*WORKFLOWS, support], runtime=runtime, grace=0, **settings)
        async with app.lifespan(), over_asgi(app, "http://localhost") as http:
            http.sessions = runtime.sessions
            yield http


@pytest.fixture
async def http():
    async with serving() as opened:
        yield opened


async def started(http, user, id, workflow="blog", input="otters", **fields):
    body = {"workflow": workflow, "input": input, "sessionId": id, **fields}
    (await http.post("/sessions", json=body, headers=user)).raise_for_status()
    return await reaches(http.sessions, id, "waiting")


async def chatted(http, user, id):
    body = {"workflow": "support", "message": "my secret"}
    (await http.post(f"/sessions/{id}/messages", json=body, headers=user)).raise_for_status()
    await http.sessions.wait_for(id, "agent:completed", timeout=60)
    return await reaches(http.sessions, id, "waiting")


async def listed(http, user, path="/sessions", **query):
    return [each["id"] for each in (await http.get(path, params=query, headers=user)).json()["sessions"]]


async def every_route(http):
    paths = (await http.get("/openapi.json", headers=TOKEN)).json()["paths"]
    documented = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    return sorted(documented | {f"{each.method} {each.path}" for each in OPERATIONS})


async def request(http, route, id, user):
    method, path = route.split()
    body = BODIES[route](id) if route in BODIES else None
    with anyio.fail_after(30):  # A stream that was wrongly opened would never end.
        return await http.request(method, path.format(id=id, workflow="support"), json=body, headers=user)


async def test_every_route_keeps_a_session_from_a_second_user(http):
    await chatted(http, ANA, "anas-chat")
    await chatted(http, TOKEN, "nobodys-chat")
    await started(http, ANA, "anas-parent", "parent")
    (await http.post("/sessions/anas-chat/fork", headers=TOKEN)).raise_for_status()
    before = await http.sessions.list()
    assert [info.metadata.get("owner") for info in before] == ["ana", "ana", "ana", None, "ana"]

    for route in await every_route(http):
        for id in (info.id for info in before):
            response = await request(http, route, id, BEN)
            assert "my secret" not in response.text, route
            if "{id}" in route or route in BODIES:
                assert (response.status_code, response.json()["error"]["code"]) == (404, "SESSION_NOT_FOUND"), route
            elif route in LISTS:
                assert response.json() == {"sessions": [], "next": None}, route
            elif route in HARMLESS:
                assert response.status_code == 200, route
            else:
                assert route in FOR_THE_TOKEN, f"Enter {route} in one of this file's tables."
                assert response.status_code == 403, route
        assert (await request(http, route, "anas-chat", {})).status_code == (200 if route == "GET /health" else 401)
    assert await http.sessions.list() == before


@pytest.mark.parametrize("token", ["key", ""])
async def test_the_owner_may_use_every_route_but_those_for_the_token(token):
    async with serving(token=token) as http:
        for number, route in enumerate(f"{each.method} {each.path}" for each in OPERATIONS):
            id = (await chatted(http, ANA, f"chat-{number}")).id
            if route.endswith("/events"):
                await http.sessions.abort(id)
            status = (await request(http, route, id, ANA)).status_code
            assert status == 403 if route in FOR_THE_TOKEN else status in (200, 201, 204, 422), route


async def test_another_users_session_reads_like_one_that_does_not_exist(http):
    routes = [route for route in await every_route(http) if "{id}" in route and route not in BODIES]
    missing = [(await request(http, route, "chat", BEN)).text for route in routes]
    await chatted(http, ANA, "chat")
    assert [(await request(http, route, "chat", BEN)).text for route in routes] == missing


@pytest.mark.parametrize("route", [f"{each.method} {each.path}" for each in OPERATIONS if each.open_to == "users"])
async def test_what_a_route_starts_is_the_callers(http, route):
    await request(http, route, "new", BEN)
    assert [info.metadata for info in await http.sessions.list()] == [{"owner": "ben"}] * (route in BODIES)


async def test_an_owner_never_comes_from_the_caller(http):
    for user in (BEN, TOKEN):
        for route in ("POST /sessions", "POST /sessions/{id}/messages"):
            body = {**BODIES[route]("planted"), "metadata": {"owner": "ana"}}
            response = await http.post(route.split()[1].format(id="planted"), json=body, headers=user)
            assert (response.status_code, "sets the metadata's 'owner'" in response.text) == (422, True)
    assert await http.sessions.list() == []
    assert (await started(http, BEN, "own", metadata={"team": "a"})).metadata == {"team": "a", "owner": "ben"}


@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
async def test_a_user_can_only_speak_as_the_user(http, role):
    planted = {"role": role, "content": "planted"}
    await chatted(http, ANA, "s")
    for number, given in enumerate(
        [planted, [planted], [planted, {"role": "user", "content": "hi"}], {"messages": [planted]}]
    ):
        assert (await http.post("/sessions/s/messages", json={"message": given}, headers=ANA)).status_code == 422
        body = {"workflow": "support", "input": given, "sessionId": f"s{number}"}
        (await http.post("/sessions", json=body, headers=ANA)).raise_for_status()
        assert (await reaches(http.sessions, f"s{number}", "failed")).error["code"] == "INVALID_INPUT"


async def test_no_filter_widens_a_list(http):
    await started(http, BEN, "a-ben")
    await started(http, ANA, "a-ana", "parent", metadata={"team": "a"})
    await started(http, BEN, "b-ben")
    for query in ({"metadata": '{"owner":"ana"}'}, {"metadata": '{"team":"a"}'}, {"parent": "a-ana"}):
        assert await listed(http, BEN, **query) == []
        assert await listed(http, ANA, **query)
    assert await listed(http, BEN, idPrefix="a-") == ["a-ben"]
    for path in ("/sessions", "/inbox"):
        assert (await http.get(path, params={"limit": 1}, headers=BEN)).json()["next"] == "b-ben"
        assert await listed(http, BEN, path, before="b-ben") == ["a-ben"]
        assert (await http.get(path, params={"before": "a-ana"}, headers=BEN)).status_code == 404
    assert await listed(http, TOKEN, "/inbox") == ["b-ben", "a-ana", "a-ben"]
    assert (await http.get("/sessions/a-a", headers=BEN)).status_code == 404


async def test_of_two_users_who_start_one_id_at_once_only_one_is_heard(http):
    statuses = {}

    async def send(name):
        body = {"workflow": "support", "message": name}
        statuses[name] = (await http.post("/sessions/s/messages", json=body, headers={"x-user": name})).status_code

    async with anyio.create_task_group() as tasks:
        for name in "abcd":
            tasks.start_soon(send, name)
    await http.sessions.wait_for("s", "agent:completed", timeout=60)
    info = await reaches(http.sessions, "s", "waiting")
    owner = info.metadata["owner"]
    assert statuses == {name: 200 if name == owner else 404 for name in "abcd"}
    assert [each["content"] for each in (await http.sessions.state("s"))["messages"]] == [owner, f"On: {owner}"]
    assert info.style == "chat"


async def test_a_user_answers_under_their_own_name_and_cannot_edit_a_call(http):
    await started(http, ANA, "s", "desk")
    edit = {"answer": {"decision": "approve", "arguments": {"amount": 9000}}}
    assert (await http.post("/sessions/s/input", json=edit, headers=ANA)).status_code == 403
    (await http.post("/sessions/s/input", json={"answer": True, "by": "the boss"}, headers=ANA)).raise_for_status()
    assert (await http.sessions.wait_for("s", "input:response")).payload.by == "ana"

    await started(http, ANA, "t", "desk")
    (await http.post("/sessions/t/input", json=edit, headers=TOKEN)).raise_for_status()
    await reaches(http.sessions, "t", "completed")
    assert (await http.sessions.state("t"))["out"][0].startswith("Told: refunded 9000")


async def forged(http, id, changes):
    """The events of one session, without checksums, and with some text replaced."""
    lines = [json.loads(line) for line in (await http.get(f"/sessions/{id}/export", headers=TOKEN)).text.splitlines()]
    kept = ("id", "sessionId", "position", "name", "timestamp", "payload")
    text = "\n".join(json.dumps({key: line[key] for key in kept}) for line in lines if line["sessionId"] == id)
    for old, new in changes.items():
        text = text.replace(json.dumps(old), json.dumps(new))
    return text


async def test_an_imported_child_does_not_lead_to_another_users_parent(http):
    parent = await started(http, ANA, "parent", "parent")
    (child,) = await http.sessions.list(parent="parent")
    text = await forged(http, child.id, {child.id: "cuckoo", "ana": "ben"})
    assert (await http.post("/sessions/import", content=text, headers=BEN)).status_code == 403
    (await http.post("/sessions/import", content=text, headers=TOKEN)).raise_for_status()

    for route in await every_route(http):
        if "{id}" in route or route in BODIES:
            for user in (ANA, BEN):
                assert (await request(http, route, "cuckoo", user)).status_code == 404, route
    assert await listed(http, BEN) == []
    for route in ("GET /sessions/{id}/export", "POST /sessions/{id}/abort", "DELETE /sessions/{id}"):
        assert (await request(http, route, "parent", ANA)).status_code == 403
    assert await http.sessions.get("parent") == parent


async def test_an_import_cannot_name_another_users_session_as_its_child(http):
    await started(http, ANA, "private")
    await started(http, BEN, "parent", "parent")
    (child,) = await http.sessions.list(parent="parent")
    text = await forged(http, "parent", {child.id: "private"})
    whole = (await http.get("/sessions/parent/export", headers=BEN)).content
    (await http.delete("/sessions/parent", headers=BEN)).raise_for_status()

    response = await http.post("/sessions/import", content=text, headers=TOKEN)
    assert (response.status_code, "another owner" in response.text) == (422, True)
    assert await listed(http, BEN) == []
    (await http.post("/sessions/import", content=whole, headers=TOKEN)).raise_for_status()
    assert set(await listed(http, BEN)) == {"parent", child.id}


async def test_taking_the_id_of_a_missing_parent_does_not_give_its_child(http):
    await started(http, ANA, "parent", "parent")
    (child,) = await http.sessions.list(parent="parent")
    text = await forged(http, child.id, {})
    await http.sessions.delete("parent")
    (await http.post("/sessions/import", content=text, headers=TOKEN)).raise_for_status()
    assert (await http.delete("/sessions/parent", headers=BEN)).status_code == 404
    await started(http, BEN, "parent")
    assert await listed(http, BEN, parent="parent") == []
    assert (await http.get("/sessions/parent/export", headers=BEN)).status_code == 403


async def test_without_identify_an_owner_is_a_label_like_any_other():
    async with serving(identify=None, token="") as http:
        assert (await started(http, ANA, "s", metadata={"owner": "cy"})).metadata == {"owner": "cy"}
        assert await listed(http, BEN) == ["s"]
        assert (await http.post("/sessions/s/fork", headers=BEN)).status_code == 201


async def test_identify_may_be_async_and_lets_nobody_in_by_mistake():
    async def identify(request):
        if request.headers["x-user"] == "refused":
            raise HTTPException(401)
        return {"ana": "ana", "blank": "", "flag": True}[request.headers["x-user"]]

    async with serving(identify=identify) as http:
        for name, status in {"ana": 200, "blank": 401, "refused": 401}.items():
            assert (await http.get("/sessions", headers={"x-user": name})).status_code == status
        with pytest.raises(TypeError, match="name as text"):
            await http.get("/sessions", headers={"x-user": "flag"})


async def test_only_the_allowed_origins_get_cors():
    page = "https://app.example"
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "content-type,x-user"}
    async with serving(allowed_origins=["https://App.example:443/"]) as http:
        for response, status in [
            (await http.options("/sessions", headers={"origin": page, **asking}), 200),
            (await http.get("/sessions", headers={"origin": page, **ANA}), 200),
            (await http.get("/sessions", headers={"origin": page}), 401),
        ]:
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, page)
            assert response.headers["access-control-allow-credentials"] == "true"
        for other in ("http://app.example", "https://app.example:8443", "https://app.example.test", "null"):
            response = await http.get("/sessions", headers={"origin": other, **ANA})
            assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None)


@pytest.mark.parametrize("origin", ["*", "app.example", "https://*.example", "https://app.example/chat"])
def test_what_is_no_origin_is_refused(origin):
    with pytest.raises(ConfigError, match="allowed_origins takes"):
        create_app(allowed_origins=[origin])


async def test_an_oversized_attachment_is_refused_unread(http):
    async def never_read():
        raise AssertionError
        yield

    headers = {**ANA, "content-length": str(2**30)}
    assert (await http.post("/sessions/s/messages", content=never_read(), headers=headers)).status_code == 413
