"""Settings, right and wrong. The development server has no TLS and no keys, so a gate in front of it has."""

import asyncio
import socket
import ssl
import subprocess
import sys
import traceback
from contextlib import closing, suppress

import pytest
import trustme
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived

import open_scaffold_temporal
from open_scaffold import ConfigError, DefinitionError
from tests.support.flows import blog, one_phase, scripted
from tests.temporal.parts import reaches

KEY = "right-key-7f3a"


async def refusal(workflows=(blog,), kind=ConfigError, **settings):
    """All that a traceback would show of the error."""
    async with scripted() as runtime:
        with pytest.raises(kind) as caught:
            async with open_scaffold_temporal.worker(runtime, workflows, **settings):
                pass
    return "".join(traceback.format_exception(caught.value))


@pytest.fixture
def closed_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
async def gate(cluster, tmp_path, monkeypatch):
    """Its address. It passes a connection on if the first call has the key, and otherwise quotes what it was sent."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(["h2"])
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "ca.pem"))
    serving = {}

    async def pipe(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def serve(reader, writer):
        serving[asyncio.current_task()] = writer
        connection, heard = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8")), b""
        connection.initiate_connection()
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                heard += data
                for call in (event for event in connection.receive_data(data) if isinstance(event, RequestReceived)):
                    if (given := dict(call.headers).get("authorization", "")) == f"Bearer {KEY}":
                        replies, upstream = await asyncio.open_connection("127.0.0.1", cluster.server.port)
                        upstream.write(heard)
                        await asyncio.gather(pipe(reader, upstream), pipe(replies, writer))
                        return
                    status = {"grpc-status": "3" if "malformed" in given else "16", "grpc-message": f"Got {given}."}
                    headers = {":status": "200", "content-type": "application/grpc", **status}
                    connection.send_headers(call.stream_id, list(headers.items()), end_stream=True)
                    writer.write(connection.data_to_send())

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for writer in serving.values():
            writer.transport.abort()
        await asyncio.gather(*serving)


async def test_tls_the_key_the_address_and_the_namespace_come_from_the_environment(cluster, gate, monkeypatch):
    for name, value in {"API_KEY": f"{KEY}\r\n", "ADDRESS": gate, "NAMESPACE": "absent"}.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", value)
    assert "has no namespace 'absent'" in await refusal()
    async with cluster.worker(blog, address=None, namespace="default") as sessions:
        await sessions.start("blog", session_id="s")
        await reaches(sessions, "s", "waiting")


@pytest.mark.parametrize(
    ("key", "says"),
    [("wrong-9c1e", "refused the credentials"), ("malformed-9c1e", "Got Bearer ***"), ("two\n9c1e", "no key has")],
)
async def test_a_wrong_key_is_never_shown(gate, monkeypatch, capfd, key, says):
    monkeypatch.setenv("TEMPORAL_API_KEY", key)
    shown = await refusal(address=gate)
    assert says in shown
    assert "9c1e" not in shown + "".join(capfd.readouterr())


async def test_an_empty_key_does_not_turn_tls_on(cluster, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", "")
    async with cluster.worker(one_phase()) as sessions:
        await sessions.start("flow", session_id="s")
        assert await reaches(sessions, "s", "completed") == {"out": []}


async def test_tls_to_a_server_without_it_names_the_setting(cluster, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", KEY)
    assert "TEMPORAL_TLS=false turns it off" in await refusal(address=cluster.server.address)
    monkeypatch.setenv("TEMPORAL_TLS", "false")
    async with cluster.worker(blog):
        pass


async def test_a_closed_port(closed_address):
    shown = await refusal(address=closed_address)
    assert f"Cannot reach Temporal at {closed_address}" in shown
    assert "refused" in shown


async def test_a_server_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "Cannot reach Temporal" in await refusal(address=f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("shape", ["http://{}", "me:hunter2@{}", "{}/?key=hunter2", "{}99999", ""])
async def test_an_address_of_the_wrong_shape_is_not_quoted(closed_address, shape):
    shown = await refusal(address=shape.format(closed_address))
    assert "HOST:PORT" in shown
    assert "hunter2" not in shown


async def test_settings_that_cannot_be_read(closed_address, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "absent.pem"))
    assert "absent.pem" in await refusal(address=closed_address)
    (tmp_path / "temporal.toml").write_text(f'[profile.default]\napi_key = "{KEY}\n')
    shown = await refusal(address=closed_address)
    assert "settings cannot be read" in shown
    assert KEY not in shown


async def test_wrong_arguments(closed_address):
    at = {"address": closed_address}
    assert "task queue's name" in await refusal(task_queue="", **at)
    assert "concurrency must be" in await refusal(kind=DefinitionError, concurrency=0, **at)
    assert "grace must be" in await refusal(kind=DefinitionError, grace="soon", **at)
    assert "two workflows named" in await refusal([blog, one_phase(name="blog")], DefinitionError, **at)


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_trio_is_named(anyio_backend, closed_address):
    assert "needs asyncio, not trio" in await refusal(address=closed_address)


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['temporalio'] = None; import open_scaffold_temporal"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'open-scaffold[temporal]'" in finished.stderr
