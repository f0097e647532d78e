import subprocess
import sys
from pathlib import Path

from tests.surface.listing import surface


def test_nothing_that_was_released_is_gone():
    released = set(Path(__file__).with_name("released.txt").read_text().splitlines())
    assert "open_scaffold.run takes session_id by name" in released
    assert sorted(released - surface()) == []


def test_any_module_of_the_public_names_can_be_the_first_imported():
    """Names load on first use, so an import cycle shows only in some orders."""
    script = """
import importlib, sys
import open_scaffold
by_module = {getattr(getattr(open_scaffold, name), "__module__", name): name for name in open_scaffold.__all__}
for name in by_module.values():
    for loaded in [each for each in sys.modules if each.startswith("open_scaffold")]:
        del sys.modules[loaded]
    getattr(importlib.import_module("open_scaffold"), name)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
