"""Run the real Claude Code program against the local model: python -m tests.support.real_claude_code

It runs with an empty environment, a fresh home and a dummy key, in a network namespace that has only loopback,
so it can reach no account and no host. It needs Linux, `unshare` and `ip`, and takes a minute or more.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
import psutil

from open_scaffold.providers import ClaudeCodeProvider
from open_scaffold.services import unwrap
from tests.support.local_model import ALIAS, local_model
from tests.support.model_calls import Heard, request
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


def inside():
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.environ.get("ANTHROPIC_API_KEY") != "dummy-key":
        sys.exit("This is not the isolated environment. Run it without --inside.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with local_model() as url:
        anyio.run(check, url)


if __name__ == "__main__":
    sys.exit(inside() if "--inside" in sys.argv else isolated())
