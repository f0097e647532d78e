"""Help, completion, and commands that apps add."""

import re
import sys
from pathlib import Path

from tests.apps.cli.driving import elsewhere
from tests.support.needs import ROOT

HEAVY = "{'open_scaffold', 'typer', 'rich', 'anyio', 'yaml', 'open_scaffold_board', 'open_scaffold_pilot'}"


def test_help_loads_neither_the_runtime_nor_an_app():
    script = f"import atexit, sys; atexit.register(lambda: print({HEAVY} & set(sys.modules)))"
    ran = elsewhere("--help", program=("-c", f"{script}; from open_scaffold_cli import main; main()"))
    assert ran.status == 0 and ran.out.endswith("set()\n")
    assert "  board " in ran.out and "  pilot " in ran.out


def test_every_command_has_an_example_and_every_option_is_documented(scaffold):
    listed = scaffold("--help").out.partition("Run:")[2].partition("Apps:")[0]
    names = re.findall(r"^  (\w+) ", listed, re.MULTILINE)
    names += [f"db {name}" for name in re.findall(r"^  (\w+)  ", scaffold("db", "-h").out, re.MULTILINE)]
    page = (ROOT / "docs/reference/cli.md").read_text()
    assert len(names) > 20
    for name in names:
        text = scaffold(*name.split(), "--help").out
        assert re.search(rf"Examples?:\n +scaffold {name}\b", text), name
        assert name == "db" or "--database" in text
        assert f"`{name}" in page
        assert [each for each in re.findall(r"--[a-z-]+", text) if each not in page] == [], name


def test_the_shell_completes_commands_and_options(scaffold, monkeypatch):
    monkeypatch.setenv("_SCAFFOLD_COMPLETE", "complete_bash")
    for line, words in {
        "scaffold res": ["resume", "respond"],
        "scaffold run --input-": ["--input-file"],
        "scaffold db pr": ["prune"],
        "scaffold run --mode pl": ["playback"],
    }.items():
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        assert scaffold().out.split() == words


def test_a_typer_app_is_listed_and_loaded_on_use(scaffold, tmp_path, monkeypatch):
    Path("notes_app.py").write_text(
        '"""Keep notes.\n\nMore."""\nimport typer\napp = typer.Typer()\n'
        "@app.command()\ndef add(text: str): print('Noted:', text)"
    )
    Path("notes-1.dist-info").mkdir()
    Path("notes-1.dist-info/METADATA").write_text("Name: notes\nVersion: 1\n")
    Path("notes-1.dist-info/entry_points.txt").write_text(
        "[open_scaffold.commands]\nnotes = notes_app:app\nlost = lost_app:app\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert re.search("notes +Keep notes.\n", scaffold("--help").out) and "notes_app" not in sys.modules
    assert scaffold("notes", "add", "milk")[:2] == (0, "Noted: milk\n")
    scaffold("lost").refused("lost_app")
