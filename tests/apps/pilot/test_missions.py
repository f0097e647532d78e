import importlib
import re

import pytest

from open_scaffold import ConfigError, ProviderError, ScaffoldError, resume, run
from open_scaffold.providers import Reply, ToolCall
from open_scaffold_pilot import (
    Change,
    Check,
    ConvergenceError,
    Task,
    change,
    mission,
    mission_workflow,
    open_project,
    schedule,
)
from tests.apps.pilot.support import (
    CALC,
    FIX_ADD,
    FIX_DOUBLE,
    FIX_HALF,
    PYTHON,
    UNITTEST,
    Events,
    Script,
    always,
    edit,
    fly,
    goal,
    holds,
    runtime_with,
    start,
    task,
    world,
    write,
)

FIXES = {"add": [FIX_ADD], "double": [FIX_DOUBLE], "half": [FIX_HALF]}


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_failing_tests_are_fixed_over_several_rounds(repo, anyio_backend):
    script, events = Script([[task(id)] for id in FIXES], FIXES), Events()
    state = await fly(repo, goal(UNITTEST), script, events)
    assert [blink.distance_before for blink in state.blinks] == pytest.approx([0.5625, 0.375, 0.1875])
    assert (state.distance, state.round) == (0, 3)
    assert "a + b" in repo.read("calc.py") and "a / 2" in repo.read("calc.py")
    assert state.blinks[0].modified == ["calc.py"]
    assert "-    return a - b\n+    return a + b\n" in state.blinks[0].diffs["calc.py"]
    first, *_, last = script.prompts("planner")
    assert "FAIL: test_add" in first and "FAIL: test_add" not in last and "FAIL: test_half" in last
    assert "Round 1: kept" in last
    assert state.plans[1].impact == {"calc.py": ["test_calc.py"]}
    assert "calc.py is used by test_calc.py" in script.prompts("editor")[0]
    assert [each["item"] for each in events.data("preflight:check")[:3]] == ["scope", "files exist", "snapshot"]
    assert [each["task"] for each in events.data("task:completed")] == list(FIXES)
    assert repo.git("status", "--porcelain") == " M calc.py"


async def test_a_goal_that_holds_calls_no_model(repo):
    script = Script()
    state = await fly(repo, goal(holds("a - b")), script, model="")
    assert (state.distance, state.round, script.requests) == (0, 0, [])
    with pytest.raises(ConfigError, match="--model"):
        await fly(repo, goal(holds("a + b")), script, model="")


async def test_a_worse_round_is_rolled_back_and_the_users_work_survives(repo):
    repo.commit({".gitignore": ".env\n", ".gitattributes": "*.txt text eol=lf\n", "run.sh": "exit 0\n"})
    repo.write({"notes.txt": "stashed\n"})
    repo.git("stash")
    repo.write({"notes.txt": "staged\n"})
    repo.git("add", "notes.txt")
    repo.write({"notes.txt": b"unstaged\r\n", "draft/idea.txt": b"untracked\r\n", "data.bin": b"\0\xff", ".env": "key"})
    repo.write({"calc.py": CALC["calc.py"] + "# uncommitted\n", 'odd "name"\n.txt': "odd"})
    (repo.root / "empty").mkdir()
    (repo.root / "link").symlink_to("notes.txt")
    for name, mode in {"calc.py": 0o640, "run.sh": 0o750, "draft/idea.txt": 0o600}.items():
        (repo.root / name).chmod(mode)
    git_state = [
        (repo.root / ".git/index").read_bytes(),
        repo.git("stash", "list"),
        repo.git("log", "--all", "--oneline"),
    ]
    before = world(repo.root)
    havoc = (
        "import os\nos.chmod('run.sh', 0o444)\nos.remove('data.bin')\nos.remove('link')\nopen('litter', 'w').close()\n"
    )
    calls = [
        edit("def add(a, b):\n    return a - b", f"{havoc}def add(a, b):\n    return 1"),
        write("notes.txt", "overwritten\n"),
        write("new/deep/file.py", "x = 1\n"),
        write("empty/file.txt", "x"),
        write(".gitignore", "new/\n"),
        ToolCall("delete_file", {"path": "draft/idea.txt"}),
    ]
    files = ["calc.py", "notes.txt", "draft/idea.txt", ".gitignore"]
    script, seen = Script([[task("bad", files, new_files=["new/deep/file.py", "empty/file.txt"])], [task("good")]]), []
    script.calls = {"bad": calls, "good": [lambda: seen.append(world(repo.root)) or Reply(tool_calls=[FIX_ADD])]}
    script.calls["good"] += [FIX_DOUBLE, FIX_HALF]
    state = await fly(repo, goal(UNITTEST, scope=["**"]), script)
    assert seen == [before]
    bad = state.blinks[0]
    assert (bad.outcome, bad.deleted, bad.added) == (
        "rolled back",
        ["draft/idea.txt"],
        ["new/deep/file.py", "empty/file.txt"],
    )
    kept = re.search(r"taken back too: data.bin, link, litter, run.sh \(kept in (\S+)\)", bad.reason)
    assert "litter" in repo.git("ls-tree", f"{kept[1]}:files")
    heard = script.prompts("planner")[1]
    assert (
        "It raised the distance from 0.562 to 0.750" in heard
        and "FAIL: test_zero" in heard
        and "+    return 1" in heard
    )
    assert state.distance == 0 and "# uncommitted" in repo.read("calc.py")
    assert world(repo.root)["calc.py"][0] == before["calc.py"][0]
    assert git_state == [
        (repo.root / ".git/index").read_bytes(),
        repo.git("stash", "list"),
        repo.git("log", "--all", "--oneline"),
    ]


async def test_a_round_that_breaks_a_constraint_is_rolled_back_though_it_is_closer(repo):
    script = Script([[task("both")], [task("add")]], {"both": [FIX_ADD, FIX_DOUBLE], "add": [FIX_ADD]})
    state = await fly(repo, goal(holds("a + b"), constraints=[holds("a + 2")]), script)
    assert [(blink.outcome, blink.distance_after) for blink in state.blinks] == [("rolled back", 0), ("kept", 0)]
    assert "It broke the constraint: calc.py holds a + 2" in script.prompts("planner")[1]


async def test_deleting_tests_is_no_progress(repo):
    only_passing = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"
    script = Script([[task("cheat", ["test_calc.py"])]], {"cheat": [write("test_calc.py", only_passing)]})
    with pytest.raises(ConvergenceError):
        await fly(repo, goal(UNITTEST, scope=["*.py"]), script)
    assert "only 1 of 4 ran" in script.prompts("planner")[1]
    assert repo.read("test_calc.py") == CALC["test_calc.py"]


async def test_an_unreachable_goal_ends_in_an_error_and_keeps_only_the_progress(repo):
    calls = {"add": [FIX_ADD], "fiddle": [edit("def half", "# thinking\ndef half")]}
    with pytest.raises(ConvergenceError, match=r"3 rounds made no progress(.|\n)*Never \(0.00\): `exit 1`") as caught:
        await fly(
            repo,
            goal(holds("a + b"), Check("Never", command="exit 1")),
            Script([[task("add")], [task("fiddle")]], calls),
        )
    assert (caught.value.details["distance"], caught.value.details["rounds"]) == (0.5, 4)
    assert repo.read("calc.py") == CALC["calc.py"].replace("a - b", "a + b")


async def test_rounds_run_out(repo, monkeypatch):
    monkeypatch.setattr(importlib.import_module("open_scaffold_pilot.stages.mission"), "MAX_ROUNDS", 2)
    with pytest.raises(ConvergenceError, match="2 rounds were not enough"):
        await fly(
            repo, goal(holds("a + b"), holds("2 * a"), holds("a / 2")), Script([[task(id)] for id in FIXES], FIXES)
        )


async def test_parallel_tasks_on_one_file_all_land(repo):
    calls = {**FIXES, "doc": [edit("a - b", "a - b  # sum")], "doc again": [edit("a + b", "a + b  # sum")]}
    script, events = Script([[task("add"), task("half"), task("doc")]], calls), Events()
    state = await fly(repo, goal(holds("a + b  # sum"), holds("a / 2")), script, events)
    assert state.round == 1 and len(state.plans[1].groups) == 1
    assert [(each.id, each.redone) for each in state.blinks[0].tasks] == [
        ("add", False),
        ("half", False),
        ("doc", True),
    ]
    assert [each["task"] for each in events.data("task:conflict")] == ["doc"]
    assert "return a + b" in script.prompts("editor")[-1]


async def test_edits_that_merge_as_text_but_do_not_fit_together_are_redone(repo):
    calls = {
        "rename": [edit("def half", "def halve")],
        "use": [write("use.py", "from calc import half\n")],
        "use again": [write("use.py", "from calc import halve\n")],
    }
    script = Script([[task("rename"), task("use", [], new_files=["use.py"])]], calls)
    state = await fly(repo, goal(holds("halve"), holds("halve", "use.py"), scope=["*.py"]), script)
    assert state.round == 1 and "calc.py defines no 'half'. Nearest: halve" in script.prompts("editor")[-1]


async def test_a_failed_task_leaves_nothing_and_those_that_wait_for_it_are_skipped(repo):
    def cut_off():
        raise ProviderError("TRUNCATED")

    plan = [task("broken"), task("later", depends_on=["broken"]), task("add")]
    state = await fly(repo, goal(holds("a + b")), Script([plan], {"broken": [FIX_HALF, cut_off], "add": [FIX_ADD]}))
    assert {each.id: each.status for each in state.blinks[0].tasks} == {
        "broken": "failed",
        "add": "done",
        "later": "skipped",
    }
    assert "a / 2" not in repo.read("calc.py")


async def test_a_wrong_key_stops_the_mission_until_it_is_resumed(repo):
    def no_key():
        raise ProviderError("AUTH_FAILED")

    script = Script([[task("add")]], {"add": [FIX_ADD, no_key]})
    async with runtime_with(script) as runtime:
        with pytest.raises(ScaffoldError) as caught:
            await run(mission, start(repo, goal(holds("a + b"))), runtime=runtime, session_id="m")
        assert caught.value.code == "AUTH_FAILED" and repo.read("calc.py") == CALC["calc.py"]
        script.calls["add"].pop()
        assert (await resume(mission, "m", runtime=runtime)).state.distance == 0


async def test_plans_are_sent_back_with_their_faults(repo):
    cyclic = [task("a", depends_on=["b"]), task("b", depends_on=["a"])]
    misspelt = [task("add", ["calk.py"], symbols=["duoble"], new_files=["../out.py"])]
    script = Script([cyclic, misspelt, [task("add", symbols=["calc.add"])]], FIXES)
    assert (await fly(repo, goal(holds("a + b"), scope=["*.py"]), script)).round == 1
    _, second, third = script.prompts("planner")
    assert "in a cycle: a -> b -> a" in second
    assert "no file 'calk.py'. Nearest: calc.py" in third and "no symbol 'duoble'. Nearest: double" in third
    assert "'../out.py' may leave the project" in third


async def test_a_planner_that_never_makes_sense_ends_cleanly(repo):
    with pytest.raises(ConvergenceError, match="No plan was usable"):
        await fly(repo, goal(holds("a + b")), Script(planner=["I would rather chat."]))


async def test_a_plan_that_misses_every_gap_does_not_run(repo):
    script = Script([[task("notes", ["notes.txt"])], [task("add")]], FIXES)
    state = await fly(repo, goal(holds("a + b"), scope=["**"]), script)
    assert "calc.py, which no task touches" in state.blinks[0].reason and len(script.prompts("editor")) == 2


async def test_what_the_user_edits_during_a_round_is_not_overwritten(repo):
    def meddle():
        repo.write({"calc.py": CALC["calc.py"] + "# mine\n"})
        return "Done."

    state = await fly(
        repo, goal(holds("a + b")), Script([[task("first")], [task("add")]], {"first": [FIX_ADD, meddle], **FIXES})
    )
    assert "Someone else changed calc.py" in state.blinks[0].reason
    assert state.distance == 0 and repo.read("calc.py").endswith("# mine\n")


async def test_a_round_gets_no_credit_for_what_the_user_changed_before_it(repo):
    script = Script([[task("half")]], FIXES)

    def meddling(request):
        if request.agent == "planner":
            repo.write({"calc.py": CALC["calc.py"].replace("a - b", "a + b")})
        return script(request)

    state = await fly(repo, goal(holds("a + b"), holds("a / 2")), meddling)
    assert [(blink.distance_before, blink.distance_after) for blink in state.blinks] == [(0.5, 0)]


async def test_an_error_from_one_mission_is_in_the_next_ones_prompts(repo):
    repo.commit({"calc.py": "def add(a, b):\n    return a / 0\n"})
    runs = Check("It adds", command=f"{PYTHON} -c 'import calc; calc.add(1, 2)'")
    await fly(repo, goal(runs), Script([[task("mend")]], {"mend": [edit("a / 0", "a + b")]}))
    script = Script([[task("note", ["notes.txt"])]], {"note": [write("notes.txt", "two\n")]})
    await fly(repo, goal(holds("two", "notes.txt"), scope=["*.txt"]), script)
    remembered = "ZeroDivisionError: division by zero (seen 1x, at calc.py:2). Fixed by: Do mend (calc.py)"
    assert remembered in script.prompts("planner")[0] and remembered in script.prompts("editor")[0]


async def test_the_runtimes_own_database_in_the_project_is_never_rolled_back(repo):
    script = Script([[task("bad")], [task("add")]], {"bad": [FIX_DOUBLE], **FIXES})
    wanted = goal(holds("a + b"), constraints=[Check("Kept", command="grep -q 'a + 2' calc.py")])
    async with runtime_with(script, repo.root / "scaffold.db") as runtime:
        state = (await run(mission, start(repo, wanted), runtime=runtime)).state
    manifest = await (await open_project(repo.root)).snapshots.manifest(state.blinks[0].before)
    assert state.blinks[0].outcome == "rolled back" and manifest.keys() == CALC.keys()


async def test_a_stage_can_be_replaced_or_run_alone(repo):
    plan = schedule([Task("add", "Do add", files=["calc.py"])])

    fixed = always(*plan.tasks)
    async with runtime_with(Script(calls=FIXES)) as runtime:
        result = await run(mission_workflow(planning=fixed), start(repo, goal(holds("a + b"))), runtime=runtime)
        assert result.state.distance == 0
        repo.write(CALC)
        alone = Change(root=str(repo.root), model="script:", goal=goal(holds("a + b")), plan=plan)
        blink = (await run(change, alone, runtime=runtime)).state.blink
    assert (blink.distance_before, blink.distance_after) == (0.5, 0)


async def test_a_fork_in_the_middle_of_a_task_has_the_edits_up_to_there_and_no_later_ones(repo):
    script = Script([[task("add")]], {"add": [FIX_ADD, FIX_HALF]})
    async with runtime_with(script) as runtime:
        await run(mission, start(repo, goal(holds("a + b"))), runtime=runtime, session_id="m")
        repo.write(CALC)
        edited = await runtime.sessions.wait_for("m", "task:edited")
        events = await runtime.sessions.events("m", edited.position)
        fork = await runtime.sessions.fork("m", next(it.position for it in events if it.name == "child:progressed") + 1)
        script.calls = {"add": [FIX_ADD, FIX_DOUBLE]}
        await resume(mission, fork.id, runtime=runtime)
    assert repo.read("calc.py") == CALC["calc.py"].replace("a - b", "a + b").replace("a + 2", "2 * a")
