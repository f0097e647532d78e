"""A real repository with a board, scripted agents, and stand-ins for the programs that need an account."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import yaml
from typer.testing import CliRunner

from open_scaffold_board.commands import app
from tests.support.repositories import make_repository

HERE = Path(__file__).parent

WORK = 'echo "$SCAFFOLD_TASK_ID" > "$SCAFFOLD_TASK_ID.txt"; git add -A; git commit -qm "Do $SCAFFOLD_TASK_ID" || true'
PRETEND = "echo 'All done, and the tests pass!'"
KEEP_PROMPT = 'cat > "$OUTSIDE/prompt-$SCAFFOLD_TASK_ID-$SCAFFOLD_ATTEMPT"; '
HANG = 'sleep 600 & echo $$ $! > "$OUTSIDE/pids.new"; mv "$OUTSIDE/pids.new" "$OUTSIDE/pids"; wait'

# Runs the board, and kills it as the named function of the board is called or returns.
DYING = """
import os, signal, sys
from open_scaffold_cli import main
import open_scaffold_board.commands
moment, function, times = sys.argv[1], sys.argv[2], [int(sys.argv[3])]
def watch(frame, event, value):
    if event == moment and frame.f_code.co_qualname == function:
        times[0] -= 1
        if not times[0]:
            os.kill(os.getpid(), signal.SIGKILL)
sys.setprofile(watch)
main(["board", "run", "--until-idle"])
"""

PLAN = """\
# Plan

## Root cause
The parser drops the last line.

## Code path
`read` calls `parse`.

<!-- MICROTASKS START -->
| ID | Description | Files | Depends |
|----|-------------|-------|---------|
| 1 | Keep the last line | src/parse.py | - |
| 2 | Test it | tests/test_parse.py, tests/data.txt | 1 |
| 3 | Document it | README.md | 1, 2 |
<!-- MICROTASKS END -->

### Task 1: Keep the last line
**Files:** src/parse.py

```python
# Task 9: a comment, not a heading
lines = text.splitlines()
```

### Task 2: Test it
**Files:** tests/test_parse.py, tests/data.txt

### Task 3: Document it
**Files:** README.md
"""
PLANNER = {"name": "planner", "role": "plan", "command": KEEP_PROMPT + f"printf %s {shlex.quote(PLAN)}"}


def script(cases, otherwise=WORK):
    """A command that does what `cases` has for the pattern `ID:ATTEMPT`."""
    branches = "".join(f"{pattern}) {command};;\n" for pattern, command in {**cases, "*": otherwise}.items())
    return f'{KEEP_PROMPT}case "$SCAFFOLD_TASK_ID:$SCAFFOLD_ATTEMPT" in\n{branches}esac'


def wait_until(condition):
    give_up = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)
    return found


class Project:
    def __init__(self, folder):
        self.outside = folder
        self.repository = make_repository(folder / "my project")
        self.root = self.repository.root
        self.git = self.repository.git
        self.processes = []
        (folder / "bin").mkdir()
        # These come first on PATH in every test, so that the real ones are never run.
        for name in ("claude", "gh"):
            self.install(name, f'exec {shlex.join([sys.executable, "-S", str(HERE / f"{name}_stand_in.py")])} "$@"')

    def install(self, name, command):
        path = self.outside / "bin" / name
        path.write_text(f"#!/bin/sh\n{command}\n")
        path.chmod(0o755)

    def __call__(self, *arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def configure(self, *agents, **settings):
        """An agent is a dict, or just its command."""
        agents = [each if isinstance(each, dict) else {"command": each} for each in agents]
        agents = [{"name": f"agent{number}", **each} for number, each in enumerate(agents, 1)]
        self.repository.write({".scaffold/agents.yaml": yaml.safe_dump({"agents": agents, **settings})})

    def task_file(self, id, **fields):
        path = self.outside / f"{id}.md"
        lines = "".join(f"{name.upper()}: {value}\n" for name, value in ({"skip_pr": True} | fields).items())
        path.write_text(f"# Title of {id}\n{lines}\nText of {id}.\n")
        return path

    def add(self, id, **fields):
        return self("add", self.task_file(id, **fields))

    def run(self, status=0):
        return self("run", "--until-idle", status=status)

    def start(self, *arguments, program=("-m", "open_scaffold_cli", "board")):
        """A board command in a process of its own."""
        with (self.outside / "output").open("a") as output:
            process = subprocess.Popen([sys.executable, *program, *arguments], stdout=output, stderr=output)
        self.processes.append(process)
        return process

    def queues(self):
        return {task["id"]: task["queue"] for task in self.json("status")["tasks"]}

    def history(self, id):
        return self.json("show", id)["history"]

    def verdicts(self, id):
        return [attempt["verdict"] for attempt in self.history(id)]

    def read(self, name):
        """A file that an agent or a stand-in wrote to $OUTSIDE."""
        path = self.outside / name
        return path.read_text() if path.exists() else ""

    def hanging(self):
        """The processes of an agent that does `HANG`, once it is."""
        return [int(pid) for pid in wait_until(lambda: self.read("pids")).split()]

    def subjects(self, branch="main"):
        return self.git("log", "--format=%s", branch).splitlines()

    def worktrees(self):
        """Those that git knows of, without the checkout."""
        lines = self.git("worktree", "list", "--porcelain").splitlines()
        return [Path(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")][1:]

    def gh_calls(self):
        return [json.loads(line) for line in self.read("gh-calls").splitlines()]
