"""A real PostgreSQL server on loopback, which is thrown away afterwards.

`shared_server()` is started once for a test process; `with server.database() as address` gives a fresh database.
A test that stops or restarts the server takes its own: `with postgres_server() as server`.
"""

import atexit
import functools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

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

USER = "scaffold"


def programs():
    """The folder of the server's programs, or None."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    for initdb in [*on_path, *debian, CACHE / "postgresql" / "bin" / "initdb"]:
        if initdb.exists() and initdb.with_name("postgres").exists():
            return initdb.parent
    return None


def install():
    with install_lock():
        if found := programs():
            return found
        # Root cannot run the server, and no other user can read root's cache.
        if os.geteuid() == 0 and shutil.which("apt-get"):
            quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            subprocess.run(["apt-get", "install", "-qq", "-y", "postgresql"], check=True, env=quiet)
        elif shutil.which("micromamba"):
            install_from_conda_forge(CACHE / "postgresql", "postgresql")
        else:
            raise RuntimeError("Install PostgreSQL 13 or later, or micromamba, and put it on the PATH.")
    return programs()


class Server:
    def __init__(self, programs, folder, durable):
        self._programs, self._folder, self._durable = programs, folder, durable
        self._process = None
        self._as_user = {"cwd": folder}
        self.password = secrets.token_hex(8)
        self.port = free_port()
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        command = [programs / "initdb", "-D", "data", "-U", USER, "--pwfile=password", "--auth=scram-sha-256"]
        command += ["--encoding=UTF8", "--locale=C", "--no-sync"]
        made = subprocess.run(command, capture_output=True, text=True, **self._as_user)
        if made.returncode:
            raise RuntimeError(f"initdb failed:\n{made.stderr}")

    def address(self, database="postgres"):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        # Without fsync a commit still survives the server's death; only the machine's would lose it.
        settings.append(f"fsync={'on' if self._durable else 'off'}")
        command = [self._programs / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_user)
        deadline = time.monotonic() + START_SECONDS
        while True:
            with suppress(psycopg.OperationalError):
                return psycopg.connect(self.address()).close()
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log()[-2000:]}")
            time.sleep(0.05)

    def stop(self, crash=False):
        """With `crash` it writes nothing on the way out, and recovers from its journal when it starts."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    @contextmanager
    def database(self, options=""):
        """The address of a fresh database."""
        name = f"test_{secrets.token_hex(6)}"
        sql(self.address(), f"CREATE DATABASE {name} {options}")
        try:
            yield self.address(name)
        finally:
            if self._process is not None:
                sql(self.address(), f"DROP DATABASE {name} WITH (FORCE)")


def sql(address, statement, values=None):
    """Run a statement on a connection of its own, and give its rows."""
    with psycopg.connect(address, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def postgres_server(durable=False, folder=None):
    """A running server. Only a `durable` one flushes, as a benchmark needs."""
    if (found := programs()) is None:
        missing("PostgreSQL is not installed: python -m tests.support.postgres --install")
    with tempfile.TemporaryDirectory(prefix="postgres-", dir=folder) as made:
        server = Server(found, Path(made), durable)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@functools.cache
def shared_server():
    stack = ExitStack()
    server = stack.enter_context(postgres_server())
    atexit.register(stack.close)
    return server


def _usage(server):
    return f"export SCAFFOLD_DATABASE={server.address()}"


if __name__ == "__main__":
    install_and_serve(command_line("postgres", __doc__).parse_args(), install, postgres_server(durable=True), _usage)
