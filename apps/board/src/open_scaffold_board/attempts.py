"""What the board measures of an attempt, and what it makes of that."""

from __future__ import annotations

from typing import Literal

import msgspec

Verdict = Literal["accepted", "rejected", "escalated", "failed"]


class Start(msgspec.Struct, frozen=True, rename="camel"):
    """A worktree as the agent got it."""

    head: str
    bases: list[str]
    """Commits that are not this task's work: the tip of BRANCH, and of blockers that still await review."""
    conflicts: list[str]
    """Files of a merge that the agent has to finish."""
    has_submodules: bool = False


class Run(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """How the agent's program ended."""

    agent: str
    exit_code: int
    seconds: float
    turns: int | None = None
    out_of_turns: bool = False
    timed_out: bool = False
    reply: str = ""


class Changes(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What git shows. `commits` counts the task's whole branch, and `new_commits` this attempt."""

    head: str = ""
    commits: int = 0
    new_commits: int = 0
    diff: str = ""
    uncommitted: list[str] = []
    unresolved: list[str] = []
    embedded: list[str] = []
    """Repositories that were committed with no entry in .gitmodules."""
    on_branch: bool = True


class Check(msgspec.Struct, frozen=True, rename="camel"):
    command: str
    exit_code: int
    timed_out: bool
    output: str

    @property
    def failed(self) -> bool:
        return self.exit_code != 0 or self.timed_out

    def describe(self, kind: str = "check") -> str:
        """A failure, as a reason for people and agents."""
        ending = "ran out of time" if self.timed_out else f"failed with exit code {self.exit_code}"
        return f"The {kind} `{self.command}` {ending}.\n{self.output}".strip()


class Metrics(msgspec.Struct, frozen=True, rename="camel"):
    """`changes` is None for a lightweight agent, which has no worktree."""

    run: Run
    changes: Changes | None
    checks: list[Check]
    failed_setup: Check | None = None
    merge_checks: list[Check] = []
    """The checks of the work merged with BRANCH, if that had moved on."""


class Attempt(msgspec.Struct, frozen=True, rename="camel"):
    number: int
    metrics: Metrics
    verdict: Verdict
    reasons: list[str]
