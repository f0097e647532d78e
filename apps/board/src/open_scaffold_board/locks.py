"""File locks, which the system drops when the last process that holds one dies."""

from __future__ import annotations

import fcntl
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import IO

import anyio

_RETRY_SECONDS = 0.02


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    """Gives the lock's descriptor. A child that inherits it keeps the lock if this process is killed."""
    with path.open("ab") as file:
        while not _try_lock(file, fcntl.LOCK_EX):
            await anyio.sleep(_RETRY_SECONDS)
        try:
            yield file.fileno()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


class Runners:
    """The processes that work on a board. A pid would not do: it is reused, and means nothing across containers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def join(self) -> Iterator[str]:
        """Gives a name that is alive until the block is left or this process dies."""
        for dead in (path for path in self._folder.glob("[!.]*") if not self.is_alive(path.name)):
            dead.unlink(missing_ok=True)
        name = secrets.token_hex(8)
        # It gets its name only once it is locked, or another process could take it for a leftover.
        with (self._folder / f".{name}").open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            path = Path(file.name).rename(self._folder / name)
            try:
                yield name
            finally:
                path.unlink(missing_ok=True)

    def is_alive(self, name: str) -> bool:
        try:
            with (self._folder / name).open("rb") as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
