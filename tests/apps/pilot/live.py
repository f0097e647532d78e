"""Pilot against the small local model: `python -m tests.apps.pilot.live [SECONDS [goal|request]]`.

The model is too weak to succeed, so this checks for a clean, explained stop with the repository unharmed. It takes
minutes, which is why it is no test. No command that the model proposes is run: that goal is never approved.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import yaml

from tests.apps.pilot.support import CALC, UNITTEST, goal, world
from tests.support.local_model import ALIAS, environment, local_model
from tests.support.repositories import make_repository

MISSIONS = {"request": ["make the tests in test_calc.py pass"], "goal": ["--goal", "../goal.yaml", "--yes"]}


def main(seconds="600", *names):
    with tempfile.TemporaryDirectory() as folder, local_model() as url:
        repo = make_repository(Path(folder, "repo"), CALC)
        repo.write({"notes.txt": "uncommitted\n"})
        Path(folder, "goal.yaml").write_text(yaml.safe_dump(msgspec.to_builtins(goal(UNITTEST))))
        before = world(repo.root)
        for arguments in map(MISSIONS.get, names or MISSIONS):
            command = [sys.executable, "-m", "open_scaffold_cli", "pilot", "run", *arguments]
            command += ["--model", f"openai:{ALIAS}", "--timeout", seconds, "--json", "--database", f"{folder}/live.db"]
            ran = subprocess.run(
                command,
                cwd=repo.root,
                env=os.environ | environment(url),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )
            result = json.loads(ran.stdout)
            print(json.dumps(result, indent=2), flush=True)
            assert result["status"] == "completed" or result["pending"] or result["error"]["message"]
            changed = {path for path, _ in before.items() ^ world(repo.root).items()}
            made_progress = result["distance"] is not None and result["distance"] < 0.5625
            assert changed == ({"calc.py"} if made_progress else set()), changed
    print("Each mission stopped cleanly, and the repository is unharmed.")


if __name__ == "__main__":
    main(*sys.argv[1:])
