"""Use an installed copy of the project, from an empty folder. The argument is "[all]" if it has every extra."""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

SCAFFOLD = Path(sys.executable).parent / "scaffold"


def scaffold(*arguments):
    return subprocess.run([SCAFFOLD, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)


def succeeds(*arguments):
    ran = scaffold(*arguments)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def names_its_extra(extra, *arguments):
    ran = scaffold(*arguments)
    assert f"open-scaffold[{extra}]" in ran.stderr, ran.stdout + ran.stderr
    assert "Traceback" not in ran.stderr, ran.stderr


def serves_the_inspector():
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [SCAFFOLD, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://[\w.]+:\d+", line)))
            page = direct.open(url).read().decode()
            files = re.findall(r'(?:src|href)="(?:\./)?([^":#]+)"', page)
            assert any(name.endswith(".js") for name in files), page
            for name in files:
                assert direct.open(f"{url}/{name}").read()
        finally:
            server.terminate()


def bridges_to_pydantic_ai():
    script = """
import anyio, pydantic_ai.models.bedrock, pydantic_ai.models.google, pydantic_ai.models.openai
from open_scaffold.providers import ModelRequest, PydanticAIProvider
from open_scaffold import Message
request = ModelRequest(agent="a", model="any:model", messages=[Message("user", "Hello")])
assert anyio.run(PydanticAIProvider("test").complete, request, lambda piece: None).unwrap().output
"""
    quiet = {"DO_NOT_TRACK": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    subprocess.run([sys.executable, "-I", "-c", script], check=True, env=os.environ | quiet)


def takes_annotations_that_are_not_imported():
    """From Python 3.14 they are evaluated only on demand, with no `__future__` import."""
    script = """
import asyncio, dataclasses, typing
from open_scaffold import open_runtime, phase, run, step, tool, workflow
if typing.TYPE_CHECKING:
    from nowhere import Missing, State
@dataclasses.dataclass
class Ticket:
    n: int
def work(state: State) -> Missing | None:
    return Ticket(1)
def keep(ticket: list[Missing], draft: State) -> None:
    draft["n"] = ticket.n
def route(state: State) -> Missing.Name:
    return "end"
def typed(state: State) -> Ticket: ...
def add(a: int) -> Missing: ...
def rule(a: Missing) -> bool:
    return a > 1
assert step("typed", run=typed).output is Ticket
assert tool(add, approval=rule).needs_approval({"a": 2})
phases = {"a": phase(run=step("s", run=work, update=keep), next=route), "end": phase.terminal()}
async def main():
    async with open_runtime(":memory:") as runtime:
        assert (await run(workflow("w", initial_state={}, phases=phases), runtime=runtime)).state == {"n": 1}
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-I", "-c", script], check=True)


if __name__ == "__main__":
    if sys.version_info >= (3, 14):
        takes_annotations_that_are_not_imported()
    succeeds("demo")
    assert "completed" in succeeds("list", "--json")
    if sys.argv[1] == "[all]":
        serves_the_inspector()
        succeeds("pilot", "--help")
        packages = "open_scaffold_client, open_scaffold_temporal, open_scaffold_testing.plugin"
        subprocess.run([sys.executable, "-I", "-c", f"import {packages}"], check=True)
        bridges_to_pydantic_ai()
        succeeds("demo", "--database", "libsql+file:other.db")
    else:
        succeeds("board", "--help")
        names_its_extra("server", "serve")
        names_its_extra("libsql", "demo", "--database", "libsql+file:other.db")
