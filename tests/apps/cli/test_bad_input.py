"""Each mistake gets one message, no traceback and the right status, and harms no file."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.apps.cli.driving import FLOWS, elsewhere

HEADER = "from open_scaffold import *\n"
FLOW = "flow = workflow('flow', initial_state={}, phases={'done': phase.terminal()})\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            "flow = workflow('w', initial_state={}, phases={'a': phase(next='dnoe'), 'done': phase.terminal()})",
            ["Did you mean 'done'?", "mine.py:2", "next='dnoe'"],
        ),
        ("def f():\n    return 1 / 0\nf()", ["ZeroDivisionError", "mine.py:3", "return 1 / 0"]),
        ("x = (1,\ny = 2 +", ["SyntaxError", "mine.py:"]),
        ("import not_installed_here", ["No module named 'not_installed_here'", "mine.py:2"]),
        ("import json\njson.loads('{')", ["JSONDecodeError", "mine.py:3"]),
        ("raise SystemExit(0)", ["__main__"]),
        ("x = 1", ["has no workflow"]),
        (FLOW + FLOW.replace("flow =", "other ="), ["mine.py:flow", "mine.py:other"]),
        (FLOW + "runtime_options = {'provider': {}}", ["Did you mean 'providers'?"]),
        (FLOW + "runtime_options = {'database': 'x.db'}", ["--database"]),
    ],
)
def test_a_wrong_file(scaffold, source, words):
    Path("mine.py").write_text(HEADER + source)
    scaffold("run", "mine.py").refused(*words)
    assert not Path("default.db").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.py"], ["no file absent.py"]),
        (["run", "absent.module:flow"], ["no module absent.module"]),
        (["run", f"{FLOWS}:blgo"], ["Did you mean 'blog'?"]),
        (["run", f"{FLOWS}:typed", "-i", '{"item": "tea", "amount": "two"}'], ["does not fit", "amount"]),
        (["run", f"{FLOWS}:typed", "-i", "tea"], ["does not fit"]),
        (["run", f"{FLOWS}:typed", "-i", '{"item": "tea",}'], ["--input is not valid JSON", "column"]),
        (["run", f"{FLOWS}:typed", "-i", "[" * 100_000], ["nested too deeply"]),
        (["run", f"{FLOWS}:echo", "-i", "a", "-f", "b"], ["not both"]),
        (["run", f"{FLOWS}:echo", "-f", "absent.txt"], ["absent.txt cannot be read"]),
        (["run", f"{FLOWS}:echo", "--mode", "replay"], ["playback"]),
        (["run", f"{FLOWS}:echo", "--session-id", "a/b"], ["a/b"]),
        (["run", f"{FLOWS}:echo", "--model", "opnai:gpt"], ["Did you mean 'openai'?"]),
        (["run", f"{FLOWS}:echo", "--model", "openai:gpt-5-mini"], ["OPENAI_API_KEY"]),
        (["demo", "--model", "openai:gpt-5-mini"], ["OPENAI_API_KEY"]),
        (["worker", FLOWS, "--task-queue", "q"], ["--temporal"]),
        (["lsit"], ["Did you mean 'list'?"]),
    ],
)
def test_a_wrong_argument(scaffold, arguments, words):
    scaffold(*arguments).refused(*words)


def test_a_missing_extra(scaffold, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setitem(sys.modules, "openai", None)
    scaffold("run", f"{FLOWS}:echo", "--model", "openai:gpt-5-mini").refused("pip install 'open-scaffold[openai]'")


@pytest.mark.parametrize(
    ("needed", "extra", "arguments"),
    [
        ("uvicorn", "server", ["serve", FLOWS]),
        ("temporalio", "temporal", ["worker", FLOWS, "--temporal", "127.0.0.1:0"]),
    ],
)
def test_a_command_names_the_extra_that_it_needs(scaffold, needed, extra, arguments):
    without = f"import sys; sys.modules[{needed!r}] = None; from open_scaffold_cli import main; main()"
    elsewhere(*arguments, program=("-c", without)).refused(f"pip install 'open-scaffold[{extra}]'")


def test_a_wrong_database_is_left_as_it_is(scaffold):
    Path("folder").mkdir()
    Path("notes.txt").write_text("not a database\n" * 100)
    with closing(sqlite3.connect("theirs.db")) as theirs:
        theirs.execute("CREATE TABLE things (name)")
    scaffold("run", f"{FLOWS}:echo", "-d", "locked.db")
    Path("locked.db").chmod(0o444)
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    for path, words in {
        "folder": "is a folder",
        "notes.txt": "not a",
        "theirs.db": "another program's",
        "locked.db": "read-only",
        "absent/new.db": "does not exist",
    }.items():
        scaffold("run", f"{FLOWS}:echo", "--database", path).refused(words)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    "line",
    [
        "list -d typo.db",
        *(f"{name} s" for name in ("show", "events", "replay", "fork", "pause", "abort", "delete")),
        *(f"{name} s x" for name in ("respond", "signal", "diff", "export")),
        *(f"db {rest}" for rest in ("check", "vacuum", "backup copy.db", "prune -s failed")),
        f"resume {FLOWS} s",
        f"verify {FLOWS}",
        "serve",
    ],
)
def test_a_database_that_is_not_there_is_not_created(scaffold, line):
    scaffold(*line.split()).refused("There is no database")
    assert list(Path().iterdir()) == []


def test_an_address_that_is_no_path_is_refused_without_repeating_its_password(scaffold):
    ran = scaffold("list", "--database", "host=127.0.0.1 password=hunter2")
    ran.refused("not supported")
    assert "hunter2" not in ran.out + ran.err


def test_with_json_an_error_is_json_too(scaffold):
    ran = scaffold("show", "s", "--json")
    ran.refused("There is no database")
    assert ran.json["error"]["code"] == "INVALID_CONFIG"


def test_a_session_of_another_workflow_or_input_is_refused(scaffold):
    scaffold("run", f"{FLOWS}:blog", "-i", "otters", "--session-id", "s")
    scaffold("resume", f"{FLOWS}:echo", "s").refused("'blog'", "'echo'")
    scaffold("run", f"{FLOWS}:blog", "-i", "badgers", "--session-id", "s").refused("another input")
