"""Running other programs so that none outlives its caller."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, Process

from open_scaffold import InvalidInput

_GUARD = str(Path(__file__).with_name("guard.py"))
# A git hook that starts us sets these, and they would send every git command to its repository and index.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


@dataclass(frozen=True)
class CommandResult:
    """`output` is standard output and error together. A command that a signal ended has the `exit_code` 128 + N."""

    exit_code: int
    output: str
    timed_out: bool
    seconds: float

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out


async def run_command(
    command: str | Sequence[str],
    *,
    cwd: Path,
    timeout: float | None,
    input: str = "",
    env: Mapping[str, str] | None = None,
    max_output: int = 64_000,
    lock: Path | None = None,
) -> CommandResult:
    """Run text in the shell, or a list of arguments as it is. `env` is laid over this process's environment.

    All that the command started is ended when it exits, on timeout, on cancellation, and when this process dies.
    Of output beyond `max_output` bytes, the start and the end are kept. For `lock`, see `guarded`.
    """
    arguments = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    output = _Output(max_output)
    began = time.monotonic()
    async with started(guarded(arguments, lock=lock), cwd, input.encode(), env, subprocess.STDOUT) as process:
        with anyio.move_on_after(timeout) as limit:
            await output.read(process.stdout)
            await process.wait()
    return CommandResult(await process.wait(), output.text(), limit.cancelled_caught, time.monotonic() - began)


def guarded(arguments: Sequence[str], *, lock: Path | None = None) -> list[str]:
    """Arguments that run a program, as a child of this process, and end its whole tree when this process dies.

    The program waits for the file `lock`, which is held until the last process of its tree is gone.
    """
    return [sys.executable, "-I", "-S", _GUARD, str(os.getpid()), str(lock.absolute()) if lock else "", *arguments]


@asynccontextmanager
async def started(
    arguments: Sequence[str],
    cwd: Path,
    input: bytes,
    env: Mapping[str, str] | None,
    stderr: int,
    keep_open: Sequence[int] = (),
) -> AsyncIterator[Process]:
    """A process that has ended when the block is left. It gets SIGTERM, never SIGKILL, so that it can tidy up."""
    if not cwd.is_dir():
        raise InvalidInput(f"Cannot run a command in {cwd}: there is no such folder.")
    if any("\0" in argument for argument in arguments):
        raise InvalidInput("A command cannot hold a NUL character. Remove it.")
    inherited = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    # Input comes from a file: a pipe would block on a program that never reads it.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(input)
        stdin.seek(0)
        process = await anyio.open_process(
            arguments,
            cwd=cwd,
            env={**inherited, **(env or {})},
            stdin=stdin,
            stderr=stderr,
            start_new_session=True,
            pass_fds=keep_open,
        )
    try:
        yield process
    finally:
        with anyio.CancelScope(shield=True):
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.terminate()
            await process.aclose()


class _Output:
    def __init__(self, limit: int) -> None:
        self._head = limit // 4
        self._limit = limit
        self._kept = bytearray()
        self._dropped = 0

    async def read(self, stream: ByteReceiveStream | None) -> None:
        assert stream is not None
        async for chunk in stream:
            self._kept += chunk
            if (excess := len(self._kept) - self._limit) > 0:
                del self._kept[self._head : self._head + excess]
                self._dropped += excess

    def text(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[: self._head] + gap + self._kept[self._head :]).decode(errors="replace")
