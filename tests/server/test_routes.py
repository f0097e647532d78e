"""The routes as a caller without the client sees them."""

import json

import pytest

from open_scaffold import open_runtime, run
from open_scaffold_server import create_app
from open_scaffold_server.routes import sessions as session_routes
from tests.server.flows import BY_NAME, PROVIDERS, WORKFLOWS
from tests.server.hosts import over_asgi, reaches
from tests.support.flows import one_phase

INSPECTED = "/inspector/api/sessions/a"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def runtime():
    async with open_runtime(":memory:", providers=PROVIDERS) as runtime:
        yield runtime


@pytest.fixture
async def http(runtime):
    async with over_asgi(create_app(WORKFLOWS, runtime=runtime)) as http:
        yield http


async def got(http, path):
    return (await http.get(path)).raise_for_status().json()


async def test_statuses_and_the_shape_of_errors(http, runtime):
    started = await http.post("/sessions", json={"workflow": "blog", "input": "otters", "sessionId": "a"})
    assert (started.status_code, started.json()) == (201, {"sessionId": "a"})
    await reaches(runtime.sessions, "a", "waiting")
    for path, body, status, code in [
        ("/sessions", {"workflow": "blog", "input": "voles", "sessionId": "a"}, 409, "SESSION_EXISTS"),
        ("/sessions/b/input", {"answer": True}, 404, "SESSION_NOT_FOUND"),
        ("/sessions/a/input", {}, 422, "INVALID_INPUT"),
        ("/sessions/a/input", {"answer": "yes"}, 422, "INVALID_ANSWER"),
        ("/sessions/a/input", {"answer": True}, 200, None),
        ("/sessions/a/input", {"answer": True}, 409, "ALREADY_ANSWERED"),
        ("/sessions/a/fork", None, 201, None),
    ]:
        response = await http.post(path, json=body)
        error = response.json().get("error") or {}
        assert (response.status_code, error.get("code")) == (status, code)
        assert not code or (error["category"] and error["message"])
    length = (await reaches(runtime.sessions, "a", "completed")).length
    assert await got(http, "/sessions/a/state") == {"state": await runtime.sessions.state("a"), "position": length}
    assert len((await http.get("/sessions/a/export")).content.splitlines()) == length
    assert (await http.delete("/sessions/a")).status_code == 204


async def test_a_field_that_is_put_in_the_query_is_refused_and_not_ignored(http, runtime):
    await run(BY_NAME["counter"], 1, runtime=runtime, session_id="a")
    for line in ("POST /sessions/prune?dryRun=true", "POST /sessions/a/fork?position=3", "DELETE /sessions/a?dryRun=1"):
        response = await http.request(*line.split())
        assert (response.status_code, "takes no query" in response.text) == (422, True)
    assert [info.id for info in await runtime.sessions.list()] == ["a"]
    assert await got(http, "/health?from=balancer") == {"status": "ok"}


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ({"op": "replace", "path": "/topic", "value": 5}, "topic"),
        ({"op": "add", "path": "/topik", "value": "voles"}, "topik"),
    ],
)
async def test_a_fork_that_could_not_run_is_not_stored(http, runtime, patch, words):
    await run(BY_NAME["blog"], "otters", runtime=runtime, session_id="a")
    response = await http.post("/sessions/a/fork", json={"patches": [patch]})
    assert response.status_code == 422
    assert words in response.json()["error"]["message"]
    assert [info.id for info in await runtime.sessions.list()] == ["a"]


async def test_a_fork_from_before_a_migration_is_not_held_to_todays_type(http, runtime):
    await run(one_phase({"title": ""}, name="shop"), runtime=runtime, session_id="a")
    patches = [{"op": "replace", "path": "/title", "value": "voles"}]
    assert (await http.post("/sessions/a/fork", json={"patches": patches})).status_code == 201


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"workflow": "blogg"}, "Did you mean 'blog'?"),
        ({}, "Say which workflow"),
        ({"workflow": "shop", "input": {"count": 1}}, "item"),
        ({"workflow": "blog", "input": 5}, "topic"),
    ],
)
async def test_a_session_that_could_not_run_is_not_stored(http, runtime, body, words):
    response = await http.post("/sessions", json=body)
    assert (response.status_code, words in response.json()["error"]["message"]) == (422, True), response.text
    assert await runtime.sessions.list() == []


async def test_the_inbox_lists_top_sessions_and_pages_past_those_that_ask_nothing(http, runtime, monkeypatch):
    monkeypatch.setattr(session_routes, "_INBOX_SCAN", 2)
    await run(BY_NAME["parent"], runtime=runtime, session_id="top")
    for _ in range(3):
        await runtime.sessions.start("elsewhere")
    await run(BY_NAME["blog"], runtime=runtime, session_id="last")
    pages = [await got(http, "/inbox")]
    while pages[-1]["next"]:
        pages.append(await got(http, f"/inbox?before={pages[-1]['next']}"))
    assert [info["id"] for page in pages for info in page["sessions"]] == ["last", "top"]


async def test_workflows_providers_and_recordings(http, runtime, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-shown")
    served = {each["name"]: each for each in (await got(http, "/workflows"))["workflows"]}
    assert served["blog"]["graph"]["start"] == "write"
    assert (served["blog"]["inputSchema"], "count" in json.dumps(served["shop"]["inputSchema"])) == (None, True)
    status = await got(http, "/providers/status")
    assert {"name": "fake", "ready": True, "missing": []} in status["providers"]
    assert "never-shown" not in json.dumps(status)
    for topic in "abc":
        await run(BY_NAME["blog"], topic, runtime=runtime)
    key = (await got(http, "/recordings?agent=writer"))["recordings"][0]["key"]
    assert (await http.delete(f"/recordings?kye={key}")).status_code == 422
    assert (await http.delete("/recordings?key=")).status_code == 404
    assert (await http.delete(f"/recordings?key={key}")).json() == {"deleted": 1}
    assert (await http.delete("/recordings")).json() == {"deleted": 2}


async def test_the_outline_has_calls_questions_and_their_events(http, runtime):
    await run(BY_NAME["desk"], runtime=runtime, session_id="a")
    asked = (await got(http, f"{INSPECTED}/outline"))["spans"]
    assert [span["status"] for span in asked if span["kind"] == "question"] == ["waiting"]
    await runtime.sessions.respond("a", True)
    await reaches(runtime.sessions, "a", "completed")
    spans = {span["kind"]: span for span in (await got(http, f"{INSPECTED}/outline"))["spans"]}
    assert {kind: (span["status"], span["preview"]) for kind, span in spans.items()} == {
        "agent": ("completed", "Told: refunded 40"),
        "question": ("completed", "true"),
        "tool": ("completed", "refunded 40"),
    }
    assert spans["agent"]["usage"]["inputTokens"] == (await runtime.sessions.get("a")).usage.input_tokens
    events = (await got(http, f"{INSPECTED}/span?key={spans['tool']['key']}"))["events"]
    assert [event["name"] for event in events] == ["tool:called", "tool:result"]


async def test_the_outline_at_any_position_agrees_with_the_log(http, runtime):
    await run(BY_NAME["counter"], 25, runtime=runtime, session_id="a")
    events = await runtime.sessions.events("a")
    for position in range(len(events) + 1):
        outline, past = await got(http, f"{INSPECTED}/outline?position={position}&limit=8"), events[:position]
        changes = [event.position for event in past if event.name == "state:updated"]
        begun = [event.position for event in past if event.name == "step:started"]
        assert outline["changedAt"] == max(changes, default=None)
        assert sum(passage["count"] for passage in outline["path"]) == sum(
            event.name in ("phase:entered", "phase:repeated") for event in past
        )
        assert outline["earlier"] + len(outline["spans"]) + outline["later"] == 25
        assert not begun or begun[-1] in [span["start"] for span in outline["spans"]]
    await runtime.sessions.delete("a")
    await run(BY_NAME["counter"], 1, runtime=runtime, session_id="a")
    assert len((await got(http, f"{INSPECTED}/outline"))["spans"]) == 1


@pytest.mark.parametrize(
    ("name", "fixed", "tools"), [("desk", {"prompt"}, {"refund"}), ("parent", {"input"}, set()), ("blog", set(), set())]
)
async def test_a_fork_is_previewed_at_any_position(http, runtime, name, fixed, tools):
    await run(BY_NAME[name], runtime=runtime, session_id="a")
    await runtime.sessions.respond("a", True)
    await run(BY_NAME[name], runtime=runtime, session_id="a")
    length = (await runtime.sessions.get("a")).length
    previews = [await got(http, f"{INSPECTED}/fork?position={position}") for position in range(length + 1)]
    assert {each["what"] for preview in previews for each in preview["fixed"]} == fixed
    assert {each for preview in previews for each in preview["tools"]} == tools
    # It has ended once the route to the last phase is chosen: after phase:exited, phase:entered and workflow:completed.
    assert [preview["reopensAt"] is not None for preview in previews] == [False] * (length - 2) + [True] * 3
    for each in (each for preview in previews for each in preview["fixed"]):
        assert previews[each["position"]]["fixed"] == []
