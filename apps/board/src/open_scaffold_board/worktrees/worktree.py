"""A task's own worktree: making it, mending it after a crash, running commands in it, and removing it."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from open_scaffold import ScaffoldError
from open_scaffold_board.attempts import Check
from open_scaffold_board.board import Board
from open_scaffold_board.locks import locked
from open_scaffold_board.tasks import Task, branch_of
from open_scaffold_board.worktrees import keeping
from open_scaffold_board.worktrees.git_settings import bring_hooks, settings_env
from open_scaffold_board.worktrees.repositories import QUIET_CHECKOUT, Repository, git_folder
from open_scaffold_board.worktrees.submodules import fill_submodules
from open_scaffold_workspace import Git, listed, run_command

_CHECK_OUTPUT = 4000
_PYTHON_STARTUP = Path(__file__).with_name("python_startup")
_VISITING = "board-visiting"
"""This file marks a worktree that the board, and not an agent, took off its branch."""


class Worktree:
    def __init__(self, board: Board, task_id: str) -> None:
        self.board = board
        self.task_id = task_id
        self.branch = branch_of(task_id)
        self.ref = f"refs/heads/{self.branch}"
        self.lock = board.data / "agents" / f"{task_id}.lock"
        """Held for as long as any process of an agent or a check lives here."""

    @property
    def path(self) -> Path:
        return self.board.worktrees.path(self.task_id)

    @property
    def env(self) -> dict[str, str]:
        """For each agent, check and setup command."""
        return self._git_env | {
            "SCAFFOLD_TASK_ID": self.task_id,
            "SCAFFOLD_CHECKOUT": str(self.board.root),
            "SCAFFOLD_WORKTREE": str(self.path),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_PYTHON_STARTUP), os.environ.get("PYTHONPATH")])),
        }

    @property
    def top(self) -> Repository:
        return self.using(self.board.git)

    def using(self, git: Git) -> Repository:
        """The worktree's top repository, with the identity and the lock that `git` has."""
        git = replace(git, folder=self.path).with_env(**self._git_env, GIT_LITERAL_PATHSPECS="1")
        return Repository(git, "", self.board.root, git_folder(self.board.root) or self.board.root / ".git")

    def own_file(self, name: str) -> Path:
        """A file in git's folder for this worktree, which goes when the worktree does."""
        if (folder := git_folder(self.path)) is None:
            raise ScaffoldError(f"The worktree {self.path} is gone or damaged.")
        return folder / name

    async def is_on_branch(self) -> bool:
        return (await self.top.git.run("symbolic-ref", "-q", "HEAD", allow=[1])).text == self.ref

    async def make_empty(self) -> None:
        """A plain folder, for a lightweight agent."""
        async with self.board.changing_repository():
            self.board.worktrees.make_folder()
            self.path.mkdir(exist_ok=True)

    async def mend(self, base: str) -> bool:
        """Wait until no earlier agent is left here, and undo what a sudden end did. True if it had to be made anew."""
        async with locked(self.lock), self.board.changing_repository() as git:
            if (self.path / ".git").is_file() and not git_folder(self.path):
                # The checkout may have been moved.
                await git.run("worktree", "repair", self.path, allow=None)
            if own := await self._own_folder():
                stale = [*own.glob("*.lock"), *own.glob("modules/**/index.lock"), own.parents[1] / f"{self.ref}.lock"]
                for file in stale:
                    file.unlink(missing_ok=True)
                if (own / _VISITING).exists():
                    await self.using(git).git(*QUIET_CHECKOUT, "--force", self.branch, "--")
                    await self.using(git).undo([])
                    (own / _VISITING).unlink()
                return False
            await self._unregister(git)
            self.board.worktrees.make_folder()
            if not await git.resolve(self.ref):
                await git("branch", "--no-track", self.branch, base)
            await git("worktree", "add", "-q", self.path, self.branch)
            return True

    async def fill(self, *, move_all: bool) -> list[str]:
        """Add what git leaves out of a worktree: submodules and hooks. Gives warnings."""
        # A clone may take minutes, so it holds this worktree's lock and not the repository's.
        async with locked(self.lock) as lock:
            top = self.using(replace(self.board.git, keep_open=(lock,)))
            warnings = await fill_submodules(top, move_all=move_all)
            await bring_hooks(top)
        return warnings

    @asynccontextmanager
    async def visiting(self, commit: str) -> AsyncIterator[None]:
        """Have another commit's files for a while. After an error or a crash, the next `mend` goes back."""
        if uncommitted := await self.top.uncommitted():
            raise ScaffoldError(f"{self.path} was changed after it was checked. Undo that: {listed(uncommitted)}.")
        async with self.board.changing_repository() as git:
            self.own_file(_VISITING).touch()
            await self.using(git.with_env(GIT_REFLOG_ACTION=keeping.VISIT)).git(*QUIET_CHECKOUT, "--detach", commit)
        yield
        await self.mend(commit)

    async def check(self, command: str, timeout: float) -> Check:
        result = await run_command(
            command, cwd=self.path, timeout=timeout, env=self.env, max_output=_CHECK_OUTPUT, lock=self.lock
        )
        return Check(command, result.exit_code, result.timed_out, result.output.strip())

    async def undo(self, uncommitted: Sequence[str]) -> None:
        """Remove what the board's own commands wrote, which an agent would be blamed for."""
        async with locked(self.lock):
            await self.top.undo(uncommitted)

    async def keep_submodule_commits(self) -> None:
        async with self.board.changing_repository() as git:
            for folder in await self._registered_folders():
                await keeping.keep_submodule_commits(self.using(git), folder, self.task_id)

    async def remove(self, task: Task) -> None:
        """The branch goes too, but only if BRANCH has every commit of it."""
        async with locked(self.lock), self.board.changing_repository() as git:
            await self.discard(git)
            target = f"refs/heads/{task.branch}"
            if (await git.run("merge-base", "--is-ancestor", self.ref, target, allow=None)).exit_code == 0:
                await git.run("branch", "-q", "-D", self.branch, allow=None)

    async def discard(self, git: Git) -> str | None:
        """Remove the files once all work is kept. The caller has both locks. Gives the commit of uncommitted files."""
        leftovers = None
        if await self._own_folder():
            leftovers = await keeping.commit_leftovers(self.using(git), self.task_id)
        elif not await git.resolve(self.ref):
            shutil.rmtree(self.path, ignore_errors=True)  # a lightweight agent's folder
        await self._unregister(git)
        self.board.worktrees.remove_empty_folders()
        return leftovers

    async def _unregister(self, git: Git) -> None:
        """This is the one place where git is told to remove a worktree, and every commit is kept first."""
        path, is_whole = self.path, await self._own_folder()
        for folder in await self._registered_folders():
            await keeping.keep_submodule_commits(self.using(git), folder, self.task_id)
            await keeping.keep_stray_commits(git, folder, self.task_id)
        if not is_whole and path.is_dir() and any(path.iterdir()):
            # Git cannot say what in it is unsaved work.
            self.board.worktrees.make_folder()
            outside = self.board.worktrees.candidates(self.task_id)[1]
            shutil.move(path, f"{outside}~damaged-{secrets.token_hex(3)}")
        for place in self.board.worktrees.candidates(self.task_id):
            await git.run("worktree", "remove", "--force", "--force", place, allow=None)
        shutil.rmtree(path, ignore_errors=True)

    @property
    def _git_env(self) -> dict[str, str]:
        # Without the ceiling, git in a damaged worktree would work on any repository that lies above it.
        return {"GIT_CEILING_DIRECTORIES": str(self.path.parent), **settings_env(self.path)}

    async def _own_folder(self) -> Path | None:
        """Git's own folder for this worktree, if the worktree is whole."""
        folder = git_folder(self.path)
        return folder if folder and self.top.is_filled and folder in await self._registered_folders() else None

    async def _registered_folders(self) -> list[Path]:
        """Git's folders for this task's worktree, which remain when the worktree is damaged or deleted."""
        places = {(place / ".git").resolve() for place in self.board.worktrees.candidates(self.task_id)}
        found = []
        for pointer in (await self.board.shared_git_folder()).glob("worktrees/*/gitdir"):
            with suppress(FileNotFoundError):
                if (pointer.parent / os.fsdecode(pointer.read_bytes()).rstrip("\n")).resolve() in places:
                    found.append(pointer.parent)
        return found
