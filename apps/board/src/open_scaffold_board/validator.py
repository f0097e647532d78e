"""Judging an attempt by its metrics alone. What the agent says of its work is never evidence."""

from __future__ import annotations

from collections.abc import Iterator

from open_scaffold import InvalidInput
from open_scaffold_board.attempts import Attempt, Changes, Metrics, Run, Verdict
from open_scaffold_board.plans import parse_plan
from open_scaffold_board.tasks import PLAN, Task, branch_of
from open_scaffold_workspace import listed

MAX_ATTEMPTS = 3
MAX_ATTEMPTS_IF_COMPLEX = 2
_LAST_WORDS = 500


def faults(task: Task, metrics: Metrics, plan: str) -> list[str]:
    """The reasons to reject an attempt."""
    reasons = list(_run_faults(metrics.run))
    if task.role == PLAN:
        try:
            parse_plan(plan)
        except InvalidInput as error:
            reasons.append(error.message)
    elif metrics.changes is not None:
        reasons += _change_faults(task, metrics.changes)
    elif not metrics.run.reply.strip():
        reasons.append("The agent gave no reply.")
    if metrics.failed_setup:
        reasons.append(metrics.failed_setup.describe("setup command"))
    return reasons + [check.describe() for check in metrics.checks if check.failed]


def judge(task: Task, number: int, metrics: Metrics, reasons: list[str]) -> Attempt:
    return Attempt(number, metrics, _after_failure(task, number, metrics) if reasons else "accepted", reasons)


def _after_failure(task: Task, failures: int, metrics: Metrics) -> Verdict:
    if task.kind != "task" or task.role == PLAN:
        return "failed" if failures >= MAX_ATTEMPTS else "rejected"
    limit = MAX_ATTEMPTS_IF_COMPLEX if task.complexity == "high" else MAX_ATTEMPTS
    got_nowhere = metrics.run.out_of_turns and not (metrics.changes and metrics.changes.new_commits)
    return "escalated" if failures >= limit or got_nowhere else "rejected"


def _run_faults(run: Run) -> Iterator[str]:
    if run.timed_out:
        yield f"The agent ran out of time, and was stopped after {run.seconds:.0f} s."
    elif run.out_of_turns:
        yield "The agent ran out of turns."
    elif run.exit_code:
        yield f"The agent ended with exit code {run.exit_code}.\n{run.reply.strip()[-_LAST_WORDS:]}".strip()


def _change_faults(task: Task, changes: Changes) -> Iterator[str]:
    if not changes.on_branch:
        yield f"The worktree left the branch {branch_of(task.id)}. Switch back, and bring the work along."
    if not changes.commits:
        yield "No commit was made."
    elif not changes.diff:
        yield "The commits change no file."
    if changes.uncommitted:
        yield f"Changes were left uncommitted: {listed(changes.uncommitted)}."
    if changes.embedded:
        yield (
            f"A repository was committed without its files: {listed(changes.embedded)}. "
            "Commit the files themselves, or use `git submodule add`."
        )
    if changes.unresolved:
        yield f"Conflict markers were committed in: {listed(changes.unresolved)}."
