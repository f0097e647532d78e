"""The board in a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence

from open_scaffold_board.attempts import Attempt, Metrics
from open_scaffold_board.plans import Plan
from open_scaffold_board.prompts import bullets
from open_scaffold_board.tasks import Entry, Queue, Task
from open_scaffold_cli import kit
from open_scaffold_workspace import listed

_STYLES = {
    **dict.fromkeys(("done", "accepted", "added"), "green"),
    **dict.fromkeys(("claimed", "provisional"), "cyan"),
    **dict.fromkeys(("blocked", "rejected", "escalated", "held", "freed"), "yellow"),
    **dict.fromkeys(("failed", "cancelled", "stopped"), "red"),
}
_NEWS_LINES = 8


def news(id: str, word: str, details: str) -> None:
    if word == "warning":
        warn([details])
        return
    lines = details.splitlines()
    if len(lines) > _NEWS_LINES:
        lines = [*lines[:_NEWS_LINES], f"More: {kit.command_line('board', 'show', id)}"]
    kit.say((id, "bold"), " ", _coloured(word), ": " if details and word != "claimed" else " ", "\n    ".join(lines))


def warn(problems: Sequence[str]) -> None:
    for problem in problems:
        kit.remark(("Warning: ", "yellow"), problem)


def counts(by_queue: Mapping[Queue, int]) -> None:
    shown = [(f"{count} {queue}", _STYLES.get(queue, "")) for queue, count in by_queue.items() if count]
    kit.say(*[part for each in shown for part in (", ", each)][1:] or ["There are no tasks."])


def tasks(entries: Sequence[Entry]) -> None:
    if entries:
        kit.say()
        rows: list[list[str | tuple[str, str]]] = [
            [entry.id, _coloured(entry.queue), entry.priority, entry.role, str(entry.attempts), entry.title]
            for entry in entries
        ]
        kit.print_table(["ID", "QUEUE", "PRIORITY", "ROLE", "ATTEMPTS", "TITLE"], rows)


def task(entry: Entry, asked: Task, facts: Mapping[str, str | None], sessions: Mapping[str, list[Attempt]]) -> None:
    kit.say((entry.id, "bold"), " is ", _coloured(entry.queue), f": {entry.title}")
    way = "a merge" if asked.skip_pr else "a pull request"
    kit.say(f"{entry.priority}, {asked.complexity} complexity, role {entry.role}, into {asked.branch} by {way}")
    for name, value in facts.items():
        if value:
            kit.say((f"{name}: ", "dim"), value)
    for id, attempts in sessions.items():
        for attempt in attempts:
            metrics = attempt.metrics
            kit.say()
            heading = f"Attempt {attempt.number} by {metrics.run.agent}: "
            kit.say((heading, "bold"), _coloured(attempt.verdict), (f"  (session {id})", "dim"))
            reply = metrics.run.reply.strip() if metrics.changes is None else ""
            diff = textwrap.dedent(metrics.changes.diff) if metrics.changes else ""
            for text in filter(None, (_measures(metrics), bullets(attempt.reasons), diff, reply)):
                kit.say(textwrap.indent(text, "  "))


def plan(parsed: Plan) -> None:
    rows = [
        [row.id, ", ".join(row.depends) or "-", listed(row.files, 3) or "-", row.description] for row in parsed.tasks
    ]
    kit.print_table(["ID", "DEPENDS", "FILES", "DESCRIPTION"], rows)


def _measures(metrics: Metrics) -> str:
    run, changes = metrics.run, metrics.changes
    parts = [f"exit code {run.exit_code}", f"{run.seconds:g} s"]
    if run.turns is not None:
        parts.append(f"turns {run.turns}")
    if changes is not None:
        parts += [f"commits {changes.commits} ({changes.new_commits} new)", f"uncommitted {len(changes.uncommitted)}"]
    for name, checks in (("checks passed", metrics.checks), ("on the merge", metrics.merge_checks)):
        if checks:
            parts.append(f"{name} {sum(not check.failed for check in checks)} of {len(checks)}")
    return ", ".join(parts)


def _coloured(word: str) -> tuple[str, str]:
    return word, _STYLES.get(word, "")
