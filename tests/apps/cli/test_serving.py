"""worker and serve, as processes."""

import http.client
import json
import re
import socket
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from open_scaffold import open_runtime
from tests.apps.cli.driving import FLOWS, finish, process, wait_at, wait_until

both_commands = pytest.mark.parametrize("command", [["worker"], ["serve", "--port", "0"]], ids=["worker", "serve"])


def queue(name):
    async def start():
        async with open_runtime() as runtime:
            await runtime.sessions.start(name, session_id=name)

    anyio.run(start)


def read_until(started, words):
    assert any(words in line for line in started.stdout), started.stderr.read()


@both_commands
def test_it_takes_up_answers_and_finishes_its_work_on_sigterm(scaffold, command):
    scaffold("run", f"{FLOWS}:blog", "--session-id", "post")
    with process(*command, FLOWS) as worker:
        read_until(worker, "Ctrl-C stops")
        scaffold("respond", "post", "yes")
        read_until(worker, "post  completed")
        queue("fan")
        wait_at("go")
        worker.terminate()
        read_until(worker, "Stopping")
        Path("go").touch()
        assert finish(worker).status == 0
    assert Path("ledger").read_text().split() == ["0", "1", "2"]
    assert scaffold("show", "fan", "--json").json["status"] == "queued"


@both_commands
@pytest.mark.parametrize("name", ["fan", "threaded"])
def test_a_second_signal_stops_it_at_once(scaffold, command, name):
    queue(name)
    with process(*command, f"{FLOWS}:{name}") as worker:
        wait_at("go")
        worker.terminate()
        read_until(worker, "Stopping")
        worker.terminate()
        assert finish(worker).status == 3
    assert scaffold("show", name, "--json").json["status"] == "interrupted"


@both_commands
def test_it_shows_each_schedule_with_its_next_time(scaffold, command):
    Path("nightly.py").write_text(
        "from open_scaffold import Schedule, durable\n"
        "@durable(schedule=Schedule('0 3 * * *', timezone='Asia/Tokyo'))\n"
        "async def report() -> None: ...\n"
    )
    with process(*command, "nightly.py") as worker:
        read_until(worker, "Ctrl-C stops")
        shown = worker.stdout.readline()
    assert re.fullmatch(r"Scheduled report: 0 3 \* \* \* in Asia/Tokyo, next at [\d-]{10} 03:00 JST\.\n", shown)


def test_serve_runs_what_is_posted_to_it(scaffold):
    with process("serve", f"{FLOWS}:echo", "--port", "0") as server:
        port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            body = json.dumps({"input": "hi", "sessionId": "s"})
            connection.request("POST", "/sessions", body, {"Content-Type": "application/json"})
            assert connection.getresponse().status == 201
        wait_until(lambda: scaffold("show", "s", "--json").json["status"] == "completed")
        server.terminate()
        assert finish(server).status == 0
    assert "On fake:m: hi" in scaffold("show", "s").out


def test_serve_refuses_a_public_address_without_a_token_and_a_port_in_use(scaffold):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        scaffold("serve", FLOWS, "--host", "0.0.0.0", "--port", port).refused("SCAFFOLD_TOKEN")
        scaffold("serve", FLOWS, "--port", port).refused(str(port))
