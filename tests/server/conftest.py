import json
import shutil
from pathlib import Path

import pytest

from tests.support.needs import missing


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    monkeypatch.delenv("SCAFFOLD_TOKEN", raising=False)
    monkeypatch.delenv("SCAFFOLD_ALLOWED_HOSTS", raising=False)


@pytest.fixture(scope="session")
def node():
    """`node("x.js", *arguments)` gives the command for a script in tests/server/node, which has the npm clients."""
    folder, program = Path(__file__).parent / "node", shutil.which("node")
    packages = json.loads((folder / "package.json").read_text())["dependencies"]
    if not program or not all((folder / "node_modules" / name).is_dir() for name in packages):
        missing("the npm clients are missing: install Node 20 or later, and run npm install --prefix tests/server/node")
    return lambda script, *arguments: [program, str(folder / script), *map(str, arguments)]
