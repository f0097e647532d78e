"""Who is let in, and what a body may be. These requests go straight to the app, through no socket."""

import codecs
from contextlib import asynccontextmanager

import pytest

from open_scaffold import ConfigError, open_runtime
from open_scaffold_server import create_app, serve
from open_scaffold_server.routes import OPERATIONS
from open_scaffold_server.routing import MAX_BODY_BYTES
from tests.server.hosts import in_thread, over_asgi

LOCAL, PUBLIC = "http://127.0.0.1:42069", "http://192.0.2.1"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def guarded(url=LOCAL, **settings):
    async with open_runtime(":memory:") as runtime, over_asgi(create_app(runtime=runtime, **settings), url) as http:
        yield http


def outcome(response):
    return response.json()["error"]["code"] if response.is_error else "OK"


@pytest.mark.parametrize(
    ("url", "settings", "headers", "expected"),
    [
        (LOCAL, {}, {}, "OK"),
        (LOCAL, {}, {"Host": "LocalHost:1", "Origin": "http://localhost:1"}, "OK"),
        (LOCAL, {}, {"Host": "[::1]:1"}, "OK"),
        (LOCAL, {}, {"Host": "evil.example"}, "FOREIGN_HOST"),
        (LOCAL, {}, {"Host": "localhost.evil.example"}, "FOREIGN_HOST"),
        (LOCAL, {}, {"Host": "localhost:1@evil.example"}, "FOREIGN_HOST"),
        (LOCAL, {}, {"Host": ""}, "FOREIGN_HOST"),
        (LOCAL, {}, {"Host": "evil.example", "Origin": "http://evil.example"}, "FOREIGN_HOST"),
        (LOCAL, {}, {"Origin": "https://evil.example"}, "FOREIGN_ORIGIN"),
        (LOCAL, {}, {"Origin": "http://127.0.0.1:3000"}, "FOREIGN_ORIGIN"),
        (LOCAL, {}, {"Origin": "null"}, "FOREIGN_ORIGIN"),
        (LOCAL, {"allowed_hosts": ["*.app.example"]}, {"Host": "eu.app.example"}, "OK"),
        (LOCAL, {"allowed_hosts": "a.example, B.example"}, {"Origin": "https://b.example"}, "OK"),
        (LOCAL, {"allowed_hosts": ["*"]}, {"Origin": "https://evil.example"}, "FOREIGN_ORIGIN"),
        (LOCAL, {"token": "t"}, {"Authorization": "bearer t"}, "OK"),
        (LOCAL, {"token": "t"}, {"Authorization": "Bearer tt"}, "UNAUTHORIZED"),
        (LOCAL, {"token": "t"}, {"Authorization": b"Bearer \xe9"}, "UNAUTHORIZED"),
        (LOCAL, {"token": "t"}, {"Authorization": "Bearer t", "Host": "evil.example"}, "FOREIGN_HOST"),
        (PUBLIC, {}, {"Host": "localhost"}, "UNAUTHORIZED"),
        (PUBLIC, {"token": "t"}, {"Authorization": "Bearer t", "Host": "box.example"}, "OK"),
        (PUBLIC, {"allowed_hosts": ["app.example"]}, {"Host": "app.example"}, "OK"),
        (PUBLIC, {"allowed_hosts": ["app.example"]}, {"Host": "evil.example"}, "FOREIGN_HOST"),
    ],
)
async def test_who_is_let_in(url, settings, headers, expected):
    async with guarded(url, **settings) as http:
        assert outcome(await http.post("/sessions", json={"workflow": "w"}, headers=headers)) == expected


async def test_every_route_but_health_needs_the_token(monkeypatch):
    monkeypatch.setenv("SCAFFOLD_TOKEN", "sesame")
    async with guarded() as http:
        responses = {(each.method, each.path): await http.request(each.method, each.path) for each in OPERATIONS}
        page = await http.get("/")
    assert [path for (_, path), response in responses.items() if response.status_code != 401] == ["/health"]
    assert responses["GET", "/sessions"].headers["WWW-Authenticate"] == "Bearer"
    assert "sesame" not in page.text + responses["GET", "/sessions"].text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]


async def test_only_the_inspectors_own_files_are_served():
    async with guarded() as http:
        assert outcome(await http.get("/inspector/%2e%2e/app.py")) == "NOT_FOUND"
        assert outcome(await http.put("/sessions")) == "METHOD_NOT_ALLOWED"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (codecs.BOM_UTF8 + b'{"workflow": "w"}\r\n', 201, "sessionId"),
        (b'{"workflow": ', 400, "must be JSON"),
        (b'{"workflow": "\xff"}', 400, "UTF-8"),
        (b"[]", 422, "Expected `object`"),
        (b'{"workflow": "w", "session_id": "a"}', 422, "It takes: workflow, input, sessionId"),
        (b'{"workflow": "w", "input": ' + b"[" * 200 + b"]" * 200 + b"}", 422, "100"),
        (b'{"workflow": "w", "input": ' + b"[" * 1_000_000, 400, "nested too deeply"),
    ],
    ids=range(7),
)
async def test_bodies(body, status, words):
    async with guarded() as http:
        response = await http.post("/sessions", content=body)
        assert (response.status_code, words in response.text) == (status, True), response.text
        assert len((await http.get("/sessions")).json()["sessions"]) == (status == 201)


@pytest.mark.parametrize(("headers", "most"), [({"Content-Length": str(2**40)}, 0), ({}, (MAX_BODY_BYTES >> 20) + 1)])
async def test_an_endless_body_is_refused_without_reading_on(headers, most):
    class Endless:
        read = 0

        def __aiter__(self):
            return self

        async def __anext__(self):
            self.read += 1
            return b" " * 2**20

    async with guarded() as http:
        response = await http.post("/sessions", content=(body := Endless()), headers=headers)
    assert (response.status_code, outcome(response), body.read) == (413, "BODY_TOO_LARGE", most)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
async def test_a_public_bind_needs_a_token(host):
    with pytest.raises(ConfigError, match="SCAFFOLD_TOKEN"):
        await serve(host=host, port=-1)  # no such port, so that nothing is bound even if the guard fails


async def test_a_port_in_use_is_named():
    with in_thread(":memory:") as url, pytest.raises(ConfigError, match="is in use"):
        await serve(port=int(url.rpartition(":")[2]))
