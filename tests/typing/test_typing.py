import subprocess
import sys

from tests.support.needs import ROOT


def test_a_type_checker_sees_into_the_factories():
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "tests/typing/factories.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
