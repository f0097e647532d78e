import pytest
from hypothesis import given
from hypothesis import strategies as st

from open_scaffold import InvalidInput
from open_scaffold_pilot import Check, Goal, Task, load_goal, schedule

GOAL = """description: Dates are parsed in every format
scope: [src/**]
criteria:
  - description: The tests pass
    command: pytest
    weight: 3

  - description: There is a parser
    symbol: parse_date
constraints:
  - description: It still imports
    command: true
"""


@pytest.mark.parametrize(
    "saved",
    [GOAL.encode(), GOAL.encode("utf-8-sig"), GOAL.replace("\n", "\r\n").encode("utf-8-sig"), GOAL.encode("utf-16")],
    ids=["plain", "bom", "crlf", "utf-16"],
)
def test_a_goal_file_reads_however_it_was_saved(tmp_path, saved):
    (tmp_path / "goal.yaml").write_bytes(saved)
    criteria = [Check("The tests pass", command="pytest", weight=3), Check("There is a parser", symbol="parse_date")]
    constraints = [Check("It still imports", command="true")]
    assert load_goal(tmp_path / "goal.yaml") == Goal(
        "Dates are parsed in every format", criteria, constraints, ["src/**"]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (GOAL, "", "missing required field `description`"),
        (GOAL, "- a list", "Expected `object`"),
        ("[src/**]", "[src/**", "line 3: not valid YAML"),
        ("scope", "scoep", "unknown field `scoep`"),
        ("Dates are parsed in every format", "Parse dates", "over 20 characters"),
        ("Dates are parsed in every format", "直す", "over 20 characters"),
        ("every format", "scipy.optimize, only better.", "vague word 'better'"),
        ("Dates are", "Bob's and better Ann's dates are", "vague word 'better'"),
        ("are parsed", "are Improved", "vague word 'Improved'"),
        ("  - description: There is a parser\n    symbol: parse_date\n", "", "at least two criteria"),
        (
            "constraints:\n",
            "constraints:\n" + "  - {description: x, file: x}\n" * 9,
            "fewer than ten constraints, not 10",
        ),
        ("    symbol: parse_date\n", "", "Criterion 2 needs exactly one of"),
        ("symbol: parse_date", "file: ../secret", "may leave the project"),
        ("symbol: parse_date", "symbol: x\n    matches: '('", "no regular expression"),
        ("weight: 3", "weight: 0", "weight above 0"),
        ("weight: 3", "weight: nan", "weight above 0"),
        ("weight: 3", "weight: heavy", "Expected `float`"),
        ("[src/**]", "[../**]", "glob from the project's root"),
        ("[src/**]", "[]", "allows no file"),
    ],
    ids=lambda text: text[:15],
)
def test_a_malformed_goal_says_what_is_wrong(tmp_path, old, new, message):
    (tmp_path / "goal.yaml").write_text(GOAL.replace(old, new))
    with pytest.raises(InvalidInput) as caught:
        load_goal(tmp_path / "goal.yaml")
    assert message in caught.value.message and "goal.yaml" in caught.value.message


@pytest.mark.parametrize(
    "description",
    [
        "The fit uses scipy.optimize in place of a loop",
        "optimize.minimize is called with the bounds",
        "src/enhance.py loads with no warning",
        "The store opens through better-sqlite3",
        "Passing --optimize no longer crashes",
        "Calling optimize() twice gives one result",
        "The optimize command exits with 0",
        "Both `improve` and the label 'Enhance photo' are gone",
        "うるう年を正しく判定する",
        "修复闰年判断错误",
        "윤년을 올바르게 계산한다",
    ],
)
def test_a_name_is_not_vague_and_a_dense_script_is_not_short(tmp_path, description):
    (tmp_path / "goal.yaml").write_text(GOAL.replace("Dates are parsed in every format", description))
    assert load_goal(tmp_path / "goal.yaml").description == description


def action(id, *depends_on, **fields):
    return Task(id, f"Do {id}", **{"files": ["a.py"], "depends_on": list(depends_on)} | fields)


def test_levels_pass_on_their_purpose_files_and_dependencies():
    plan = schedule(
        [
            Task("ship", "Ship it", "objective", files=["b.py"]),
            Task("code", "Write it", "step", parent="ship"),
            action("one", parent="code", minutes=2),
            action("two", parent="code", minutes=5, files=[]),
            Task("docs", "Explain it", "step", parent="ship", depends_on=["code"]),
            action("page", parent="docs", minutes=3),
        ]
    )
    assert [[task.id for task in group] for group in plan.groups] == [["one", "two"], ["page"]]
    assert plan.minutes == 8
    two = plan.groups[0][1]
    assert two.files == ["b.py"] and "step: Write it" in two.prompt and "objective: Ship it" in two.prompt


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "1 to 100 tasks"),
        ([action("free"), action("a", "c"), action("b", "a"), action("c", "b")], "cycle: a -> b -> c -> a"),
        ([Task("top", "All", "step"), action("a", "top", parent="top")], "cycle: a -> a"),
        ([action("a"), action("a")], "share an id: a"),
        ([action("parse"), action("b", "prase")], "no task. Nearest: parse"),
        ([action("a", parent="b"), action("b", parent="a")], "higher level"),
        ([action("a", files=[])], "names no file"),
        ([action("a", minutes=0)], "duration above 0"),
    ],
)
def test_a_plan_that_cannot_run_is_refused(tasks, message):
    with pytest.raises(InvalidInput, match=message):
        schedule(tasks)


@given(st.lists(st.sets(st.integers(0, 11)), min_size=1, max_size=12), st.randoms())
def test_each_task_runs_in_the_first_group_after_its_dependencies(edges, random):
    tasks = [action(str(n), *(str(other) for other in others if other < n)) for n, others in enumerate(edges)]
    random.shuffle(tasks)
    place = {task.id: number for number, group in enumerate(schedule(tasks).groups) for task in group}
    for task in tasks:
        assert place[task.id] == max((place[id] + 1 for id in task.depends_on), default=0)
