"""Reading from git what an agent did in its worktree."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from open_scaffold import InvalidInput
from open_scaffold_board.attempts import Changes, Start
from open_scaffold_board.plans import has_table
from open_scaffold_board.tasks import Task
from open_scaffold_board.worktrees.repositories import readable
from open_scaffold_board.worktrees.worktree import Worktree
from open_scaffold_workspace import Git, read_text

_DIFF = ("diff", "--no-color", "--ignore-submodules=none")
_OUR_MARKER = "^>>>>>>> [0-9a-f]{40}"
"""The end of a conflict in a merge that `prepare` began. Other markers may be a project's test data."""


async def measure(worktree: Worktree, task: Task, start: Start) -> Changes:
    if await worktree.mend(start.head):
        await worktree.fill(move_all=True)
    await worktree.keep_submodule_commits()
    top = worktree.top
    git = top.git
    head = await git("rev-parse", worktree.ref)
    # The agent may have merged a newer BRANCH itself, and those commits are not its own.
    bases = [await worktree.board.tip(task.branch) or start.bases[0], *start.bases]
    own = ("rev-list", "--count", "--no-merges", head, "--not", *bases)
    fork = (await git.run("merge-base", head, *bases, allow=[1])).text or start.head
    marked = await names(git, "diff", "--name-only", f"-G{_OUR_MARKER}", fork, head, "--")
    unlisted = [readable(submodule.path) for submodule in await top.submodules() if submodule.name is None]
    return Changes(
        head=head,
        commits=int(await git(*own)),
        new_commits=int(await git(*own, start.head)),
        diff=await git("-c", "core.quotePath=false", *_DIFF, "--stat=100,70,30", fork, head, "--"),
        uncommitted=await top.uncommitted(),
        unresolved=marked and await names(git, "grep", "-lE", _OUR_MARKER, "--", *marked),
        embedded=unlisted and await names(git, *_DIFF, "--name-only", fork, head, "--", *unlisted),
        on_branch=await worktree.is_on_branch(),
    )


async def written_plan(worktree: Worktree, start: Start | None, reply: str) -> str:
    """The agent's reply if that holds a table, or else the newest Markdown file of its own that does."""
    written = ["PLAN.md"]
    if start is not None:
        written = await names(worktree.top.git, "diff", "--name-only", start.bases[0])
        written += await names(worktree.top.git, "ls-files", "--others", "--exclude-standard")
    files = [worktree.path / name for name in written if name.lower().endswith(".md") and not has_table(reply)]
    for path in sorted(filter(Path.is_file, files), key=os.path.getmtime, reverse=True):
        with suppress(InvalidInput):
            if has_table(text := read_text(path)):
                return text
    return reply


async def names(git: Git, command: str, *arguments: str) -> list[str]:
    return list(filter(None, (await git.run(command, "-z", *arguments, allow=[1])).text.split("\0")))
