"""Missions that the first release's own code stored, at each kind of stop, go on under today's."""

import signal

import anyio
import pytest

from open_scaffold import resume
from open_scaffold_pilot import mission, open_project
from tests.apps.pilot import crashing
from tests.apps.pilot.support import CALC, FIX_ADD, FIX_DOUBLE, MANY_PASSING, Script, runtime_with, task
from tests.apps.pilot.test_intent import script_of
from tests.support.release import run_release
from tests.support.repositories import make_repository

STORE = """
import contextlib, pathlib, sys, anyio
from open_scaffold import AgentError, ProviderError, run
from open_scaffold.providers import ToolCall
from open_scaffold_pilot import Mission, mission
from tests.apps.pilot.support import *
from tests.apps.pilot.test_intent import reflection, script_of
from tests.support.repositories import Repository

def no_key():
    raise ProviderError("AUTH_FAILED")

async def main(folder):
    def repo(name):
        return Repository(folder / name)

    read = ToolCall("read_file", {"path": "calc.py", "line": 2})
    rounds = Script([[task("add")], [task("double")]], {"add": [FIX_ADD], "double": [read, FIX_DOUBLE, no_key]})
    asking = Mission(root=str(folder / "asking"), model="script:", request="fix add", approved=True)
    for name, given, script in [
        ("asking", asking, script_of(reflector=[reflection(who=0.2)])),
        ("approval", start(repo("approval"), goal(holds("a + b")), approved=False), Script()),
        ("task", start(repo("task"), goal(holds("a + b"), holds("2 * a"))), rounds),
        ("done", start(repo("done"), goal(holds("a + b"))), script_of()),
        ("unmet", start(repo("unmet"), goal(UNITTEST)), Script()),
    ]:
        async with runtime_with(script, folder / f"{name}.db") as runtime:
            with contextlib.suppress(AgentError):
                await run(mission, given, runtime=runtime, session_id=name)

anyio.run(main, pathlib.Path(sys.argv[1]))
"""
CRASH = "import anyio, sys; from tests.apps.pilot.crashing import main; anyio.run(main, *sys.argv[1:])"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("missions").resolve()
    for name in ("asking", "approval", "task", "done"):
        make_repository(folder / name, CALC | {"box.ts": "export interface Box<in out T> {}\n"})
    make_repository(folder / "unmet", CALC | MANY_PASSING)
    run_release(STORE, folder)
    return folder


@pytest.mark.parametrize(("name", "answer"), [("asking", "Accountants"), ("approval", True)])
async def test_an_open_question_is_answered(stored, name, answer):
    async with runtime_with(script_of(), stored / f"{name}.db") as runtime:
        await runtime.sessions.respond(name, answer)
        assert (await resume(mission, name, runtime=runtime)).state.distance == 0
    assert (await (await open_project(stored / name)).update_index()).find("Box")


def test_a_task_goes_on_with_its_edits_after_pruning_and_all_can_be_rolled_back(stored, scaffold, monkeypatch):
    script = Script([[task("double")]], {"double": [FIX_ADD, FIX_DOUBLE]})

    async def go_on():
        async with runtime_with(script, stored / "task.db") as runtime:
            return (await resume(mission, "task", runtime=runtime)).state

    monkeypatch.chdir(stored / "task")
    monkeypatch.setenv("SCAFFOLD_DATABASE", str(stored / "task.db"))
    assert scaffold("pilot", "prune", "--keep", 0, "--unowned", "--json").json["pruned"] == []
    state = anyio.run(go_on)
    assert (state.distance, state.round, len(script.requests)) == (0, 2, 1)
    assert scaffold("pilot", "rollback", "task").status == 0
    assert (stored / "task/calc.py").read_text() == CALC["calc.py"]


def test_a_finished_mission_is_shown_rolled_back_and_pruned_only_on_request(stored, scaffold, monkeypatch):
    monkeypatch.chdir(stored / "done")
    monkeypatch.setenv("SCAFFOLD_DATABASE", str(stored / "done.db"))
    assert "task add, done" in scaffold("pilot", "show").out
    assert "deleted: 0" in scaffold("pilot", "prune", "--keep", 0).out
    assert scaffold("pilot", "prune", "--unowned").status == 0
    assert scaffold("pilot", "rollback", "done", "--json").json["restored"] == ["calc.py"]
    assert scaffold("pilot", "prune", "--keep", 0, "--unowned", "--json").json["kept"] == []


def test_a_false_success_is_named(stored, scaffold, monkeypatch):
    monkeypatch.chdir(stored / "unmet")
    said = scaffold("pilot", "resume", "--database", stored / "unmet.db").out
    assert "ended with its goal unmet" in said and "holds already" not in said


async def test_a_round_that_was_killed_half_written_is_finished(repo, tmp_path):
    killed = run_release(CRASH, repo.root, tmp_path / "m.db", "guards.snapshots.Snapshots.write", 5, check=False)
    assert killed.returncode == -signal.SIGKILL
    async with runtime_with(crashing.script(), tmp_path / "m.db") as runtime:
        state = (await resume(mission, "killed", runtime=runtime)).state
    assert [blink.outcome for blink in state.blinks] == ["rolled back", "kept"]
    assert repo.read("notes.txt") == "one\nmore\n"
