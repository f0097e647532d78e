"""Making a worktree ready for an agent, for the checks, and for the checks of a merge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from open_scaffold import ScaffoldError
from open_scaffold_board.attempts import Check, Start
from open_scaffold_board.problems import no_branch
from open_scaffold_board.settings import Settings
from open_scaffold_board.tasks import Task, branch_of
from open_scaffold_board.worktrees.measuring import names
from open_scaffold_board.worktrees.setup import set_up, shared_install_warnings
from open_scaffold_board.worktrees.worktree import Worktree


@dataclass(frozen=True)
class Preparer:
    worktree: Worktree
    settings: Settings
    timeout: float
    warn: Callable[[str], None]

    async def prepare(self, task: Task) -> Start:
        """Bring the branch up to date. What earlier attempts left stays, and a conflict is the agent's to resolve."""
        worktree, board = self.worktree, self.worktree.board
        base = await board.tip(task.branch)
        if base is None:
            raise ScaffoldError(no_branch(task.branch))
        bases = [base, *await self._unmerged_blockers(task)]
        await worktree.mend(base)
        await self._fill(move_all=False)
        for commit in bases:
            await self._merge(commit)
        git = worktree.top.git
        head = await git("rev-parse", worktree.ref)
        if failure := await self.set_up():
            # If an earlier attempt's work may have broken the setup, only an agent can mend that.
            has_work = await git("rev-list", "-1", "--no-merges", head, "--not", *bases)
            if not has_work and not await worktree.top.uncommitted():
                raise ScaffoldError(f"Correct `setup` in agents.yaml. {failure.describe('setup command')}")
        conflicts = await names(git, "diff", "--name-only", "--diff-filter=U")
        return Start(head, bases, conflicts, has_submodules=(worktree.path / ".gitmodules").exists())

    async def set_up(self) -> Check | None:
        """Gives the setup command that failed."""
        failure = await set_up(self.worktree, self.settings.setup_commands, self.timeout)
        for warning in shared_install_warnings(self.worktree) if self.settings.setup_commands else []:
            self.warn(warning)
        return failure

    async def check_merge(self, head: str, merge: str) -> list[Check]:
        """Run the checks on the commit `merge`, in the worktree of `head`, where the setup has little left to do."""
        if not self.settings.check_commands:
            return []
        await self.worktree.mend(head)
        async with self.worktree.visiting(merge):
            await self._fill(move_all=True)
            await self.worktree.undo([])
            if failure := await self.set_up():
                return [failure]
            return [await self.worktree.check(command, self.timeout) for command in self.settings.check_commands]

    async def _merge(self, commit: str) -> None:
        worktree = self.worktree
        if not await worktree.top.git("rev-list", "-1", commit, "--not", worktree.ref):
            return
        if await worktree.is_on_branch() and not await worktree.top.uncommitted():
            async with worktree.board.changing_repository() as git:
                merge = ("merge", "-q", "--ff", "--no-verify", "-m", f"Bring {worktree.branch} up to date", commit)
                merged = await worktree.using(git).git.run(*merge, allow=None)
            await self._fill(move_all=True)
            if merged.exit_code == 0:
                # Git leaves behind the files of a submodule that the merge removed.
                await worktree.undo([])

    async def _fill(self, *, move_all: bool) -> None:
        for warning in await self.worktree.fill(move_all=move_all):
            self.warn(warning)

    async def _unmerged_blockers(self, task: Task) -> list[str]:
        """A task builds on its blockers' pull requests, unless that would merge them without their review."""
        queues = self.worktree.board.queues
        tips = []
        for blocker in () if task.skip_pr else task.blocked_by:
            for entry in queues.entries("parent = ?", blocker) or queues.entries("id = ?", blocker):
                done = queues.task(entry.id)
                if done.branch == task.branch and done.kind != "planning":
                    tips.append(await self.worktree.board.git.resolve(f"refs/heads/{branch_of(done.id)}"))
        return list(filter(None, tips))
