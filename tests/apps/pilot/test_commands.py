import json
import time

import anyio
import msgspec
import pytest
import yaml

from open_scaffold import run
from open_scaffold_pilot import Check, mission
from tests.apps.cli.driving import process
from tests.apps.pilot.support import (
    CALC,
    FIX_ADD,
    FIX_DOUBLE,
    FIX_HALF,
    UNITTEST,
    Script,
    edit,
    goal,
    holds,
    runtime_with,
    start,
    task,
    world,
    write,
)
from tests.support.model_host import events, model_host


@pytest.fixture
def pilot(scaffold, repo, monkeypatch):
    monkeypatch.chdir(repo.root)
    monkeypatch.delenv("SCAFFOLD_DATABASE")
    return lambda *arguments: scaffold("pilot", *arguments)


@pytest.fixture
def saved(tmp_path):
    def save(wanted):
        (tmp_path / "goal.yaml").write_text(yaml.safe_dump(msgspec.to_builtins(wanted)))
        return tmp_path / "goal.yaml"

    return save


def flown(repo, wanted, script, **settings):
    async def fly():
        (repo.root / ".scaffold/pilot").mkdir(parents=True, exist_ok=True)
        async with runtime_with(script, repo.root / ".scaffold/pilot/sessions.db", **settings) as runtime:
            await run(mission, start(repo, wanted), runtime=runtime, session_id="3f2a")

    anyio.run(fly)


def test_a_mission_is_listed_shown_plotted_and_rolled_back(pilot, repo):
    repo.write({"calc.py": CALC["calc.py"] + "# uncommitted\n"})
    before = world(repo.root)
    plans = [[task("add", new_files=["new/more.py"])], [task("worse")], [task("rest")]]
    calls = {
        "add": [write("notes.txt", "x"), FIX_ADD, write("new/more.py", "x = '\x1b[2J'\n")],
        "worse": [edit("a + b", "a / 0")],
        "rest": [FIX_DOUBLE, FIX_HALF],
    }
    flown(repo, goal(UNITTEST, scope=["**/*.py"]), Script(plans, calls))
    after = world(repo.root)

    assert "3f2a     completed  0.000     3       The calculator" in pilot("list").out
    assert [(each["sessionId"], each["rounds"]) for each in pilot("list", "--json").json] == [("3f2a", 3)]
    shown = pilot("show", "3f").out
    for part in (
        "✓ The tests pass (1.00): 4 of 4",
        "impact: calc.py is used by",
        "refused: 'notes.txt'",
        "ZeroDivision",
    ):
        assert part in shown
    data = pilot("show", "--json").json
    assert [len(data[part]) for part in ("plans", "snapshots", "checklists", "refusals")] == [3, 3, 9, 1]
    plot = pilot("blinks", "--diff").out
    assert [line.count("█") for line in plot.splitlines()[1:5]] == [22, 15, 30, 0]
    assert "added new/more.py" in plot and "+x = '\\x1b[2J'" in plot and "\x1b" not in plot
    assert [each["distanceAfter"] for each in pilot("blinks", "--json").json] == [0.375, 0.75, 0]
    assert "fixed by: Do rest (calc.py)" in pilot("errors").out
    assert "ZeroDivisionError: division by zero" in [each["message"] for each in pilot("errors", "--json").json]

    pilot("rollback", "3f2a", "--to", 4).refused("no finished round 4")
    assert pilot("rollback", "3f2a", "--to", 1, "--json").json["restored"] == ["calc.py"]
    assert "a + b" in repo.read("calc.py") and "a + 2" in repo.read("calc.py")
    assert pilot("rollback", "3f2a").status == 0 and world(repo.root) == before
    assert pilot("rollback", "3f2a", "--to", 3).status == 0 and world(repo.root) == after
    repo.write({"calc.py": "mine = 1\n", "notes.txt": "later work\n"})
    pilot("rollback", "3f2a").refused("Changed since", "calc.py", "--force")
    kept = pilot("rollback", "3f2a", "--force", "--json").json["saved"]
    assert repo.git("show", f"refs/scaffold/snapshots/{kept}:files/calc.py") == "mine = 1"
    assert repo.read("calc.py").endswith("# uncommitted\n") and repo.read("notes.txt") == "later work\n"
    pilot("cancel", "3f2a").refused("is completed")


def test_run_waits_for_approval_and_resume_answers(pilot, repo, saved):
    waiting = pilot("run", "--goal", saved(goal(Check("It ran", command="touch ../ran"))), "--json")
    assert (waiting.status, waiting.json["distance"], waiting.json["rounds"]) == (3, None, 0)
    assert "`touch ../ran`" in waiting.err and not (repo.root.parent / "ran").exists()
    pilot("resume", "--answer", "perhaps").refused("yes or no")
    done = pilot("resume", waiting.json["sessionId"][:8], "--answer", "yes")
    assert done.status == 0 and "holds already" in done.out
    assert repo.git("status", "--porcelain") == ""
    pilot("resume", "--answer", "yes").refused("no open question")


def test_a_failure_still_gives_distance_and_rounds(pilot, saved, monkeypatch):
    with model_host() as host:
        reply = {"delta": {"content": json.dumps({"tasks": []})}, "finish_reason": "stop", "index": 0}
        host.answer(events({"choices": [reply]}, "[DONE]"))
        monkeypatch.setenv("OPENAI_BASE_URL", host.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        ran = pilot("run", "--goal", saved(goal(holds("a + b"))), "--model", "openai:any", "--yes", "--json")
    ran.refused("3 rounds made no progress", status=1)
    assert (ran.json["distance"], ran.json["rounds"], ran.json["error"]["type"]) == (0.5, 3, "ConvergenceError")


def test_without_a_model_a_goal_is_still_measured(pilot, saved):
    ran = pilot("run", "--goal", saved(goal(holds("a + b"))), "--yes", "--json")
    ran.refused("needs a model", "--model")
    assert ran.json["distance"] == 0.5 and "pilot resume" not in ran.err


def test_a_missing_test_runner_is_wrong_input_and_the_mission_can_be_resumed(pilot, saved):
    ran = pilot("run", "--goal", saved(goal(Check("Tests", tests="no-such-runner"))), "--yes", "--json")
    ran.refused("cannot start", "no-such-runner", status=2)
    assert (ran.json["error"]["code"], ran.json["rounds"]) == ("COMMAND_CANNOT_START", 0)
    assert "pilot resume" in ran.out + ran.err


def test_a_timeout_ends_the_mission(pilot, saved):
    ran = pilot("run", "--goal", saved(goal(Check("Slow", command="sleep 170"))), "-y", "--timeout", 0.01, "--json")
    ran.refused("timeout of 0.01 s", status=1)
    assert (ran.json["status"], ran.json["error"]["code"]) == ("aborted", "TIMEOUT")


def test_a_running_mission_keeps_others_out_until_it_is_cancelled(pilot, repo, saved):
    slow = saved(goal(Check("Slow", command="touch ../began; sleep 170")))
    with process("pilot", "run", "--goal", slow, "--yes") as running:
        while not (repo.root.parent / "began").exists():
            assert running.poll() is None
            time.sleep(0.05)
        pilot("run", "--goal", slow, "--yes").refused("A mission is running", status=1)
        assert pilot("cancel", pilot("list", "--json").json[0]["sessionId"]).status == 0
        assert "aborted" in running.communicate()[0] and running.returncode == 1


def test_index(pilot, repo):
    repo.write({"blob.py": b"\0"})
    first = pilot("index", "--json").json
    assert (first["languages"], first["parsed"], first["skipped"]) == ({"python": 3}, 3, {"blob.py": "binary"})
    assert "files parsed now: 0" in pilot("index").out
    assert pilot("index", "--find", "double")[:2] == (0, "calc.py:5: def double(a)\n")
    assert pilot("index", "--find", "double", "--json").json["matches"][0]["line"] == 5
    assert pilot("index", "--find", "duoble")[:2] == (1, "There is no symbol 'duoble'. Nearest: double.\n")


def test_bad_input(pilot, tmp_path, monkeypatch):
    pilot("run", " ").refused("request is empty")
    pilot("run", "fix it").refused("needs a model")
    pilot("run", "fix it", "--model", "opnai:x").refused("Did you mean 'openai'")
    pilot("run", "fix it", "--timeout", "nan").refused("above 0")
    pilot("run", "--goal", "none.yaml").refused("none.yaml", "cannot be read")
    (tmp_path / "bad.yaml").write_text("description: [")
    pilot("run", "--goal", tmp_path / "bad.yaml").refused("bad.yaml", "not valid YAML")
    pilot("show", "nothing").refused("no mission 'nothing'", "scaffold pilot list")
    assert pilot("list", "--json").json == []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    for command in (["run", "fix it"], ["list"], ["index"]):
        pilot(*command).refused("not inside a git checkout", "git init")
    assert not (tmp_path / ".scaffold").exists()


@pytest.mark.parametrize("command", ["index", "run --goal ../goal.yaml"])
def test_the_missing_extra_is_named(repo, saved, command):
    saved(goal(UNITTEST))
    blocked = "import sys; sys.modules.update(dict.fromkeys(['diskcache', 'pathspec', 'tree_sitter']))"
    program = ("-c", f"{blocked}; import open_scaffold_cli as cli; cli.main()")
    with process("pilot", *command.split(), program=program, cwd=repo.root) as ran:
        assert "pip install 'open-scaffold[pilot]'" in ran.communicate()[1] and ran.returncode == 2
