"""A real Temporal server on loopback, which is thrown away afterwards.

`shared_server()` is started once for a test process; each test takes a task queue of its own on it.
A test that stops or restarts the server takes its own: `with temporal_server() as server`.
"""

import argparse
import atexit
import functools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tests.support.local_model import CACHE
from tests.support.needs import missing

PREFIX = CACHE / "temporal"
START_SECONDS = 120


def program():
    return shutil.which("temporal") or shutil.which("temporal", path=PREFIX / "bin")


def install():
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "install.lock"):
        if program():
            return
        if not shutil.which("micromamba"):
            raise RuntimeError("Install Temporal's command line, or micromamba, and put it on the PATH.")
        subprocess.run(["micromamba", "create", "-y", "-p", PREFIX, "-c", "conda-forge", "temporalio-cli"], check=True)


class Server:
    def __init__(self, folder):
        self._folder, self._process = folder, None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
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


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.temporal", description=__doc__.splitlines()[0])
    parser.add_argument("--install", action="store_true", help="install the server, and stop")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    install()
    if arguments.install:
        print(f"Temporal is installed as {program()}")
        return
    with suppress(KeyboardInterrupt), temporal_server() as server:
        print(f"Stop with Ctrl-C. In another shell:\n\nscaffold worker TARGET --temporal {server.address}", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
