"""How a trial's log differs from its baseline's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs

from open_scaffold.domain import events as ev
from open_scaffold.domain.state import dump_state
from open_scaffold.engine.backtest.guide import STOPPED_SHORT
from open_scaffold.engine.backtest.logs import Case
from open_scaffold.engine.backtest.memory import digest
from open_scaffold.engine.machine import ids

Outcome = Literal["same", "changed", "blocked", "unanswered", "failed"]


@attrs.frozen
class Comparison:
    outcome: Outcome
    diverged_at: int | None = None
    reason: str | None = None


def departures(events: Iterable[ev.Event]) -> list[ev.WorkflowDeparted]:
    return [event.payload for event in events if isinstance(event.payload, ev.WorkflowDeparted)]


def compare(baseline: Case, trial: Case, style: str) -> Comparison:
    departed = departures(trial.events)
    was, now = _decisions(baseline.events, style), _decisions(trial.events, style)
    ending = trial.events[-1].payload
    stopped_short = isinstance(ending, ev.WorkflowAborted) and ending.reason == STOPPED_SHORT
    starts = _starts(baseline.events) if departed else {}
    differences = [(_position_of(each.call, starts, len(baseline.events) - 1), each.reason) for each in departed]
    for decision, event in was.items():
        if decision not in now:
            differences.append((event.position, f"the baseline {_deed(event.payload)}, and the trial does not"))
            break
    for decision, event in now.items():
        if decision not in was:
            later = (each.position for key, each in was.items() if key[0] >= decision[0] and key not in now)
            differences.append((next(later, len(baseline.events) - 1), f"the trial {_deed(event.payload)}"))
            break
    if not differences and dump_state(baseline.state) != dump_state(trial.state):
        first = next((event.position for event in baseline.events if isinstance(event.payload, ev.StateUpdated)), 0)
        differences.append((first, "the state differs from the start"))
    if not differences:
        return Comparison("same")
    position, reason = min(differences, key=lambda difference: difference[0])
    if stopped_short and departed:
        last = next((each for each in departed if each.what in ("blocked", "unanswered")), departed[0])
        return Comparison(last.what if last.what in ("blocked", "unanswered") else "changed", position, last.reason)
    if isinstance(ending, ev.WorkflowFailed):
        return Comparison("failed", position, ending.error["message"])
    return Comparison("changed", position, reason)


def _decisions(events: Iterable[ev.Event], style: str) -> dict[tuple[Any, ...], ev.Event]:
    """What the code decided, each with its round. Side-by-side work ends in any order, so that is left out."""
    found: dict[tuple[Any, ...], ev.Event] = {}
    round, last = 0, None
    for last in events:
        match payload := last.payload:
            case ev.PhaseEntered() | ev.PhaseRepeated():
                round += 1
                gist: Any = payload.phase
            case ev.StateUpdated() if payload.patches and payload.source != "deploy":
                gist = (payload.source, payload.call, digest(payload.patches))
            case ev.FanoutStarted():
                gist = digest(payload.items)
            case ev.StepStarted() if ids.depth_of(payload.call) == 1:
                gist = (payload.call, payload.step)
            case ev.ChildStarted() if ids.depth_of(payload.call) == 1:
                gist = (payload.call, payload.workflow, digest(payload.input))
            case ev.ChildCompleted() if ids.depth_of(payload.call) == 1:
                gist = (payload.call, digest(payload.state))
            case ev.StepCalled() if style == "function" and ids.depth_of(payload.owner) == 1:
                gist = payload.signature
            case ev.InputRequested(call=None):
                gist = payload.prompt
            case ev.WorkflowCompleted():
                gist = None
            case _:
                continue
        found.setdefault((round, last.name, gist), last)
    if last is not None and isinstance(last.payload, ev.WorkflowFailed):  # An earlier one was resumed from.
        found[round, last.name, last.payload.error.get("code")] = last
    return found


def _deed(payload: ev.Payload) -> str:
    match payload:
        case ev.PhaseEntered() | ev.PhaseRepeated():
            return f"has a round of phase {payload.phase!r} here"
        case ev.StateUpdated():
            return (
                f"changes {', '.join(dict.fromkeys(patch['path'] for patch in (payload.patches or [])[:3]))} this way"
            )
        case ev.StepCalled():
            return f"calls {payload.name}({payload.arguments})"
        case ev.WorkflowFailed():
            return f"fails with {payload.error.get('code')}"
    return f"logs this {payload.event_name}"


def _starts(events: Iterable[ev.Event]) -> dict[str, int]:
    """By the id of each round, call and turn, where it first began."""
    starts: dict[str, int] = {}
    round = 0
    for event in events:
        if isinstance(payload := event.payload, ev.PhaseEntered | ev.PhaseRepeated):
            round += 1
            starts[str(round)] = event.position
        elif isinstance(payload, ev.InputRequested) and payload.call is None:
            starts[str(round)] = event.position
        elif call := getattr(payload, "call", None):
            starts.setdefault(call, event.position)
            if isinstance(payload, ev.AgentContinued):
                starts.setdefault(ids.turn(call, payload.turn), event.position)
    return starts


def _position_of(call: str | None, starts: Mapping[str, int], otherwise: int) -> int:
    return next((starts[each] for each in ids.lineage(call or "") if each in starts), otherwise)
