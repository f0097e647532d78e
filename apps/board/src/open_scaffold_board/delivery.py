"""Where accepted work goes. Each way can be taken twice with the effect of once, since a crash may repeat it."""

from __future__ import annotations

import hashlib
import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from open_scaffold import ScaffoldError
from open_scaffold_board.attempts import Check, Metrics, Start
from open_scaffold_board.locks import locked
from open_scaffold_board.prompts import bullets
from open_scaffold_board.tasks import Task, branch_of
from open_scaffold_board.worktrees.keeping import FETCH, name_submodule_commits
from open_scaffold_board.worktrees.preparing import Preparer
from open_scaffold_board.worktrees.repositories import readable
from open_scaffold_workspace import Git, listed, run_command

_NETWORK_SECONDS = 300
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
_MAX_BODY = 50_000
_MAX_MERGES = 5
_MERGE_TREE = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z")


class Delivery(msgspec.Struct, frozen=True):
    """`note` says where the work is now, or why it was refused. `checks` are those that ran on the merge."""

    note: str
    refused: bool = False
    checks: list[Check] = []


async def deliver(preparer: Preparer, task: Task, start: Start, head: str, metrics: Metrics) -> Delivery:
    """`head` is the commit that was measured, whatever has happened to its branch since."""
    worktree, board = preparer.worktree, preparer.worktree.board
    if await worktree.mend(head):
        await worktree.fill(move_all=True)
    await worktree.keep_submodule_commits()
    unpushed = ""
    if submodules := await name_submodule_commits(worktree.top, start.bases[0], task.id):
        unpushed = (
            f"\nThe work needs commits that are only on the local branch {branch_of(task.id)} of these submodules: "
            f"{listed(map(readable, submodules))}. Push them from there."
        )
    # Merges into one branch take turns, or each would outdate the checks of the others.
    turn = board.data / f"merge-{hashlib.sha256(task.branch.encode()).hexdigest()[:16]}.lock"
    async with locked(turn) if task.skip_pr else nullcontext():
        checks, refusal, is_merged = await _merge(preparer, task, head)
    if refusal:
        return Delivery(refusal, refused=True, checks=checks)
    if is_merged:
        note = f"Merged into {task.branch}."
        unpushed += unpushed and " Run `git submodule update` to see them in your checkout."
    elif (remote := await board.remote()) is None:
        note = f"Kept on the branch {branch_of(task.id)}, as the repository has no remote."
    else:
        await _call(board.root, "git", "push", "-q", "--", remote, f"{head}:refs/heads/{branch_of(task.id)}")
        note = f"Pull request: {await _pull_request(board.root, task, head, metrics, unpushed)}"
    return Delivery(note + unpushed, checks=checks)


class _Merge(NamedTuple):
    checks: list[Check]
    refusal: str = ""
    is_merged: bool = False


async def _merge(preparer: Preparer, task: Task, head: str) -> _Merge:
    """Check the work as it would be in BRANCH. With SKIP_PR, move BRANCH to the very commit that was checked."""
    board = preparer.worktree.board
    for _ in range(_MAX_MERGES):
        async with board.changing_repository() as git:
            tip = await board.tip(task.branch)
            if tip is None:
                raise ScaffoldError(f"The branch {task.branch!r} is gone. Create it again.")
            if await _contains(git, tip, head):
                return _Merge([], is_merged=True)
            result = head
            if not await _contains(git, head, tip):
                merged = await git.run(*_MERGE_TREE, tip, head, allow=[1])
                tree, *conflicts = filter(None, merged.text.split("\0"))
                if merged.exit_code:
                    return _Merge([], f"The work has a merge conflict with {task.branch}: {listed(conflicts)}.")
                result = await git("commit-tree", tree, "-p", tip, "-p", head, input=f"Merge {task.id}: {task.title}\n")
        checks = [] if result == head else await preparer.check_merge(head, result)
        if failures := [check.describe() for check in checks if check.failed]:
            reason = f"The work passes on its own, but not merged with what is new on {task.branch}."
            return _Merge(checks, "\n".join([reason, *failures]))
        if not task.skip_pr:
            return _Merge(checks)
        async with board.changing_repository() as git:
            if await board.tip(task.branch) == tip:
                await _advance_branch(git, task.branch, result)
                return _Merge(checks, is_merged=True)
    raise ScaffoldError(
        f"{task.branch} moved {_MAX_MERGES} times while the merge was checked. It is tried again later."
    )


async def _contains(git: Git, tip: str, commit: str) -> bool:
    return (await git.run("merge-base", "--is-ancestor", commit, tip, allow=[1])).exit_code == 0


async def _advance_branch(git: Git, branch: str, commit: str) -> None:
    """Only ever a fast-forward, which git refuses rather than overwrite a file or disturb a rebase."""
    ref = f"refs/heads/{branch}"
    if checkout := await git("for-each-ref", "--format=%(worktreepath)", ref):
        carefully = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash")
        done = await replace(git, folder=Path(checkout)).run("merge", "-q", *carefully, commit, allow=None)
    else:
        done = await git.run(*FETCH, ".", f"{commit}:{ref}", allow=None)
    if done.exit_code:
        raise ScaffoldError(
            f"The accepted work waits to be merged into {branch}. Commit, stash or finish your own work there. "
            f"Git said: {done.stderr[:1000]}"
        )


async def _pull_request(root: Path, task: Task, head: str, metrics: Metrics, remark: str) -> str:
    if not shutil.which("gh"):
        raise ScaffoldError(f"{branch_of(task.id)} is pushed, but a pull request needs the program gh. Install it.")
    branches = (f"--head={branch_of(task.id)}", f"--base={task.branch}")
    listed = await _call(root, "gh", "pr", "list", *branches, "--state=all", "--json=url,state,headRefOid")
    for request in json.JSONDecoder().raw_decode(listed[listed.index("[") :])[0]:
        if request["state"] == "OPEN" or request["headRefOid"] == head:
            return str(request["url"])
    passed = bullets([f"`{check.command}`" for check in metrics.checks]) or "None are configured."
    body = f"{task.text[:_MAX_BODY]}\n\n## Checks passed\n\n{passed}\n{remark}"
    said = await _call(root, "gh", "pr", "create", *branches, f"--title={task.title}", "--body-file=-", input=body)
    return next((word for word in reversed(said.split()) if "://" in word), said)


async def _call(root: Path, *arguments: str, input: str = "") -> str:
    result = await run_command(arguments, cwd=root, timeout=_NETWORK_SECONDS, input=input, env=_UNATTENDED)
    if not result.ok:
        said = f"no answer in {_NETWORK_SECONDS} s" if result.timed_out else result.output.strip()[-1000:]
        raise ScaffoldError(f"`{' '.join(arguments[:3]).removesuffix(' -q')}` failed: {said}")
    return result.output.strip()
