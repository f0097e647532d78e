"""Task files, plans and agents.yaml, as people and models write them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from open_scaffold import InvalidInput
from open_scaffold_board.plans import END, START, parse_plan
from open_scaffold_board.settings import read_settings
from open_scaffold_board.task_files import read_task
from open_scaffold_board.tasks import Task, is_branch, is_id
from open_scaffold_workspace import read_text
from tests.apps.board.support import PLAN

SAVED = pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n" + text.replace("\n", " \n\t\n")).encode(),
    ],
    ids=["plain", "BOM and CRLF", "UTF-16", "blank lines"],
)
ROWS = [
    ("1", "Keep the last line", ["src/parse.py"], []),
    ("2", "Test it", ["tests/test_parse.py", "tests/data.txt"], ["1"]),
    ("3", "Document it", ["README.md"], ["1", "2"]),
]


def rows(text):
    return [(row.id, row.description, row.files, row.depends) for row in parse_plan(text).tasks]


@SAVED
@pytest.mark.parametrize(
    "text",
    [
        "ID: 007\nPRIORITY: P1\nCOMPLEXITY: L\nROLE: test\nBRANCH: 1.10\nSKIP_PR: true\nBLOCKED_BY: a, b\n"
        "# Fix it\nText.\nRole: x",
        "# Fix it\nid: 007\npriority: p1\nComplexity: High\nCREATED_BY: me\nRole: TEST\nbranch: 1.10\nskip-pr: Yes\n"
        "Blocked by:\n- a\n- b\n## Notes\nROLE: x",
        "---\nId: 007\nPriority: P1\ncomplexity: xl\nrole: test\nbranch: 1.10\nSKIP_PR: on\nblocked_by: [a, b]\n"
        "---\n# Fix it",
        "# Fix it\n**ID:** 007\n**Priority**: 1\n**Complexity:** high\nROLE: test\nBRANCH: `1.10`\nSKIP_PR: TRUE\n"
        "BLOCKED_BY: [a b]",
        "# Fix it\n- ID: 007\n- **Priority:** P1\n* Complexity: L\n- Role: test\n- `BRANCH`: 1.10\n- Skip PR: yes\n"
        "- Depends on:\n  - a\n  - b\n\nText.",
        "# Fix it\nText.\n\nid: 007\nPriority: P1\nComplexity: L\nRole: test\nBranch: 1.10\nskipPr: 1\nDEPENDS_ON: a b",
        "# Fix it\n| Field | Value |\n|---|---|\n| ID | 007 |\n| **Priority** | P1 |\n| Complexity | L |\n"
        "| Role | test |\n| Base branch | 1.10 |\n| Skip PR | true |\n| Blocked by | a and b |",
        "Fix it\n======\nID: 007\nROLE: test\nBRANCH: 1.10\nSKIP_PR: true\n## Priority\nP1\n## Complexity: L\n"
        "## Blocked by\n1. [a](a.md) (the schema)\n2. `b.md`\n## Steps\n- c\n```\nBLOCKED_BY: d\n```",
        "---\nid: 007\npriority: P1\ncomplexity: L\nrole: test\nbase-branch: 1.10\nskipPr: true\n"
        "dependencies: [a]\n---\n# Fix it\nText.\n\nDepends on: b.",
    ],
    ids=["lines", "after a heading", "front matter", "bold", "bullets", "at the end", "table", "sections", "aliases"],
)
def test_a_task_reads_the_same_however_it_is_written(tmp_path, save, text):
    (tmp_path / "t.md").write_bytes(save(text))
    assert replace(read_task(tmp_path / "t.md"), text="") == Task(
        id="007",
        title="Fix it",
        priority="P1",
        complexity="high",
        role="test",
        branch="1.10",
        skip_pr=True,
        blocked_by=("a", "b"),
    )


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("Depends on: the new schema being live", "put `BLOCKED_BY: ID, ID` at the top"),
        ("Dependencies: requests, numpy", "BLOCKED_BY"),
        ("Requires: login", "BLOCKED_BY"),
        ("This is blocked by login.", "BLOCKED_BY"),
        ("> BLOCKED_BY: login", "BLOCKED_BY"),
        ("<!-- BLOCKED_BY: login -->", "BLOCKED_BY"),
        ("Blocks: login", "in the task that has to wait"),
        ("- Role: admin", "move it to the top"),
        ("**Branch:** feature/x", "move it to the top"),
        ("- Priority: urgent", "Use P0, P1, P2 or P3"),
        ("- Priorty: P0", "Did you mean PRIORITY"),
        ("Complexity: high", "COMPLEXITY is already 'low'"),
        ("| Priority | Role | Branch |", "`KEY: value` line"),
    ],
)
def test_a_line_that_may_be_prose_is_named_and_not_read(tmp_path, line, advice):
    (tmp_path / "t.md").write_text(f"---\ncomplexity: low\n---\n# Fix it\nText.\n\n{line}\n")
    warnings = []
    task = read_task(tmp_path / "t.md", warnings.append)
    assert replace(task, text="") == Task(id="t", title="Fix it", complexity="low")
    (warning,) = warnings
    assert "t.md, line 7: " in warning and advice in warning


def test_ordinary_prose_and_code_give_no_warning(tmp_path):
    (tmp_path / "t.md").write_text(
        "# Role: fix it\nSee https://example.com.\n- Note: the speed depends on the size\n- Before: slow\n"
        "## Dependencies\nNone.\n~~~yaml\nrole: admin\ndepends_on: [db]\n~~~\nTitle: Mr\nid = next(ids)\n"
    )
    warnings = []
    task = read_task(tmp_path / "t.md", warnings.append)
    assert (replace(task, text=""), warnings) == (Task(id="t", title="Role: fix it"), [])


@pytest.mark.parametrize(
    ("after", "blockers"), [("* a\n* b", ("a", "b")), ("1. Open the page\n2. Wait", ()), ("BRANCH:\nRefactor", ())]
)
def test_what_follows_a_field_that_was_left_empty(tmp_path, after, blockers):
    (tmp_path / "t.md").write_text(f"# Fix it\nBLOCKED_BY:\n{after}\n")
    assert replace(read_task(tmp_path / "t.md"), text="") == Task(id="t", title="Fix it", blocked_by=blockers)


def test_a_blocker_in_a_bullet_holds_its_task_back_and_add_shows_the_doubts(project):
    (project.outside / "b.md").write_text("# B\n\nDo it.\n\n- **Depends on:** a\n\nThanks.\n\nNeeds: review\n")
    assert "line 9: 'Needs: review' was not read" in project("add", project.outside / "b.md").stderr
    project.add("a")
    assert project.queues() == {"b": "blocked", "a": "incoming"}


@given(st.lists(st.sampled_from([*"-*#|>:` \n\n", "id", "Role", "DEPENDS_ON", "blocked by", "P1", "a", "<!--"])))
def test_any_text_is_a_task_or_a_clear_refusal(tmp_path, pieces):
    (tmp_path / "t.md").write_text("".join(pieces))
    try:
        task = read_task(tmp_path / "t.md")
    except InvalidInput as error:
        assert "t.md" in error.message
    else:
        assert all(map(is_id, [task.id, task.role, *task.blocked_by]))


def test_a_task_needs_no_fields(tmp_path):
    (tmp_path / "Fix the café (2).md").write_text("Note: it is slow\nBLOCKED_BY: none\nMake it fast.")
    task = read_task(tmp_path / "Fix the café (2).md")
    assert (task.id, task.title, task.priority, task.role) == ("Fix-the-café-2", "Make it fast.", "P2", "implement")
    assert (task.branch, task.skip_pr, task.blocked_by) == ("main", False, ())


def test_each_bad_file_is_named_and_the_others_are_added(project):
    bad = {
        "PRIORITY: soon": "Use P0, P1, P2 or P3",
        "PRIORTY: P0": "Did you mean 'priority'",
        "ROLE: a\nrole: b": "ROLE is given twice",
        "id: ../../escape": "cannot be an id",
        "id: -rf": "cannot be an id",
        "id: a; ls": "cannot be an id",
        "id: good\nOther text.": "belongs to the task from",
        "BRANCH: --force": "git does not allow",
        "BLOCKED_BY: a/b": "cannot be an id",
        "---\nid: [a, b]\n---": "takes one value",
        "\n---\nid: a\n b: c\n---": "line 4: not valid YAML",
        "---\nid: a": "never ends",
        " \n": "is empty",
    }
    files = [project.outside / f"bad{number}.md" for number in range(len(bad))]
    for path, text in zip(files, bad, strict=True):
        path.write_text(text)
    errors = project("add", project.task_file("good"), *files, "absent.md", project.task_file("last"), status=2).stderr
    for path, message in zip(files, bad.values(), strict=True):
        assert re.search(f"{path.name}.*{message}", errors)
    assert "absent.md" in errors and project.queues() == {"good": "incoming", "last": "incoming"}


def test_adding_twice_changes_nothing(project):
    project.add("a")
    before = project.json("show", "a")
    project.add("a")
    assert "--replace" in project.add("a", priority="P0").stdout
    assert project.json("show", "a") == before
    assert "Did you mean 'a'" in project("show", "aa", status=2).stderr


def test_git_takes_every_branch_name_that_the_board_takes(project):
    pieces = ["a", "é", ".", "/", "-", "@", "{", ".lock", "HEAD", " ", "~", "\\", ";", "\x7f"]

    @given(st.lists(st.sampled_from(pieces), min_size=1, max_size=4).map("".join).filter(is_branch))
    def check(name):
        assert project.git("check-ref-format", "--branch", name) == name

    check()


@SAVED
def test_a_plan_reads_the_same_however_it_is_saved(tmp_path, save):
    (tmp_path / "plan.md").write_bytes(save(PLAN))
    assert rows(read_text(tmp_path / "plan.md")) == ROWS


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"Here is the plan:\n```markdown\n{text}```\nGood luck!",
        lambda text: text.replace(" | ", "      |  ").replace("|----|", "| :--: |"),
        lambda text: re.sub(r"(?m)^\| ?| ?\|$", "", text),
        lambda text: re.sub(r"[\w/]+\.(py|txt|md)", r"`\g<0>` (new)", text),
        lambda text: text.replace("MICROTASKS", "microtasks").replace("Task", "TASK").replace("| ID", "| **id**"),
        lambda text: re.sub(r"(?m)^\| (\d)", r"| **Task \1**", text).replace("1, 2", "Task 1 and Task 2"),
        lambda text: text.replace("1, 2", "1-2").replace("| - |", "| None |").replace("Depends", "Dependencies"),
        lambda text: text.replace("1, 2", "#1<br>#2").replace("| - |", "| \N{EM DASH} |").replace("###", "##"),
        lambda text: text.replace("| README.md |", "| |"),
        lambda text: text.replace("### Task ", "\x1b[1m###\N{NO-BREAK SPACE}Task\N{NO-BREAK SPACE}"),
        lambda text: re.sub(r"(?m)^\| (\w+) \|(.*?\|)(.*)", r"|\2 \1 |\3", text),
    ],
)
def test_plans_as_models_write_them(change):
    assert change(PLAN) != PLAN and rows(change(PLAN)) == ROWS


@pytest.mark.parametrize(("cell", "text"), [(r"Split a \| b", "Split a | b"), ("Use `int | None`", "Use `int | None`")])
def test_a_pipe_in_a_description(cell, text):
    assert rows(PLAN.replace("| Test it |", f"| {cell} |"))[1] == ("2", text, *ROWS[1][2:])


def test_a_section_keeps_its_code():
    assert parse_plan(PLAN).tasks[0].section.endswith("lines = text.splitlines()\n```")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (START, "", "START --> is missing"),
        (END, "", "END --> is missing"),
        (PLAN[PLAN.index("| 1 |") : PLAN.index(END)], "", "has no rows"),
        ("### Task 2", "### Task 22", "Row 2 has no section"),
        ("| 1, 2 |", "| 9 |", "Row 3 depends on '9', which is unknown"),
        ("| - |", "| 2 |", "circular: 1 -> 2 -> 1"),
        ("| - |", "| 1 |", "circular: 1 -> 1"),
        ("| 3 |", "| 2 |", "Two rows have the ID 2"),
        ("| 3 |", "| ../3 |", "cannot be a row's ID"),
        (" Files |", " Paths |", "no column Files"),
        ("| Test it |", "| a | b |", "5 cells, not 4"),
        (END, "| 4 | a | b | - |\n" * 200 + END, "the limit is 200"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_plan_is_refused_with_the_reason(old, new, reason):
    with pytest.raises(InvalidInput, match=reason):
        parse_plan(PLAN.replace(old, new))


@given(st.lists(st.tuples(st.integers(0, len(PLAN)), st.sampled_from("|`\n#-,\\ 2")), max_size=6))
def test_a_damaged_plan_is_refused_or_still_consistent(edits):
    text = PLAN
    for at, character in edits:
        text = text[:at] + character + text[at + 1 :]
    try:
        tasks = parse_plan(text).tasks
    except InvalidInput:
        return
    assert all(task.section and set(task.depends) <= {other.id for other in tasks} - {task.id} for task in tasks)


def test_the_plan_command(project):
    (project.outside / "plan.md").write_text(PLAN)
    assert [tuple(row.values()) for row in project.json("plan", project.outside / "plan.md")["tasks"]] == ROWS
    assert "README.md: The marker" in project("plan", "README.md", status=2).stderr


@SAVED
def test_settings_read_the_same_however_they_are_saved(tmp_path, save):
    text = (
        "Agents:\n- NAME: a\n  Role: Plan\n  Command: true\n  Max-Turns: 9\n  Lightweight: Yes\n"
        "- {name: v, role: validator, lightweight: true, interval_seconds: 7}\nCHECKS:\n  tests: pytest -q\n"
    )
    (tmp_path / "agents.yaml").write_bytes(save(text))
    settings = read_settings(tmp_path / "agents.yaml")
    (agent,) = settings.agents
    assert (agent.role, agent.command, agent.max_turns, agent.lightweight) == ("plan", "true", 9, True)
    assert (settings.check_commands, settings.interval_seconds) == (["pytest -q"], 7)


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ("{name: a, max_turn: 5}", "unknown field `max_turn`"),
        ("{name: a, max_turns: 0}", r"agents\[0\].max_turns"),
        ("{name: a, model: opus, command: x}", "not both"),
        ("{name: a, model: 'openai:gpt-5'}", "no tools to edit files"),
        ("{name: a, lightweight: true}", "no worktree to commit in"),
        ("{name: a, timeout_seconds: 4000}", "Raise claim_seconds"),
        ("{name: a}, {name: a}", "Two agents are named 'a'"),
    ],
)
def test_bad_settings_are_named(tmp_path, agents, message):
    (tmp_path / "agents.yaml").write_text(f"agents: [{agents}]")
    with pytest.raises(InvalidInput, match=f"agents.yaml.*{message}"):
        read_settings(tmp_path / "agents.yaml")


def test_init_keeps_the_users_settings_and_their_commits_clean(project, monkeypatch):
    assert "scaffold board init" in project.run(status=2).stderr
    project("init")
    assert project.git("status", "--porcelain") == ""
    project.repository.write({".scaffold/agents.yaml": "# mine"})
    project("init")
    assert project.repository.read(".scaffold/agents.yaml") == "# mine"
    monkeypatch.chdir(project.outside)
    assert "git init" in project("status", status=2).stderr
