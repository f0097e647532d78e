"""A task's own worktree: making it, mending it after a crash, and measuring it."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from open_scaffold import InvalidInput, ScaffoldError
from open_scaffold_board.attempts import Changes, Start
from open_scaffold_board.board import Board
from open_scaffold_board.locks import locked
from open_scaffold_board.plans import has_table
from open_scaffold_board.problems import no_branch
from open_scaffold_board.tasks import Task, branch_of
from open_scaffold_workspace import Git, read_text

_DIFF_STAT = "--stat=100,70,30"
_OUR_MARKER = "^>>>>>>> [0-9a-f]{40}"
"""The end of a conflict in a merge that `prepare` began. Other markers may be a project's test data."""


class Worktree:
    def __init__(self, board: Board, task_id: str) -> None:
        self._board = board
        self._branch = branch_of(task_id)
        self._ref = f"refs/heads/{self._branch}"
        self.path = board.worktrees / task_id
        self.lock = board.data / "agents" / f"{task_id}.lock"
        """Held for as long as any process of an agent or a check lives here."""
        self.env = {"GIT_CEILING_DIRECTORIES": str(board.worktrees)}
        """Without it, git in a damaged worktree would find the user's checkout, which lies above it."""
        self._git = Git(self.path, self.env | {"GIT_LITERAL_PATHSPECS": "1"})

    async def prepare(self, task: Task) -> Start:
        """Bring the branch up to date. What earlier attempts left stays, and a conflict is the agent's to resolve."""
        base = await self._board.tip(task.branch)
        if base is None:
            raise ScaffoldError(no_branch(task.branch))
        bases = [base, *await self._unmerged_blockers(task)]
        await self.mend(base)
        async with self._board.changing_repository() as outer:
            git = replace(outer, folder=self.path).with_env(**self.env)
            for commit in bases:
                if await self._on_branch() and not await self._status():
                    message = f"Bring {self._branch} up to date"
                    await git.run("merge", "-q", "--ff", "--no-verify", "-m", message, commit, allow=None)
        conflicts = await self._names("diff", "--name-only", "--diff-filter=U")
        return Start(await self._git("rev-parse", self._ref), bases, conflicts)

    async def mend(self, base: str) -> None:
        """Wait until no earlier agent is left here, and undo what its sudden end did to git."""
        async with locked(self.lock), self._board.changing_repository() as git:
            if own := await self._git_folder():
                for stale in [*own.glob("*.lock"), own.parents[1] / f"{self._ref}.lock"]:
                    stale.unlink(missing_ok=True)
                return
            if self.path.is_dir() and any(self.path.iterdir()):
                self.path.rename(self.path.with_name(f"{self.path.name}~damaged-{secrets.token_hex(3)}"))
            await git.run("worktree", "remove", "--force", "--force", self.path, allow=None)
            if not await git.resolve(self._ref):
                await git("branch", "--no-track", self._branch, base)
            await git("worktree", "add", "-q", self.path, self._branch)

    async def measure(self, task: Task, start: Start) -> Changes:
        await self.mend(start.head)
        git = self._git
        head = await git("rev-parse", self._ref)
        # The agent may have merged a newer BRANCH itself, and those commits are not its own.
        bases = [await self._board.tip(task.branch) or start.bases[0], *start.bases]
        own = ("rev-list", "--count", "--no-merges", head, "--not", *bases)
        fork = (await git.run("merge-base", head, *bases, allow=[1])).text or start.head
        marked = await self._names("diff", "--name-only", f"-G{_OUR_MARKER}", fork, head, "--")
        return Changes(
            head=head,
            commits=int(await git(*own)),
            new_commits=int(await git(*own, start.head)),
            diff=await git("-c", "core.quotePath=false", "diff", "--no-color", _DIFF_STAT, fork, head, "--"),
            uncommitted=[_readable(path) for _, path in await self._status()],
            unresolved=marked and await self._names("grep", "-lE", _OUR_MARKER, "--", *marked),
            on_branch=await self._on_branch(),
        )

    async def written_plan(self, start: Start | None, reply: str) -> str:
        """The agent's reply if that holds a table, or else the newest Markdown file of its own that does."""
        names = ["PLAN.md"]
        if start is not None:
            names = await self._names("diff", "--name-only", start.bases[0])
            names += await self._names("ls-files", "--others", "--exclude-standard")
        files = [self.path / name for name in names if name.lower().endswith(".md") and not has_table(reply)]
        for path in sorted(filter(Path.is_file, files), key=os.path.getmtime, reverse=True):
            with suppress(InvalidInput):
                if has_table(text := read_text(path)):
                    return text
        return reply

    async def undo_checks(self, uncommitted: Sequence[str]) -> None:
        """Remove what the checks wrote, which the next attempt would be blamed for."""
        async with locked(self.lock):
            files, folders = set(uncommitted), tuple(path for path in uncommitted if path.endswith("/"))
            written = [
                (state, path)
                for state, path in await self._status()
                if _readable(path) not in files and not _readable(path).startswith(folders)
            ]
            if untracked := [os.fsdecode(path) for state, path in written if state == b"??"]:
                await self._git("clean", "-qffd", "--", *untracked)
            if tracked := b"\0".join(path for state, path in written if state != b"??"):
                from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
                await self._git("restore", "--source=HEAD", "--staged", "--worktree", *from_input, input=tracked)

    async def remove(self, task: Task) -> None:
        """The branch goes too, but only if BRANCH has every commit of it."""
        async with locked(self.lock), self._board.changing_repository() as git:
            await git.run("worktree", "remove", "--force", "--force", self.path, allow=None)
            shutil.rmtree(self.path, ignore_errors=True)
            target = f"refs/heads/{task.branch}"
            if (await git.run("merge-base", "--is-ancestor", self._ref, target, allow=None)).exit_code == 0:
                await git.run("branch", "-q", "-D", self._branch, allow=None)

    async def _unmerged_blockers(self, task: Task) -> list[str]:
        """A task builds on its blockers' pull requests, unless that would merge them without their review."""
        queues = self._board.queues
        tips = []
        for blocker in () if task.skip_pr else task.blocked_by:
            for entry in queues.entries("parent = ?", blocker) or queues.entries("id = ?", blocker):
                done = queues.task(entry.id)
                if done.branch == task.branch and done.kind != "planning":
                    tips.append(await self._board.git.resolve(f"refs/heads/{branch_of(done.id)}"))
        return list(filter(None, tips))

    async def _git_folder(self) -> Path | None:
        """Git's own folder for this worktree, if the worktree is whole."""
        if not (self.path / ".git").is_file():
            return None
        found = await self._git.run("rev-parse", "--absolute-git-dir", allow=None)
        folder = Path(found.text)
        return folder if found.exit_code == 0 and (folder / "index").exists() else None

    async def _on_branch(self) -> bool:
        return (await self._git.run("symbolic-ref", "-q", "HEAD", allow=[1])).text == self._ref

    async def _status(self) -> list[tuple[bytes, bytes]]:
        listing = await self._git.run("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal")
        return [(line[:2], line[3:]) for line in listing.stdout.split(b"\0") if line]

    async def _names(self, command: str, *arguments: str) -> list[str]:
        return list(filter(None, (await self._git.run(command, "-z", *arguments, allow=[1])).text.split("\0")))


def _readable(path: bytes) -> str:
    return path.decode(errors="replace")
