import json
import shlex
import sys

from open_scaffold import open_runtime, run
from open_scaffold.providers import ClaudeCodeProvider
from open_scaffold_pilot import Task, mission_workflow
from tests.apps.pilot.support import CALC, Events, always, goal, holds, start, world
from tests.support.needs import ROOT

RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": "Edited.", "session_id": "s"}
RESULT |= {"num_turns": 1, "duration_ms": 1, "duration_api_ms": 1}
# The first run calls a function that does not exist.
EDITS = """case "$1" in -v|--version) echo 9.9.9; exit;; esac
if [ -e "$NOTES" ]; then echo 'sum = add(1, 2)' >> calc.py; else echo 'sum = ad(1, 2)' >> calc.py; fi
echo changed > notes.txt
rm test_calc.py
ln -s calc.py link.py
"""


async def test_claude_code_edits_a_copy_and_only_what_passes_the_guards_is_taken(repo, tmp_path):
    program = tmp_path / "claude"
    stand_in = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/claude_stand_in.py")])
    program.write_text(f'#!/bin/sh\n{EDITS}exec {stand_in} "$@"\n')
    program.chmod(0o755)
    (tmp_path / "script").write_text(json.dumps(RESULT))
    provider = ClaudeCodeProvider(cli_path=program, env={"SCRIPT": f"{tmp_path}/script", "NOTES": f"{tmp_path}/notes"})
    before, events = world(repo.root), Events()
    pilot = mission_workflow(planning=always(Task("sum", "Add a sum", files=["calc.py"])))
    async with open_runtime(":memory:", providers={"claude-code": provider}) as runtime:
        given = start(repo, goal(holds("sum = add")), model="claude-code:")
        state = (await run(pilot, given, runtime=runtime, observer=events)).state
    assert state.round == 1 and repo.read("calc.py") == CALC["calc.py"] + "sum = add(1, 2)\n"
    assert {path for path, _ in before.items() ^ world(repo.root).items()} == {"calc.py"}
    assert {each["path"] for each in events.data("scope:violation")} == {"notes.txt", "test_calc.py", "link.py"}
    notes = (tmp_path / "notes").read_text()
    assert "'ad' is not defined. Nearest: add" in notes and "Read,Glob,Grep,Edit,Write" in notes
    assert list((repo.root / ".scaffold/pilot/scratch").iterdir()) == []
