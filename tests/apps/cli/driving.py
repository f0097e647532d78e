"""Three ways to use the command: in this process, in another, and on a terminal."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pyte
import pytest

from open_scaffold_cli import main
from tests.support.needs import ROOT

FLOWS = "tests.apps.cli.flows"
PATIENCE = 150
# Without this the terminal is not the process's own, and Ctrl-C is no signal.
_TAKE_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); import open_scaffold_cli as c; c.main()"


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, *words, status=2):
        """Assert one message with those words, and no traceback."""
        assert self.status == status, self
        assert f"\n{self.err}".count("\nError: ") == 1, self
        assert "Traceback" not in self.out + self.err
        assert [word for word in words if word not in self.err] == [], self.err


@pytest.fixture
def scaffold(capfd, tmp_path, monkeypatch):
    """Runs a command line in this process, in a folder of its own, with no terminal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("FORCE_COLOR", "NO_COLOR", "SCAFFOLD_TOKEN", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)

    def invoke(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Ran(exit.value.code, *capfd.readouterr())

    yield invoke
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@contextmanager
def process(*arguments, program=("-m", "open_scaffold_cli"), environment=None, **settings):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    variables = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"} | (environment or {})
    command = [sys.executable, *program, *map(str, arguments)]
    with subprocess.Popen(command, env=variables, encoding="utf-8", **pipes | settings) as started:
        try:
            yield started
        finally:
            started.kill()


def finish(started, patience=PATIENCE):
    out, err = started.communicate(timeout=patience)
    return Ran(started.returncode, out, err)


def elsewhere(*arguments, patience=PATIENCE, **settings):
    with process(*arguments, **settings) as started:
        return finish(started, patience)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def wait_at(gate):
    wait_until(Path(f"{gate}.reached").exists)


class Terminal:
    """What a person would see, through a terminal emulator."""

    def __init__(self, descriptor, started, rows, columns):
        self.started, self.written = started, b""
        self.screen = pyte.Screen(columns, rows)
        self.screen.write_process_input = self.type
        self._descriptor, self._stream = descriptor, pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.text:
            assert self.look() and time.monotonic() < deadline, f"{text!r} is not in:\n{self.text}"

    def answer(self, hint, keys):
        """Type once the cursor is in a line with that hint."""
        deadline = time.monotonic() + PATIENCE
        while not (hint in (line := self.screen.display[self.screen.cursor.y]) and "\u203a" in line):
            assert self.look() and time.monotonic() < deadline, f"no prompt for {hint!r} in:\n{self.text}"
        self.type(keys)

    def finish(self):
        deadline = time.monotonic() + PATIENCE
        while self.look():
            assert time.monotonic() < deadline, self.text
        assert "Traceback" not in self.text, self.text
        assert not self.screen.cursor.hidden
        return self.started.wait(PATIENCE)

    def look(self):
        """Take in what has been written. False once the program has ended."""
        with suppress(OSError):  # the other end has closed
            if not select.select([self._descriptor], [], [], 0.05)[0]:
                return True
            data = os.read(self._descriptor, 65536)
            self.written += data
            self._stream.feed(data)
            return bool(data)
        return False


@contextmanager
def terminal(*arguments, environment=None, rows=60, columns=120, **settings):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    variables = {"TERM": "xterm-256color", "COLUMNS": str(columns), "LINES": str(rows)} | (environment or {})
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs) | settings
    try:
        with process(
            *arguments, program=("-c", _TAKE_TERMINAL), environment=variables, start_new_session=True, **streams
        ) as started:
            os.close(theirs)
            yield Terminal(ours, started, rows, columns)
    finally:
        os.close(ours)
