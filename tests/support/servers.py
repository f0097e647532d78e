"""What the real servers that the tests run have in common: a cache, a port, and a command line."""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "open-scaffold"
START_SECONDS = 120


def install_lock():
    CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(CACHE / "install.lock")


def run_installer(program, *arguments):
    found = shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)
    if not found:
        raise RuntimeError(f"Installing this server needs {program}. Install that, and put it on the PATH.")
    subprocess.run([found, *arguments], check=True)


def install_from_conda_forge(prefix, package):
    run_installer("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", package)


def free_port(port=0):
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise RuntimeError(f"Cannot listen on port {port} ({error}). Choose another.") from error


def command_line(module, description):
    parser = argparse.ArgumentParser(prog=f"python -m tests.support.{module}", description=description.splitlines()[0])
    parser.add_argument("--install", action="store_true", help="install the server, and stop")
    return parser


def install_and_serve(arguments, install, server, usage):
    """`install()` gives the place. `server` is a context manager, and `usage(entered)` says how to reach it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        place = install()
        if arguments.install:
            print(f"It is installed in {place}")
            return
        with suppress(KeyboardInterrupt), server as entered:
            print(f"Stop with Ctrl-C. In another shell:\n\n{usage(entered)}", flush=True)
            signal.pause()
    except (RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
