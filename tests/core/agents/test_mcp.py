"""Each start of the server costs a second or two, so each test does much with one, and few run on both loops."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from open_scaffold import (
    AgentError,
    Approve,
    ConfigError,
    DefinitionError,
    File,
    Image,
    Retry,
    Text,
    ToolError,
    mcp,
    resume,
    run,
    tool,
)
from tests.core.agents.old_mcp_server import answer
from tests.core.agents.parts import Script, SkippingClock, call, until, using
from tests.support.flows import payloads, scripted
from tests.support.model_host import model_host

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]
OLD_COMMAND = [sys.executable, "-S", Path(__file__).with_name("old_mcp_server.py")]
ONCE = Retry(attempts=1)
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
# The MCP client leaves a finished HTTP stream to the garbage collector, which trio reports.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator '(httpcore2|httpx2):ResourceWarning")


@contextmanager
def over_http(port=0):
    """Requests queue on the socket until the server is up. Once it has ended, they are refused."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
    try:
        yield port
    finally:
        process.kill()
        process.wait()


@contextmanager
def forgetful_host():
    """A server of the handshake era whose first session is gone by its first call. Its error code is its own."""
    sessions = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            sessions.extend([asked] if asked["method"] == "initialize" else [])
            gone = asked["method"] == "tools/call" and len(sessions) == 1
            result = None if gone else answer(asked["method"], asked.get("params") or {})
            outcome = {"result": result} if result else {"error": {"code": -32001, "message": "Not found"}}
            self.send_response(404 if gone else 200 if "id" in asked else 202)
            self.send_header("content-type", "application/json")
            self.send_header("mcp-session-id", str(len(sessions)))
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": asked.get("id"), **outcome}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{host.server_port}/mcp"
        finally:
            host.shutdown()


@pytest.fixture(scope="module")
def url():
    with over_http() as port:
        yield f"http://127.0.0.1:{port}/mcp"


async def told(runtime, model, server, *turns):
    model.turns = Script(*turns).turns
    assert (await run(using(server), runtime=runtime)).status == "completed"
    return model.told


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_servers_tools_are_offered_and_called(transport, url):
    def server(state):
        """A new value each time, and still one connection."""
        reach = {"env": {"GREETING": "hi"}} if transport == "stdio" else {"headers": {"greeting": "hi"}}
        return [mcp(COMMAND if transport == "stdio" else url, approval={"add": lambda a: a > 9}, **reach)]

    calls = [call("add", a=1, b=2), call("add", a="x", b=2), call("orders_find"), call("draw"), call("greeting")]
    model = Script([*calls, call("pid")], call("pid"))
    async with scripted(model) as runtime:
        await run(using(tools=server), runtime=runtime, session_id="s")
        (progress,) = await payloads(runtime, "s", "progress:updated")
    add = model.requests[0].tools[0]
    assert (add.name, add.description, add.parameters["required"]) == ("add", "Add two numbers.", ["a", "b"])
    total, wrong, missing, picture, greeting, pid, pid_again = model.told
    assert (total, picture, greeting, pid) == ("3", [Image.from_bytes(b"\x89PNG")], "hi", pid_again)
    assert [each.is_error for each in model.results[:4]] == [False, True, True, False]
    assert "At /a" in wrong
    assert "No such order." in missing
    assert (progress.fraction, progress.message) == (0.5, "adding")
    assert psutil.pid_exists(int(pid)) == (transport == "http")


async def test_a_choice_of_tools_with_a_prefix_and_an_approval_answered_from_a_new_runtime(url, tmp_path):
    flow = using(mcp(url, tools=["add"], prefix="shop_", approval=True))
    model = Script([call("shop_add", a=1, b=2), call("shop_pid")])
    async with scripted(model, tmp_path / "db") as runtime:
        (question,) = (await run(flow, runtime=runtime, session_id="s")).pending
    async with scripted(model, tmp_path / "db") as runtime:
        await runtime.sessions.respond("s", Approve(arguments={"b": 40}), request_id=question.id)
        await resume(flow, "s", runtime=runtime)
    assert [each.name for each in model.requests[0].tools] == ["shop_add"]
    assert model.told[0].startswith("41\n")
    assert model.told[1].startswith("There is no tool 'shop_pid'")


@on_asyncio
async def test_an_image_of_megabytes_comes_over_http(url, anyio_backend):
    async with scripted(model := Script()) as runtime:
        (picture,) = await told(runtime, model, mcp(url), call("draw", size=500_000))
    assert picture == [Image.from_bytes(b"\x89PNG" * 500_000)]


@on_asyncio
async def test_a_session_that_the_server_has_forgotten_is_opened_again(anyio_backend):
    with forgetful_host() as url:
        async with scripted(model := Script(), clock=SkippingClock()) as runtime:
            assert await told(runtime, model, mcp(url, retry=Retry()), call("structured")) == ['{"n":1}']


async def test_a_timeout_leaves_the_connection_usable(url):
    async with scripted(model := Script()) as runtime:
        assert "timed out" in (await told(runtime, model, mcp(url, timeout=0.05), call("hang")))[0]
        assert await told(runtime, model, mcp(url), call("add", a=1, b=1)) == ["2"]


@on_asyncio
@pytest.mark.parametrize(
    "misspelt", [{"tools": ["ad"]}, {"approval": {"ad": True}}, {"approval": {"pid": lambda ad: 1}}]
)
async def test_a_misspelt_name_is_refused(url, misspelt, anyio_backend):
    async with scripted(Script()) as runtime:
        with pytest.raises(AgentError, match=r"no (tool )?'ad'") as failure:
            await run(using(mcp(url, **misspelt)), runtime=runtime)
    assert isinstance(failure.value.__cause__, DefinitionError)


async def test_a_server_of_the_handshake_era_with_pages_and_odd_results():
    async with scripted(model := Script()) as runtime:
        turn = [call("structured", any=1), call("mixed"), call("refusing")]
        structured, mixed, refused = await told(runtime, model, mcp(OLD_COMMAND), turn)
    assert (structured, mixed[:2]) == ('{"n":1}', [Text("Notes."), Text("[Resource log: file:///log]")])
    assert mixed[2] == File("data:audio/wav;base64,AAAA", "audio/wav")
    assert refused.endswith("refused the call: Not today")


@on_asyncio
@pytest.mark.parametrize("command", [COMMAND, OLD_COMMAND], ids=["official", "handshake era"])
async def test_a_tool_that_appears_later_is_offered_in_the_next_turn(command, anyio_backend):
    async with scripted(model := Script()) as runtime:
        assert (await told(runtime, model, mcp(command), call("enable"), call("metrics")))[1] == "All is well."
    assert "metrics" not in [each.name for each in model.requests[0].tools]


async def test_an_approved_function_runs_while_a_server_is_down(tmp_path):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    async with scripted(Script(call("pay"))) as runtime:
        await run(using(pay, mcp(OLD_COMMAND)), runtime=runtime, session_id="s")
        await runtime.sessions.respond("s", True)
        with pytest.raises(AgentError, match="cannot be reached"):
            await resume(using(pay, mcp([tmp_path / "gone"])), "s", runtime=runtime)
    assert paid == [1]


@on_asyncio
async def test_a_refused_key_is_named_and_not_retried(anyio_backend):
    with model_host() as host:
        host.answer({"error": "no"}, 401)
        async with scripted(Script()) as runtime:
            with pytest.raises(AgentError, match="HTTP status 401") as failure:
                await run(using(mcp(f"{host.url}/secret")), runtime=runtime)
    assert (failure.value.retryable, "secret" in str(failure.value.to_dict())) == (False, False)


@on_asyncio
async def test_a_process_that_dies_is_told_to_the_model_and_started_again(tmp_path, anyio_backend):
    async with scripted(model := Script(), clock=SkippingClock()) as runtime:
        dying = [call("hang"), call("die_once", marker=str(tmp_path / "died"))]
        *lost, pid = await told(runtime, model, mcp(COMMAND), dying, call("pid"))
        assert ["was lost during the call" in each for each in lost] == [True, True]
        assert psutil.pid_exists(int(pid))


@on_asyncio
async def test_a_retry_reconnects_and_so_does_the_next_use_after_a_death_while_idle(tmp_path, caplog, anyio_backend):
    async with scripted(model := Script(), clock=SkippingClock()) as runtime:
        dying = call("die_once", marker=str(tmp_path / "died"))
        alive, pid = await told(runtime, model, mcp(COMMAND, retry=Retry()), dying, call("pid"))
        caplog.clear()
        psutil.Process(int(pid)).kill()
        await until(lambda: "was lost" in caplog.text)
        assert (alive, await told(runtime, model, mcp(COMMAND), call("add", a=1, b=1))) == ("alive", ["2"])


@on_asyncio
async def test_an_http_server_that_dies_fails_the_agent_and_a_resume_goes_on(tmp_path, anyio_backend):
    model = Script(call("die_once", marker=str(tmp_path / "died")), call("add", a=1, b=1))
    async with scripted(model, clock=SkippingClock()) as runtime:
        with over_http() as port:
            flow = using(mcp(f"http://127.0.0.1:{port}/mcp"))
            with pytest.raises(AgentError, match=f"'127.0.0.1:{port}' cannot be reached"):
                await run(flow, runtime=runtime, session_id="s")
        assert len(await payloads(runtime, "s", "agent:retried")) == 3
        with over_http(port):
            await resume(flow, "s", runtime=runtime)
    assert ("was lost during the call" in model.told[0], model.told[1]) == (True, "2")


@pytest.mark.parametrize(
    ("arguments", "settings", "fault"),
    [
        (None, {}, "FileNotFoundError"),
        (["import sys; sys.exit('No licence.')", "secret"], {}, "(?s)cannot be reached.*No licence."),
        (["import sys; sys.stdin.read()"], {"connect_timeout": 0.2}, "connect_timeout=0.2"),
    ],
)
async def test_a_server_that_cannot_start_is_a_typed_error_and_the_runtime_lives(arguments, settings, fault, tmp_path):
    command = [tmp_path / "missing"] if arguments is None else [sys.executable, "-Sc", *arguments]
    async with scripted(Script()) as runtime:
        with pytest.raises(AgentError, match=fault) as failure:
            await run(using(mcp(command, **settings), retry=ONCE), runtime=runtime, session_id="s")
        assert (await resume(using(), "s", runtime=runtime)).status == "completed"
    assert (failure.value.code, type(failure.value.__cause__)) == ("TOOLS_UNAVAILABLE", ToolError)
    assert "secret" not in str(failure.value.to_dict())


@on_asyncio
async def test_the_missing_package_is_named(monkeypatch, anyio_backend):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "open_scaffold.providers.mcp.client", raising=False)
    async with scripted(Script()) as runtime:
        with pytest.raises(ConfigError, match=r"open-scaffold\[mcp\]"):
            await run(using(mcp(COMMAND)), runtime=runtime)
