"""Ending a child process when this one dies, even by `kill -9`."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import psutil

# Only this process holds the other end of its input, so the read returns when this process is gone.
_WATCHER = "import os, signal, sys; os.read(0, 1); os.kill(int(sys.argv[1]), signal.SIGTERM)"


@asynccontextmanager
async def never_orphaned(pid: object) -> AsyncIterator[None]:
    """It does nothing unless `pid` is a descendant's: a program in a container reports a number that is not."""
    if not await anyio.to_thread.run_sync(_is_descendant, pid):
        yield
        return
    watcher = await anyio.open_process(
        [sys.executable, "-I", "-S", "-c", _WATCHER, str(pid)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of the terminal's Ctrl-C
    )
    try:
        yield
    finally:
        if watcher.returncode is None:
            watcher.kill()
        with anyio.CancelScope(shield=True):
            await watcher.wait()  # before its input is closed
            await watcher.aclose()


def _is_descendant(pid: object) -> bool:
    try:
        return isinstance(pid, int) and pid > 0 and psutil.Process() in psutil.Process(pid).parents()
    except psutil.Error:
        return False
