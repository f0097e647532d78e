"""A blink: what one round did to the world."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from open_scaffold_pilot.overlays import Contents
from open_scaffold_pilot.words import clipped, share_text
from open_scaffold_workspace import listed

_MAX_DIFF = 50_000


class TaskReport(Struct, frozen=True):
    """`note` is the agent's summary, or why the task did not land. `refusals` are what the guards told it."""

    id: str
    prompt: str
    status: Literal["done", "failed", "skipped"]
    note: str
    files: list[str] = []
    refusals: list[str] = []
    redone: bool = False
    warnings: list[str] = []
    """What verification doubted, but let pass."""


class Blink(Struct, frozen=True, kw_only=True, rename="camel"):
    """`before` and `after` are snapshots. A round that was rolled back keeps the distance and diffs that it had."""

    round: int
    outcome: Literal["kept", "rolled back", "no change"]
    distance_before: float
    distance_after: float
    closer: bool = False
    reason: str = ""
    seconds: float = 0.0
    added: list[str] = []
    modified: list[str] = []
    deleted: list[str] = []
    diffs: dict[str, str] = {}
    tasks: list[TaskReport] = []
    before: str = ""
    after: str = ""

    @property
    def paths(self) -> list[str]:
        """The files that the round added, modified or deleted."""
        return [*self.added, *self.modified, *self.deleted]

    def summary(self) -> str:
        """Describe the round's outcome, its distances and the files that it changed, in one line."""
        changed = f" It changed {listed(self.paths)}." if self.paths else ""
        distances = f"distance {share_text(self.distance_before)} -> {share_text(self.distance_after)}"
        return f"Round {self.round}: {self.outcome}, {distances}.{changed} {self.reason}".rstrip()

    def account(self, *, with_diffs: bool) -> str:
        """The round, as a later plan hears of it."""
        lines = [clipped(self.summary(), 3000)]
        for task in self.tasks[:20]:
            lines.append(f"  Task {task.id} ({clipped(task.prompt, 200)}): {task.status}. {clipped(task.note, 300)}")
            lines += [f"    Refused: {clipped(refusal, 300)}" for refusal in task.refusals[-3:]]
            lines += [f"    Warning: {clipped(warning, 300)}" for warning in task.warnings[:3]]
        if with_diffs and self.outcome == "rolled back":
            lines.append(clipped("".join(self.diffs.values()), 2000))
        return "\n".join(lines)


def history(blinks: list[Blink]) -> list[str]:
    """The last three rounds in full, and a line for each before them."""
    brief = [clipped(blink.summary(), 300) for blink in blinks[:-3]]
    return brief + [blink.account(with_diffs=blink is blinks[-1]) for blink in blinks[-3:]]


def diffs(before: Mapping[str, bytes], after: Contents) -> dict[str, str]:
    return {path: clipped(_diff(path, before.get(path), data), _MAX_DIFF) for path, data in after.items()}


def _diff(path: str, old: bytes | None, new: bytes | None) -> str:
    if b"\0" in (old or b"") + (new or b""):
        return f"Binary file {path} differs\n"
    was, now = ([line.decode(errors="replace") for line in (data or b"").splitlines(True)] for data in (old, new))
    names = "/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"
    lines = difflib.unified_diff(was, now, *names)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
