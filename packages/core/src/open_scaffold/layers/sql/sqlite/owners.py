"""Who is alive. Each open database holds a lock on a file of its own, which the system drops when its process dies."""

from __future__ import annotations

import contextlib
import glob
import os
import secrets
import sys
from pathlib import Path

_held: set[int] = set()


class Owners:
    """Those who have one database open, ourselves among them. With no `path`, there is nobody else."""

    def __init__(self, path: Path | None) -> None:
        self._prefix = None if path is None else f"{path}-owner-"
        self._descriptor: int | None = None
        self.me = secrets.token_hex(6)

    def join(self) -> None:
        if self._prefix is None:
            return
        for leftover in glob.glob(glob.escape(self._prefix) + "[0-9a-f]" * len(self.me)):
            _remove_unless_held(leftover)
        while self._descriptor is None:
            descriptor = os.open(self._prefix + self.me, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o644)
            _held.add(descriptor)
            _hold(descriptor)
            if os.fstat(descriptor).st_nlink:
                self._descriptor = descriptor
            else:  # someone took it for a leftover before it was locked
                _let_go(descriptor)

    def leave(self) -> None:
        if self._descriptor in _held:
            _let_go(self._descriptor)
            with contextlib.suppress(OSError):
                os.unlink(f"{self._prefix}{self.me}")
        self._descriptor = None

    def is_alive(self, owner: str) -> bool:
        if owner == self.me:
            return True
        return self._prefix is not None and owner.isalnum() and _remove_unless_held(self._prefix + owner)


def _let_go(descriptor: int) -> None:
    _held.discard(descriptor)
    os.close(descriptor)


if sys.platform == "win32":

    def _hold(descriptor: int) -> None:
        """Having it open is enough: Windows will not delete an open file."""

    def _remove_unless_held(path: str) -> bool:
        try:
            os.unlink(path)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

else:
    import fcntl

    def _hold(descriptor: int) -> None:
        # Unlike `lockf`, `flock` also tells two holders in one process apart.
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _remove_unless_held(path: str) -> bool:
        """Gives whether it is held. In doubt it is, so that a session never gets two writers."""
        try:
            with open(path, "rb", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # shared, so that two who ask do not see each other
                with contextlib.suppress(OSError):
                    os.unlink(path)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    def _let_go_in_child() -> None:
        """A forked child would otherwise keep its dead parent's leases alive."""
        for descriptor in tuple(_held):
            _let_go(descriptor)

    os.register_at_fork(after_in_child=_let_go_in_child)
