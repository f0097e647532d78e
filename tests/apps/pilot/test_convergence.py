"""When a goal is met, what counts as progress, and when a mission must not begin."""

import shlex
import sys

import pytest

from open_scaffold import ConfigError, resume, run
from open_scaffold_pilot import Check, Measurement, Score, mission
from tests.apps.pilot.support import (
    FIX_ADD,
    FIX_DOUBLE,
    FIX_HALF,
    MANY_PASSING,
    PYTHON,
    UNITTEST,
    Script,
    edit,
    fly,
    goal,
    holds,
    runtime_with,
    start,
    task,
    write,
)

FIXES = {"add": [FIX_ADD], "double": [FIX_DOUBLE], "half": [FIX_HALF]}


async def test_a_few_failing_tests_among_thousands_are_mended_one_by_one(repo):
    repo.commit(MANY_PASSING)
    state = await fly(repo, goal(UNITTEST), Script([[task(id)] for id in FIXES], FIXES))
    assert state.blinks[0].distance_before < 0.01 and [blink.closer for blink in state.blinks] == [True] * 3
    assert state.distance == 0 and "distance 0.0004 -> 0.000." in state.blinks[2].summary()


def test_a_criterion_of_little_weight_must_hold_too_and_never_reads_as_whole():
    def measured(value):
        return Measurement((1 - value) * 1e-9, [Score("Big", 1, ""), Score("Small", value, "")], [])

    assert not measured(0.999).met and measured(1).met
    assert measured(0.999).closer_than(measured(0.998)) and "(0.999)" in str(measured(0.999).unmet[0])


async def test_more_passing_tests_are_progress_though_a_module_that_now_loads_has_failing_ones(repo):
    repo.commit(MANY_PASSING | {"calc.py": "import sys; sys.oops\n" + repo.read("calc.py")})
    calls = {"load": [edit("import sys; sys.oops\n", "")], "rest": [FIX_ADD, FIX_DOUBLE, FIX_HALF]}
    loaded, _ = (await fly(repo, goal(UNITTEST), Script([[task("load")], [task("rest")]], calls))).blinks
    assert loaded.distance_after > loaded.distance_before and (loaded.outcome, loaded.closer) == ("kept", True)


async def test_mending_the_last_test_is_kept_though_the_command_still_fails(repo):
    both = Check("Tests, then notes", tests=f"{UNITTEST.tests} && grep -q two notes.txt")
    calls = {"a": [FIX_ADD, FIX_DOUBLE], "b": [FIX_HALF], "c": [write("notes.txt", "two")]}
    script = Script([[task("a")], [task("b")], [task("c", ["notes.txt"])]], calls)
    assert [blink.closer for blink in (await fly(repo, goal(both, scope=["**"]), script)).blinks] == [True] * 3


@pytest.mark.parametrize(
    ("check", "said"),
    [
        (Check("c", tests="no-such-runner -q"), "not found"),
        (Check("c", tests="no-such-runner | cat"), "not found"),
        (Check("c", tests="./run_tests.sh"), "run_tests.sh"),
        (Check("c", tests="sh ci.sh"), "no-such-runner"),
        (Check("c", tests="./ci.sh"), "Permission denied"),
        (Check("c", tests=f"{PYTHON} -m pytest"), "No module named pytest"),
        (Check("c", command=f"{PYTHON} -m mypy ."), "No module named mypy"),
        (Check("c", command=".venv/bin/ruff check"), "bin/ruff"),
        (Check("c", command="make test"), "no-such-runner"),
        (Check("c", command="grep 'open calc.py"), "cannot read the command"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_command_that_cannot_start_stops_the_mission_before_any_model_call(repo, check, said):
    repo.commit({"ci.sh": "no-such-runner\n", "Makefile": "test:\n\t@no-such-runner\n"})
    script, judged = Script(), Check("Judged", judge="Is it right?")
    with pytest.raises(ConfigError, match=said):
        await fly(repo, goal(judged, constraints=[check], scope=["**"]), script)
    assert script.requests == []


@pytest.mark.parametrize(
    ("check", "scope", "path", "text"),
    [
        (Check("c", command="./hello"), "**", "hello", "#!/bin/sh\n"),
        (Check("c", command=f"{PYTHON} -m hello"), "**", "hello.py", ""),
        (Check("c", tests="./hello"), "hello", "hello", "#!/bin/sh\necho '1 passed in 0.1s'\n"),
        (Check("c", command="sh ci.sh"), "ci.sh", "ci.sh", "true\n"),
    ],
)
async def test_a_mission_may_write_or_mend_the_program_that_it_is_measured_by(repo, check, scope, path, text):
    repo.commit({"ci.sh": "no-such-runner\n"})
    script = Script([[task("t", [], new_files=[path])]], {"t": [write(path, text)]})
    assert (await fly(repo, goal(check, scope=[scope]), script)).distance == 0


async def test_a_round_that_keeps_the_command_from_starting_is_rolled_back(repo):
    repo.commit({"ci.sh": "grep -q 'a + b' calc.py\n"})
    script = Script(
        [[task("bad", ["ci.sh", "calc.py"])], [task("add")]], {"bad": [write("ci.sh", "no-such-runner\n")], **FIXES}
    )
    wanted = goal(holds("a + b"), constraints=[Check("c", command="sh ci.sh; test $? -lt 2 || exit 127")], scope=["**"])
    assert [blink.outcome for blink in (await fly(repo, wanted, script)).blinks] == ["rolled back", "kept"]


async def test_a_runner_that_is_missing_at_the_start_or_later_costs_no_round(repo, tmp_path):
    runner = tmp_path / "runner"
    script = Script([[task("all")]], {"all": [FIX_ADD, FIX_DOUBLE, FIX_HALF, lambda: runner.unlink() or "Done."]})
    wanted = goal(Check("Tests", tests=f"{shlex.quote(str(runner))} -S -m unittest"))
    async with runtime_with(script) as runtime:
        with pytest.raises(ConfigError, match="cannot start"):
            await run(mission, start(repo, wanted), runtime=runtime, session_id="m")
        runner.symlink_to(sys.executable)
        with pytest.raises(ConfigError, match="cannot start"):
            await resume(mission, "m", runtime=runtime)
        runner.symlink_to(sys.executable)
        state = (await resume(mission, "m", runtime=runtime)).state
    assert [blink.outcome for blink in state.blinks] == ["kept"] and state.distance == 0
