"""The first release's own code, taken from git and run in a subprocess.

`run_release(SCRIPT, *arguments)` gives the finished process; `start_release` gives a running one, with pipes.
A script can import the release's packages and its `tests`. The libraries are those installed today.
"""

import atexit
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.needs import ROOT, missing

RELEASE = "e83b70dda8fb76052b9668c6f313340fe600ce0b"


@functools.cache
def release_folder():
    """Unpacked once for a test process."""
    archive = subprocess.run(["git", "archive", RELEASE, "packages", "apps", "tests"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"the release's commit {RELEASE[:7]} is not in this checkout: git fetch --unshallow")
    folder = tempfile.TemporaryDirectory(prefix="release-")
    atexit.register(folder.cleanup)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive.stdout, check=True)
    return Path(folder.name)


def start_release(script, *arguments, cwd=None):
    """`script` is Python source. It finds its arguments in `sys.argv`."""
    folder = release_folder()
    path = os.pathsep.join(map(str, [*folder.glob("*/*/src"), folder]))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    # Today's code is installed too, and a test that ran it by mistake would prove nothing.
    check = f"import open_scaffold; assert open_scaffold.__file__.startswith({str(folder)!r})\n"
    command = [sys.executable, "-P", "-c", check + script, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=cwd, env=environment, text=True, **pipes)


def run_release(script, *arguments, cwd=None, check=True, timeout=120):
    """With `check`, a script that fails also fails the test, and shows what it printed."""
    with start_release(script, *arguments, cwd=cwd) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert not (check and process.returncode), stdout + stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
