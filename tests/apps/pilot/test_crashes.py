import os
import signal
import subprocess
import sys

import pytest

from open_scaffold import resume
from open_scaffold_pilot import mission
from tests.apps.pilot.crashing import script
from tests.apps.pilot.support import CALC, runtime_with, world
from tests.support.needs import ROOT

WRITE = "guards.snapshots.Snapshots.write"


def crash(repo, name, times):
    command = [
        sys.executable,
        "-m",
        "tests.apps.pilot.crashing",
        repo.root,
        os.environ["SCAFFOLD_DATABASE"],
        name,
        times,
    ]
    assert subprocess.run(list(map(str, command)), cwd=ROOT).returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("name", "times"),
    [("stages.tools._guarded_edit", 3), (WRITE, 3), (WRITE, 5)],
    ids=["after an edit that is not logged yet", "halfway through a rollback", "halfway through writing a round"],
)
async def test_a_killed_mission_resumes_and_applies_no_edit_twice(repo, name, times):
    crash(repo, name, times)
    repo.write({"mine.txt": "written while it was down\n"})
    async with runtime_with(script(), None) as runtime:
        assert (await runtime.sessions.get("killed")).status == "interrupted"
        state = (await resume(mission, "killed", runtime=runtime)).state
    assert [blink.outcome for blink in state.blinks] == ["rolled back", "kept"]
    assert (repo.read("notes.txt"), repo.read("calc.py")) == ("one\nmore\n", CALC["calc.py"].replace("a - b", "a + b"))
    assert repo.git("status", "--porcelain") == " M calc.py\n M notes.txt\n?? mine.txt"


def test_cancel_takes_back_a_round_that_was_half_written(repo, scaffold, monkeypatch):
    before = world(repo.root)
    crash(repo, WRITE, 1)
    assert world(repo.root) != before
    monkeypatch.chdir(repo.root)
    scaffold("pilot", "rollback", "killed").refused("middle of a round", "scaffold pilot cancel killed")
    assert scaffold("pilot", "cancel", "kill", "--json").json["status"] == "aborted"
    assert world(repo.root) == before


def test_cancel_leaves_a_file_of_the_open_round_that_was_changed_since(repo, scaffold, monkeypatch):
    crash(repo, WRITE, 2)
    repo.write({"calc.py": "mine = 1\n"})
    monkeypatch.chdir(repo.root)
    assert "Left as they are, since they were changed again: calc.py" in scaffold("pilot", "cancel", "killed").out
    assert (repo.read("calc.py"), repo.read("notes.txt")) == ("mine = 1\n", "one\n")
