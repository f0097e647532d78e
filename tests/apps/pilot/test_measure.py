import shlex
import sys

import pytest

from open_scaffold import run
from open_scaffold.providers import Reply, ToolCall
from open_scaffold_pilot import Check, Measuring, measure
from open_scaffold_pilot.measures import Tally, tally
from tests.apps.pilot.support import Script, goal, holds, runtime_with


async def measured(repo, *checks, script=None):
    async with runtime_with(script or Script()) as runtime:
        given = Measuring(root=str(repo.root), model="script:", goal=goal(*checks))
        return (await run(measure, given, runtime=runtime)).state.measurement


async def test_every_kind_of_check_can_hold_and_fail(repo):
    pytest_run = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest -q -p no:cacheprovider"
    expected = [
        (Check("c", command="test -f calc.py", weight=4), 1, "exited with 0"),
        (Check("c", command="test -f nothing"), 0, "exited with 1"),
        (Check("c", command="test -f nothing", exit_code=1), 1, "exited with 1"),
        (Check("c", command="cat notes.txt", matches="^one$"), 1, "exited with 0"),
        (Check("c", command="cat notes.txt", matches="two"), 0, "lacks /two/"),
        (Check("c", command="sleep 60", timeout=0.2), 0, "timed out after 0.2 s"),
        (Check("c", tests=pytest_run), 0.25, "1 of 4 tests pass"),
        (Check("c", tests="ls"), 0, "reported no tests"),
        (Check("c", tests="echo '2 passed in 0.1s'; exit 2"), 2 / 3, "all 2 tests pass, but"),
        (Check("c", file="notes.txt"), 1, "notes.txt exists"),
        (Check("c", file="other.txt"), 0, "there is no other.txt"),
        (holds("a + b"), 0, "does not match"),
        (Check("c", symbol="Sums.test_add"), 1, "test_calc.py:7"),
        (Check("c", symbol="add", matches=r"\(a, b, c\)"), 0, "def add(a, b) does not match"),
        (Check("c", symbol="hlaf"), 0, "Nearest: half"),
    ]
    found = await measured(repo, *(check for check, _, _ in expected))
    for score, (_, value, detail) in zip(found.criteria, expected, strict=True):
        assert score.value == value and detail in score.detail
    assert found.distance == pytest.approx(1 - (8.25 + 2 / 3) / 18)


async def test_the_middle_of_long_output_counts(repo):
    verdicts = "echo '--- PASS: A'; seq 30000; echo '--- FAIL: B'; seq 30000"
    found = await measured(repo, Check("c", command="seq 100000", matches="^50000$"), Check("c", tests=verdicts))
    assert [score.detail for score in found.criteria] == ["`seq 100000` exited with 0", "1 of 2 tests pass"]


async def test_a_models_judgement_is_labelled(repo):
    script = Script(
        judge=[Reply(tool_calls=[ToolCall("read_file", {"path": "notes.txt"})]), {"reason": "Terse.", "score": 0.4}]
    )
    found = await measured(repo, Check("The notes are clear", judge="Are the notes clear?"), script=script)
    assert script.told == ["1\tone"] and found.distance == pytest.approx(0.3)
    assert str(found.criteria[0]) == "The notes are clear (0.40, model-judged): Terse."


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("=== 2 failed, 5 passed, 1 skipped, 1 error in 61.20s (0:01:01) ===", (5, 2, 1)),
        ("3 passed, 2 xfailed, 1 warning in 0.02s", (3, 0, 0)),
        ("Ran 9 tests in 0.001s\n\nFAILED (failures=1, errors=2, skipped=1, expected failures=1)", (4, 3, 0)),
        ("..F.s      [ 62%]\n.E.   [100%]\n=== FAILURES ===", (5, 1, 1)),
        ("Ran 1 test in 0.000s\n\nOK", (1, 0, 0)),
        ("Test Suites: 1 failed, 1 total\nTests:       1 failed, 4 passed, 5 total", (4, 1, 0)),
        (" Test Files  1 failed (1)\n      Tests  2 failed | 3 passed (5)", (3, 2, 0)),
        ("  7 passing (12ms)\n  1 failing", (7, 1, 0)),
        ("# tests 3\n# pass 2\n# fail 1\n", (2, 1, 0)),
        (
            "test result: ok. 2 passed; 0 failed; 0 ignored\ntest result: FAILED. 1 passed; 1 failed; 0 ignored",
            (3, 1, 0),
        ),
        ("--- PASS: TestA (0.00s)\n--- FAIL: TestB (0.00s)\n    --- FAIL: TestB/sub (0.00s)\nFAIL", (1, 1, 0)),
    ],
)
def test_the_summaries_of_test_runners_are_read(output, counts):
    assert tally(f"a test printed that 99 passed\n{output}\n") == Tally(*counts)
