"""One repository's board: where its data is, and its parts, opened."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

from open_scaffold_board.claims import Claims
from open_scaffold_board.database import Database, open_database
from open_scaffold_board.locks import Runners, locked
from open_scaffold_board.queues import Queues
from open_scaffold_board.tasks import MAIN, is_branch
from open_scaffold_board.worktrees.places import Places, board_of
from open_scaffold_workspace import Git, data_folder, find_root

# A daemon that git starts would inherit the repository's lock, and hold it long after a crash.
_NO_DAEMONS = {"GIT_CONFIG_PARAMETERS": "'gc.auto=0' 'maintenance.auto=false' 'core.fsmonitor=false'"}


class Board:
    def __init__(self, root: Path, database: Database) -> None:
        self.root = root
        self.settings_file = root / ".scaffold" / "agents.yaml"
        self.worktrees = Places(root, database)
        self.data = _data(root)
        self.sessions_file = self.data / "sessions.db"
        self.database = database
        self.queues = Queues(database)
        self.claims = Claims(database, self.queues)
        self.runners = Runners(self.data / "runners")
        self.git = Git(root, _NO_DAEMONS)
        self._committer: Git | None = None
        self._shared_git_folder: Path | None = None

    @asynccontextmanager
    async def changing_repository(self) -> AsyncIterator[Git]:
        """A git that has branches and worktrees to itself. One that outlives a crash is waited for, not raced."""
        async with locked(self.data / "repository.lock") as lock:
            self._committer = self._committer or await self.git.with_identity()
            yield replace(self._committer, keep_open=(lock,))

    async def tip(self, branch: str) -> str | None:
        """The commit of a local branch, or else of the remote's branch of that name."""
        if local := await self.git.resolve(f"refs/heads/{branch}"):
            return local
        remote = await self.remote()
        return await self.git.resolve(f"refs/remotes/{remote}/{branch}") if remote else None

    async def default_branch(self) -> str:
        """`main`, or else the remote's default, a usual name, or the branch that is checked out."""
        if await self.tip(MAIN):
            return MAIN
        remote = f"refs/remotes/{await self.remote()}/"
        remotes_own = (await self.git.run("symbolic-ref", "-q", f"{remote}HEAD", allow=None)).text.removeprefix(remote)
        configured = (await self.git.run("config", "init.defaultBranch", allow=[1])).text
        for name in filter(is_branch, (remotes_own, configured, "master", "trunk")):
            if await self.tip(name):
                return name
        return await self.git("branch", "--show-current") or MAIN

    async def shared_git_folder(self) -> Path:
        """The git folder that all worktrees of the repository have in common."""
        if self._shared_git_folder is None:
            found = await self.git.run("rev-parse", "--git-common-dir")
            self._shared_git_folder = (self.root / os.fsdecode(found.stdout.removesuffix(b"\n"))).resolve()
        return self._shared_git_folder

    async def remote(self) -> str | None:
        remotes = (await self.git("remote")).split()
        return "origin" if "origin" in remotes else next(iter(remotes), None)


@contextmanager
def open_board(root: Path) -> Iterator[Board]:
    data_folder(root)
    for name in ("runners", "agents"):
        (_data(root) / name).mkdir(parents=True, exist_ok=True)
    with open_database(_data(root) / "queue.db") as database:
        yield Board(root, database)


async def find_board() -> Path:
    """The root of the current checkout. A task's worktree belongs to the board that made it."""
    return board_of(await find_root())


def _data(root: Path) -> Path:
    return root / ".scaffold" / "board"
