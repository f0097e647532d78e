"""A mission that gets `kill -9` just after the Nth return of a function: `crashing.py ROOT DATABASE NAME N`."""

import itertools
import os
import pkgutil
import signal
import sys
from pathlib import Path

import anyio

from open_scaffold import run
from open_scaffold_pilot import Check, mission
from tests.apps.pilot.support import Script, edit, goal, holds, runtime_with, start, task, write
from tests.support.repositories import Repository

GOAL = goal(holds("a + b"), constraints=[Check("Notes stay", command="grep -q one notes.txt")], scope=["**"])


def script():
    """The first round is rolled back. An edit of the second would still apply if it were made again."""
    both = ["calc.py", "notes.txt"]
    calls = {
        "bad": [write("notes.txt", "lost\n"), write("calc.py", "")],
        "good": [edit("one\n", "one\nmore\n", "notes.txt"), edit("a - b", "a + b")],
    }
    scripted = Script(calls=calls)

    def answer(request):
        if request.agent == "planner":
            return {"tasks": [task("good" if "Round 1" in request.prompt else "bad", both)]}
        return scripted(request)

    return answer


async def main(root, database, name, times):
    owner, _, attribute = name.rpartition(".")
    owner, count = pkgutil.resolve_name(f"open_scaffold_pilot.{owner}"), itertools.count(1)
    real = getattr(owner, attribute)

    def then_die(*arguments):
        result = real(*arguments)
        if next(count) == int(times):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, attribute, then_die)
    async with runtime_with(script(), database) as runtime:
        await run(mission, start(Repository(Path(root)), GOAL), runtime=runtime, session_id="killed")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
