import subprocess
import sys
from pathlib import Path


def test_an_address_that_is_no_path_is_refused_without_repeating_its_password():
    command = [Path(sys.executable).with_name("scaffold"), "list", "--database", "host=127.0.0.1 password=hunter2"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, "not supported" in ran.stderr, "hunter2" in ran.stdout + ran.stderr) == (2, True, False)
