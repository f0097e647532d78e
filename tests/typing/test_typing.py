import subprocess
import sys

from tests.support.needs import ROOT


def check(*command):
    checked = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_mypy_catches_each_mistake_and_nothing_else():
    # With the same options as the lint, it reuses that run's cache.
    check("mypy", *(f"tests/typing/{name}.py" for name in ("factories", "functions", "mistakes")))


def test_pyright_catches_each_mistake_and_nothing_else():
    check("basedpyright", "--project", "tests/typing", "--pythonpath", sys.executable)
