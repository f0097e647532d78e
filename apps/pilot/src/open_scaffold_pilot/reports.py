"""A mission, as data and in the terminal."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from open_scaffold_cli import kit
from open_scaffold_pilot.blinks import Blink
from open_scaffold_pilot.guards.impact import impact_lines
from open_scaffold_pilot.guards.rollback import Rollback
from open_scaffold_pilot.guards.snapshots import REFS
from open_scaffold_pilot.missions import Stored
from open_scaffold_pilot.project import Project
from open_scaffold_pilot.stages.intent import QUESTIONS
from open_scaffold_pilot.stages.mission import Mission
from open_scaffold_pilot.words import share_text
from open_scaffold_workspace import listed

_PLOT_WIDTH = 40
_OUTCOME_STYLES = {"kept": "green", "rolled back": "red", "no change": "yellow"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def distance_text(distance: float | None) -> str:
    return "-" if distance is None else share_text(distance)


def joined(project: Project, stored: Stored) -> dict[str, Any]:
    """A mission's session, with what both stores hold about it."""
    info, state = stored

    def rows(query: str) -> list[dict[str, Any]]:
        return [dict(row) for row in db.execute(f"{query} WHERE mission = ? ORDER BY round, rowid", [info.id])]

    with project.stores.reading() as db:
        db.row_factory = sqlite3.Row
        snapshots = rows("SELECT round, before, after FROM rounds")
        checklists = [row | {"ok": bool(row["ok"])} for row in rows("SELECT round, item, ok, detail FROM checklists")]
        refusals = rows("SELECT round, task, guard, reason FROM violations")
    intent = {name: getattr(state, name) for name in ("request", "readings", "reflections", "answers")}
    return stored.outline() | {
        "intent": intent,
        "goal": state.goal,
        "measurement": state.measurement,
        "plans": state.plans,
        "blinks": state.blinks,
        "snapshots": snapshots,
        "checklists": checklists,
        "refusals": refusals,
        "errors": [each for each in project.errors() if info.id in each.missions],
        "usage": info.usage,
        "pending": info.pending,
        "error": info.error,
    }


def print_mission(stored: Stored, data: dict[str, Any]) -> None:
    info, state = stored
    facts = f"  distance {distance_text(state.distance)}, rounds {state.round}  {kit.usage_text(info.usage)}".rstrip()
    kit.say((f"Mission {info.id}  ", "bold"), (info.status, kit.STATUS_STYLES[info.status]), facts)
    _part("Intent", _intent_lines(state))
    _part("Goal", state.goal.describe().splitlines() if state.goal.criteria else ())
    _part("Last measured", (f"{'✓' if score.holds else '✗'} {score}" for score in state.measurement.scores))
    for round in range(1, state.round + 1):
        _part(f"Round {round}", _round_lines(state, round))
    _part("Errors", map(str, data["errors"]))
    _part("Waiting for an answer", (line for request in info.pending for line in request.prompt.splitlines()))
    _part("Why it stopped", info.error["message"].splitlines() if info.error else ())


def print_plot(blinks: Sequence[Blink]) -> None:
    """Distance by round. A round that was rolled back shows the distance that it would have left."""

    def bar(distance: float) -> str:
        filled = max(round(distance * _PLOT_WIDTH), distance > 0)
        return "█" * filled + "·" * (_PLOT_WIDTH - filled)

    start = blinks[0].distance_before
    rows: list[list[str | tuple[str, str]]] = [["start", distance_text(start), (bar(start), "dim"), "", ""]]
    for blink in blinks:
        style, distance = _OUTCOME_STYLES[blink.outcome], blink.distance_after
        cells = str(blink.round), distance_text(distance), (bar(distance), style), (blink.outcome, style)
        rows.append([*cells, f"{blink.seconds:.1f} s" if blink.seconds else ""])
    kit.print_table(["ROUND", "DISTANCE", "", "OUTCOME", "TIME"], rows)


def print_blink(blink: Blink, *, with_diffs: bool) -> None:
    kinds = {"added": blink.added, "modified": blink.modified, "deleted": blink.deleted}
    files = [f"{kind} {path}" for kind, paths in kinds.items() for path in paths]
    _part(f"Round {blink.round}: {blink.outcome}", [*blink.reason.splitlines()[:1], *files])
    for line in "".join(blink.diffs.values()).splitlines() if with_diffs else ():
        kit.say("  ", (line, _DIFF_STYLES.get(line[:1], "")))


def print_rollback(done: Rollback | None) -> None:
    if done and done.restored:
        kit.say(f"Rolled back {listed(done.restored)}.")
        kit.say((f"What that overwrote is kept: git show {REFS}/{done.saved}:files/PATH", "dim"))
    if done and done.left:
        kit.say(f"Left as they are, since they were changed again: {listed(done.left)}.")


def _part(title: str, lines: Iterable[str]) -> None:
    if body := list(lines):
        kit.say("\n", (title, "bold"))
        for line in body:
            kit.say("  ", line)


def _intent_lines(state: Mission) -> Iterator[str]:
    if state.request:
        yield f"request: {state.request}"
    if readings := state.readings:
        yield from (f"{name}: {getattr(readings, name)}" for name in readings.__struct_fields__)
    for reflection in state.reflections[-1:]:
        yield from (f"{question} {getattr(reflection, name).answer}" for name, question in QUESTIONS.items())
    yield from (f"{question} You: {answer}" for question, answer in state.answers.items())


def _round_lines(state: Mission, round: int) -> Iterator[str]:
    blink = next((each for each in state.blinks if each.round == round), None)
    reports = {report.id: report for report in blink.tasks} if blink else {}
    if blink:
        yield blink.summary().splitlines()[0].partition(": ")[2]
    if plan := state.plans.get(round):
        groups = " then ".join(" + ".join(task.id for task in group) for group in plan.groups)
        yield f"plan: {groups} (about {plan.minutes:g} min)"
        yield from (f"impact: {line}" for line in impact_lines(plan.impact))
        for task in plan.actions:
            report = reports.get(task.id)
            yield f"task {task.id}, {report.status if report else 'not run'}: {kit.brief(task.prompt)}"
            if report:
                yield from (f"  refused: {kit.brief(refusal, 200)}" for refusal in report.refusals)
                yield from (f"  warning: {kit.brief(warning, 200)}" for warning in report.warnings)
                yield from [f"  {kit.brief(report.note, 200)}"] * (report.status != "done")
    if blink and blink.before:
        yield f"snapshot before it: {REFS}/{blink.before}"
