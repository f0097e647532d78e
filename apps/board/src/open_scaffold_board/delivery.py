"""Where accepted work goes. Each way can be taken twice with the effect of once, since a crash may repeat it."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec

from open_scaffold import ScaffoldError
from open_scaffold_board.attempts import Metrics
from open_scaffold_board.board import Board
from open_scaffold_board.prompts import bullets
from open_scaffold_board.tasks import Task, branch_of
from open_scaffold_workspace import Git, listed, run_command

_NETWORK_SECONDS = 300
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
_MAX_BODY = 50_000


class Delivery(msgspec.Struct, frozen=True):
    """`note` says where the work is now, or why it was refused."""

    note: str
    refused: bool = False


async def deliver(board: Board, task: Task, head: str, metrics: Metrics) -> Delivery:
    """`head` is the commit that was measured, whatever has happened to its branch since."""
    async with board.changing_repository() as git:
        tip = await board.tip(task.branch)
        if tip is None:
            raise ScaffoldError(f"The branch {task.branch!r} is gone. Create it again.")
        if await _contains(git, tip, head):
            return Delivery(f"Merged into {task.branch}.")
        merged = await git.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", tip, head, allow=[1])
        tree, *conflicts = filter(None, merged.text.split("\0"))
        if merged.exit_code:
            return Delivery(f"The work has a merge conflict with {task.branch}: {listed(conflicts)}.", refused=True)
        if task.skip_pr:
            if not await _contains(git, head, tip):
                head = await git("commit-tree", tree, "-p", tip, "-p", head, input=f"Merge {task.id}: {task.title}\n")
            await _advance_branch(git, task.branch, head)
            return Delivery(f"Merged into {task.branch}.")
    if (remote := await board.remote()) is None:
        return Delivery(f"Kept on the branch {branch_of(task.id)}, as the repository has no remote.")
    await _call(board.root, "git", "push", "-q", "--", remote, f"{head}:refs/heads/{branch_of(task.id)}")
    return Delivery(f"Pull request: {await _pull_request(board.root, task, head, metrics)}")


async def _contains(git: Git, tip: str, commit: str) -> bool:
    return (await git.run("merge-base", "--is-ancestor", commit, tip, allow=[1])).exit_code == 0


async def _advance_branch(git: Git, branch: str, commit: str) -> None:
    """Only ever a fast-forward, which git refuses rather than overwrite a file or disturb a rebase."""
    ref = f"refs/heads/{branch}"
    if checkout := await git("for-each-ref", "--format=%(worktreepath)", ref):
        carefully = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash")
        done = await replace(git, folder=Path(checkout)).run("merge", "-q", *carefully, commit, allow=None)
    else:
        done = await git.run("fetch", "--no-write-fetch-head", "--no-tags", ".", f"{commit}:{ref}", allow=None)
    if done.exit_code:
        raise ScaffoldError(
            f"The accepted work waits to be merged into {branch}. Commit, stash or finish your own work there. "
            f"Git said: {done.stderr[:1000]}"
        )


async def _pull_request(root: Path, task: Task, head: str, metrics: Metrics) -> str:
    if not shutil.which("gh"):
        raise ScaffoldError(f"{branch_of(task.id)} is pushed, but a pull request needs the program gh. Install it.")
    branches = (f"--head={branch_of(task.id)}", f"--base={task.branch}")
    listed = await _call(root, "gh", "pr", "list", *branches, "--state=all", "--json=url,state,headRefOid")
    for request in json.JSONDecoder().raw_decode(listed[listed.index("[") :])[0]:
        if request["state"] == "OPEN" or request["headRefOid"] == head:
            return str(request["url"])
    passed = bullets([f"`{check.command}`" for check in metrics.checks]) or "None are configured."
    body = f"{task.text[:_MAX_BODY]}\n\n## Checks passed\n\n{passed}\n"
    said = await _call(root, "gh", "pr", "create", *branches, f"--title={task.title}", "--body-file=-", input=body)
    return next((word for word in reversed(said.split()) if "://" in word), said)


async def _call(root: Path, *arguments: str, input: str = "") -> str:
    result = await run_command(arguments, cwd=root, timeout=_NETWORK_SECONDS, input=input, env=_UNATTENDED)
    if not result.ok:
        said = f"no answer in {_NETWORK_SECONDS} s" if result.timed_out else result.output.strip()[-1000:]
        raise ScaffoldError(f"`{' '.join(arguments[:3]).removesuffix(' -q')}` failed: {said}")
    return result.output.strip()
