"""Run the real Claude Code program on a script and on the local model: python -m tests.support.real_claude_code

It runs with an empty environment, a fresh home and a dummy key, in a network namespace that has only loopback,
so it can reach no account and no host. It needs Linux, `unshare` and `ip`, and takes a minute or more.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
import psutil

from open_scaffold.providers import ClaudeCodeProvider
from open_scaffold.services import unwrap
from tests.support.local_model import ALIAS, local_model
from tests.support.model_calls import Heard, request
from tests.support.model_host import model_host
from tests.support.needs import ROOT
from tests.support.servers import CACHE


def isolated():
    with tempfile.TemporaryDirectory() as home:
        variables = [f"HOME={home}", f"XDG_CACHE_HOME={CACHE.parent}", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]
        variables += ["ANTHROPIC_API_KEY=dummy-key", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"]
        inside = [sys.executable, "-m", "tests.support.real_claude_code", "--inside"]
        return subprocess.run(["unshare", "-rn", "env", "-i", *variables, *inside], cwd=ROOT).returncode


async def check(url):
    provider = ClaudeCodeProvider(
        cwd=Path.home(),
        # The program's own prompt and tools are more than this model can follow.
        tools=[],
        system_prompt="You are a helpful assistant.",
        env={"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_EXTRA_BODY": '{"temperature": 0}'},
    )
    question = request("What is the capital of France?", model=f"claude-code:{ALIAS}")
    others = psutil.Process().children(recursive=True)

    heard = Heard()
    reply = unwrap(await provider.complete(question, heard))
    print(reply, flush=True)
    assert "Paris" in reply.output
    assert heard.joined().strip() == reply.output.strip()

    with anyio.CancelScope() as scope:
        await provider.complete(question, lambda _: scope.cancel())
    assert scope.cancelled_caught
    assert psutil.Process().children(recursive=True) == others, "the program outlived its cancellation"
    print("A reply was streamed, and a cancelled run left no process.")


def reply_of(block, stop):
    """An Anthropic stream of one block: text, or a tool's name and arguments."""
    id = f"id_{time.monotonic_ns()}"
    if isinstance(block, str):
        start, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": block}
    else:
        start = {"type": "tool_use", "id": id, "name": block[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block[1])}
    usage = {"input_tokens": 5, "output_tokens": 3}
    events = {
        "message_start": {"message": {"id": id, "role": "assistant", "model": "any", "content": [], "usage": usage}},
        "content_block_start": {"index": 0, "content_block": start},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
        "message_stop": {},
    }
    return "".join(
        f"event: {type}\ndata: {json.dumps({'type': type, **rest})}\n\n" for type, rest in events.items()
    ).encode()


async def ask(url, **fields):
    provider = ClaudeCodeProvider(cwd=Path.home(), allowed_tools=["Bash"], env={"ANTHROPIC_BASE_URL": url})
    return await provider.complete(request(model="claude-code:claude-haiku-4-5", **fields), Heard())


def delegating(body):
    first, later = json.dumps(body["messages"][0]), json.dumps(body["messages"][1:])
    if "SUBTASK" in first:
        time.sleep(2)  # so that the main agent's turn ends first
        return reply_of("FORTY-TWO", "end_turn")
    if later == "[]":
        return reply_of(("Agent", {"description": "Count", "prompt": "SUBTASK", "run_in_background": True}), "tool_use")
    return reply_of("Done." if "FORTY-TWO" in later else "Launched.", "end_turn")


async def check_scripted(host):
    host.script = lambda _: reply_of(("StructuredOutput", {"value": [1]}), "tool_use")
    assert unwrap(await ask(host.url, output_schema={"type": "array"})).output == "[1]"
    host.script = delegating
    assert unwrap(await ask(host.url)).output == "Done."
    for stop, code in [("max_tokens", "TRUNCATED"), ("refusal", "REFUSED")]:
        host.script = lambda _, stop=stop: reply_of("Half", stop)
        assert (await ask(host.url)).failure().code == code

    host.script = lambda _: reply_of(("Bash", {"command": "touch began; tail -f began"}), "tool_use")
    script = f"import anyio, tests.support.real_claude_code as real; anyio.run(real.ask, {host.url!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as caller:
        while caller.poll() is None and not (Path.home() / "began").exists():
            await anyio.sleep(0.1)
        started = psutil.Process(caller.pid).children(recursive=True)
        caller.kill()
    _, left = psutil.wait_procs(started, timeout=30)
    for process in left:
        process.kill()
    assert not left, "the program or its tool outlived its caller"
    print("Typed output, a background agent and two failures came back, and a killed caller left no process.")


def inside():
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.environ.get("ANTHROPIC_API_KEY") != "dummy-key":
        sys.exit("This is not the isolated environment. Run it without --inside.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with model_host() as host:
        anyio.run(check_scripted, host)
    with local_model() as url:
        anyio.run(check, url)


if __name__ == "__main__":
    sys.exit(inside() if "--inside" in sys.argv else isolated())
