"""A real Temporal server on loopback, which is thrown away afterwards.

`shared_server()` is started once for a test process; each test takes a task queue of its own on it.
A test that stops or restarts the server takes its own: `with temporal_server() as server`.
"""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.needs import missing
from tests.support.servers import (
    CACHE,
    START_SECONDS,
    command_line,
    free_port,
    install_and_serve,
    install_from_conda_forge,
    install_lock,
)

PREFIX = CACHE / "temporal"


def program():
    return shutil.which("temporal") or shutil.which("temporal", path=PREFIX / "bin")


def install():
    with install_lock():
        if not program():
            install_from_conda_forge(PREFIX, "temporalio-cli")
    return program()


class Server:
    def __init__(self, folder):
        self._folder, self._process = folder, None
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        # Without the user's own settings, which may name a real cluster or hold its key.
        self._variables = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def start(self):
        command = [program(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=WAL"]
        # Without a flush a commit still survives the server's death; only the machine's would lose it.
        command += ["--sqlite-pragma", "synchronous=OFF"]
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, env=self._variables, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while self.command("operator", "namespace", "describe", "--namespace", "default", check=False).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Temporal did not start:\n{(self._folder / 'log').read_text()[-2000:]}")
            time.sleep(0.3)

    def stop(self):
        """As in a crash."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self, forget=False):
        """With `forget`, it comes back with an empty database."""
        self.stop()
        for file in self._folder.glob("temporal.db*") if forget else ():
            file.unlink()
        self.start()

    def command(self, *arguments, check=True):
        """Run Temporal's own command line against this server."""
        command = [program(), *arguments, "--address", self.address]
        return subprocess.run(command, env=self._variables, capture_output=True, text=True, check=check)


@contextmanager
def temporal_server():
    if program() is None:
        missing("Temporal is not installed: python -m tests.support.temporal --install")
    with tempfile.TemporaryDirectory(prefix="temporal-") as folder:
        server = Server(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@functools.cache
def shared_server():
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(temporal_server())


def _usage(server):
    return f"scaffold worker TARGET --temporal {server.address}"


if __name__ == "__main__":
    install_and_serve(command_line("temporal", __doc__).parse_args(), install, temporal_server(), _usage)
