"""A real PgBouncer on loopback, in front of one database: `with pgbouncer(address, "transaction") as pooled`."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.needs import missing
from tests.support.servers import CACHE, START_SECONDS, command_line, free_port, install_lock, run_installer

UNPACKED = CACHE / "pgbouncer"


def program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path=f"/usr/sbin:{UNPACKED}/usr/sbin")


def install():
    """Debian's package is only unpacked, since installing it would start a service."""
    with install_lock(), tempfile.TemporaryDirectory() as folder:
        if not program():
            if os.geteuid() != 0 or not shutil.which("apt-get"):
                raise SystemExit("Install PgBouncer 1.14 or later, and put it on the PATH.")
            run_installer("apt-get", "update", "-qq")
            subprocess.run(["apt-get", "download", "-qq", "pgbouncer"], check=True, cwd=folder)
            [package] = Path(folder).glob("*.deb")
            needs = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True).strip()
            quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(["apt-get", "satisfy", "-qq", "-y", "--no-install-recommends", needs], check=True, env=quiet)
            run_installer("dpkg-deb", "--extract", package, UNPACKED)
    return program()


@contextmanager
def pgbouncer(address, mode, **settings):
    """The address of the same database through the pooler, where it is named `pooled`."""
    if not (found := program()):
        missing("PgBouncer is not installed: python -m tests.support.pgbouncer --install")
    server, port = urlsplit(address), free_port()
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as made:
        folder = Path(made)
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "pool_mode": mode}
        settings |= {"auth_type": "scram-sha-256", "auth_file": folder / "users"}
        if os.geteuid() == 0:  # it will not run as root
            settings["user"] = "nobody"
            shutil.chown(folder, "nobody")
        lines = ["[databases]", f"pooled = host=127.0.0.1 port={server.port} dbname={server.path[1:]}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (folder / "settings.ini").write_text("\n".join(lines) + "\n")
        (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen([found, folder / "settings.ini"], stdout=log, stderr=log)
        try:
            _wait_until_it_listens(process, port, folder / "log")
            yield f"postgresql://{server.username}:{server.password}@127.0.0.1:{port}/pooled"
        finally:
            process.kill()
            process.wait()


def _wait_until_it_listens(process, port, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port)).close()
        time.sleep(0.02)
    raise RuntimeError(f"PgBouncer did not start:\n{log.read_text()[-2000:]}")


if __name__ == "__main__":
    command_line("pgbouncer", __doc__).parse_args()
    print(f"It is installed as {install()}")
