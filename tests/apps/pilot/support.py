"""A small broken project, and a scripted model to mend it."""

import os
import re
import shlex
import sys

from open_scaffold import assign, open_runtime, run, step, workflow
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from open_scaffold_pilot import Check, Goal, Mission, Plan, Planning, mission, schedule

PYTHON = f"{shlex.quote(sys.executable)} -S"
CALC = {
    "calc.py": """def add(a, b):
    return a - b


def double(a):
    return a + 2


def half(a):
    return a * 2
""",
    "test_calc.py": """import unittest

from calc import add, double, half


class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)

    def test_double(self):
        self.assertEqual(double(4), 8)

    def test_half(self):
        self.assertEqual(half(4), 2)

    def test_zero(self):
        self.assertEqual(add(0, 0), 0)
""",
    "notes.txt": "one\n",
}
MANY_PASSING = {
    "test_many.py": "import unittest\n"
    "Many = type('Many', (unittest.TestCase,), {f'test_{n}': lambda _: None for n in range(2000)})"
}
UNITTEST = Check("The tests pass", tests=f"{PYTHON} -m unittest -q", weight=3)
HAS_ADD = Check("add exists", symbol="add")


def holds(pattern, file="calc.py", **fields):
    return Check(f"{file} holds {pattern}", file=file, matches=re.escape(pattern), **fields)


def goal(*criteria, constraints=(), scope=("calc.py",)):
    """With a second criterion that holds, if only one is given."""
    return Goal(
        "The calculator gives right answers", [*criteria, HAS_ADD][: max(len(criteria), 2)], [*constraints], [*scope]
    )


def edit(old, new, path="calc.py"):
    return ToolCall("edit_file", {"path": path, "old": old, "new": new})


def write(path, content):
    return ToolCall("write_file", {"path": path, "content": content})


def task(id, files=("calc.py",), **fields):
    return {"id": id, "prompt": f"Do {id}", "files": list(files), **fields}


FIX_ADD, FIX_DOUBLE, FIX_HALF = edit("a - b", "a + b"), edit("a + 2", "2 * a"), edit("a * 2", "a / 2")


class Script:
    """`plans` are given in turn, and the last again and again. A task makes its calls one a turn, and then ends.

    A task that is done again takes the calls under `ID again`. Other agents give their replies in turn.
    """

    def __init__(self, plans=(), calls=None, **others):
        self.calls = calls or {}
        self.replies = {"planner": [{"tasks": plan} for plan in plans], **others}
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        if request.agent != "editor":
            replies = self.replies[request.agent]
            return replies[min(len(self.prompts(request.agent)), len(replies)) - 1]
        id = re.search(r"## Your task: (.*)", request.prompt)[1]
        calls = self.calls.get(f"{id} again" if "is done again" in request.prompt else id, [])
        turn = sum(message.role == "assistant" for message in request.messages)
        if turn < len(calls) and callable(calls[turn]):
            return calls[turn]()
        return Reply(tool_calls=[calls[turn]]) if turn < len(calls) else f"Did {id}."

    def prompts(self, agent):
        return [request.prompt for request in self.requests if request.agent == agent]

    @property
    def told(self):
        """What the tools answered, in order."""
        return [each.messages[-1].text for each in self.requests if each.messages[-1].role == "tool"]


class Events(list):
    def event(self, event):
        self.append(event)

    def data(self, name):
        return [event.payload.data for event in self if event.name == name]


def runtime_with(script, database=":memory:", **settings):
    return open_runtime(database, providers={"script": FunctionProvider(script)}, **settings)


def start(repo, wanted, **fields):
    return Mission(**{"root": str(repo.root), "model": "script:", "goal": wanted, "approved": True} | fields)


async def fly(repo, wanted, script, observer=None, **fields):
    async with runtime_with(script) as runtime:
        return (await run(mission, start(repo, wanted, **fields), runtime=runtime, observer=observer)).state


def world(root):
    """Every file, link and folder, with its mode and bytes."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", ".scaffold")]
        for path in (root / folder / name for name in (*folders, *files)):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            found[str(path.relative_to(root))] = (path.lstat().st_mode, content)
    return found


def always(*tasks):
    """A planning stage that needs no model."""
    plan = step("plan", run=lambda _: schedule(tasks), output=Plan, update=assign("plan"))
    return workflow("fixed-plan", initial_state=Planning(), input=Planning, agent=plan)
