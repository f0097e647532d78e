"""The project's files on disk: those that git tracks or would track."""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread
import psutil

from open_scaffold_pilot.knowledge.parsing import MAX_FILE_BYTES
from open_scaffold_workspace import Git

_CLOCK_GRAIN_NS = 2_000_000_000
_CLOCK_TICK_NS = 20_000_000


class Stamp(NamedTuple):
    """A file's state as far as `lstat` tells it."""

    mode: int
    size: int
    changed_ns: int
    modified_ns: int
    inode: int

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    def key(self, seen_ns: int) -> str:
        """Equal keys mean equal content. A file that changed just now has none: it may change again unnoticed."""
        return "" if seen_ns - self.changed_ns < _CLOCK_GRAIN_NS else ":".join(map(str, self))


class Listing(NamedTuple):
    stamps: dict[str, Stamp]
    seen_ns: int

    def touched_since(self, before: Listing) -> list[str]:
        """An old file that is merely no longer ignored was not touched."""
        new = (path for path, it in self.stamps.items() if it.changed_ns > before.seen_ns - _CLOCK_TICK_NS)
        return sorted(path for path in {*before.stamps, *new} if before.stamps.get(path) != self.stamps.get(path))


async def list_files(root: Path, also: Iterable[str] = ()) -> Listing:
    """Files and symlinks, tracked or not, without the ignored ones. `also` is looked for even if ignored."""
    seen_ns = time.time_ns()
    listed = await Git(root).run("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = {*map(os.fsdecode, listed.stdout.split(b"\0")[:-1]), *also}
    return Listing(await anyio.to_thread.run_sync(_stamps, root, sorted(paths)), seen_ns)


async def ignored(root: Path, paths: Iterable[str]) -> list[str]:
    names = b"".join(os.fsencode(f"./{path}") + b"\0" for path in paths)
    found = await Git(root).run("check-ignore", "-z", "--stdin", input=names, allow=[1])
    return [os.fsdecode(name).removeprefix("./") for name in found.stdout.split(b"\0")[:-1]]


def read_file(path: Path) -> bytes | None:
    """None unless it is a regular file of at most `MAX_FILE_BYTES` that can be read."""
    try:
        status = path.lstat()
        return path.read_bytes() if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES else None
    except OSError:
        return None


def _stamps(root: Path, paths: list[str]) -> dict[str, Stamp]:
    stamps, (written, databases) = {}, _in_use(root)
    real_folders = {"": True}

    def is_real(folder: str) -> bool:
        """Git still lists a tracked file after a symlink has taken the place of its folder."""
        if folder not in real_folders:
            real_folders[folder] = is_real(folder.rpartition("/")[0]) and not os.path.islink(f"{root}/{folder}")
        return real_folders[folder]

    for path in paths:
        try:
            found = os.lstat(f"{root}/{path}")
        except OSError:
            continue
        is_file = stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)
        is_ours = path in written or path.startswith((".scaffold/", *databases))
        if is_file and not is_ours and is_real(path.rpartition("/")[0]):
            stamps[path] = Stamp(found.st_mode, found.st_size, found.st_ctime_ns, found.st_mtime_ns, found.st_ino)
    return stamps


def _in_use(root: Path) -> tuple[set[str], list[str]]:
    """What this process writes inside the project, such as its log or ./scaffold.db, must never be rolled back.

    Gives those files, and how the names of the files that go with a database start.
    """
    written = {
        each.path.removeprefix(f"{root}/")
        for each in psutil.Process().open_files()
        if each.path.startswith(f"{root}/") and _is_for_writing(each.fd)
    }
    databases = [path.removesuffix("-wal") for path in written if path.endswith("-wal")]
    return written, [f"{path}{joint}" for path in databases for joint in "-."]


def _is_for_writing(descriptor: int) -> bool:
    """psutil tells this on Linux only."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    except OSError:  # it has just been closed
        return False
