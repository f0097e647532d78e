import subprocess
import sys

from tests.support.needs import ROOT


def test_a_type_checker_sees_into_the_factories_and_durable_calls():
    files = ["tests/typing/factories.py", "tests/typing/functions.py"]
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", *files]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
