"""workflow + cursor → the next event. No I/O: it calls the definitions' callbacks, and its verdicts are logged.

A round goes: items, work, updates in slot order, question, signals, `until`, sleep, `next`. Updates wait until all
of the round's work has finished, which is why every item sees the state as it was when the round began.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta
from types import CoroutineType
from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.checks import seconds
from open_scaffold.domain.definitions.phases import Phase
from open_scaffold.domain.definitions.work import Agent, Subflow, Work, resolve
from open_scaffold.domain.errors import (
    BudgetExceeded,
    DefinitionError,
    ScaffoldError,
    StateError,
    WorkflowError,
    suggest,
)
from open_scaffold.domain.state import produce
from open_scaffold.domain.values import load_value, store_each
from open_scaffold.engine.asking import answer_value, ask
from open_scaffold.engine.cursor import AgentCall, Outcome
from open_scaffold.engine.scene import Move, Scene
from open_scaffold.engine.starts import start

logger = logging.getLogger("open_scaffold")


def decide(scene: Scene) -> Move | None:
    """None means: wait for work, an answer or a timer."""
    cursor = scene.cursor
    now = cursor.round
    if cursor.entering is not None:
        return Move(ev.PhaseEntered(cursor.entering, cursor.phase))
    if now.route is not None:
        return Move(ev.PhaseExited(cursor.phase or "", now.route))
    if cursor.signals and now.untouched:
        return _apply_signal(scene)
    phase, limit = scene.phase, scene.workflow.max_steps
    if phase.is_terminal:
        return _end(scene, phase)
    if limit is not None and now.number > limit and now.untouched:
        message = (
            f"The workflow passed max_steps={limit} in phase {cursor.phase!r}. Check its until, or raise the limit."
        )
        return _fail(WorkflowError(message, code="MAX_STEPS"))
    try:
        return scene.call("the code of one of its types", _advance, scene, phase)
    except ScaffoldError as error:
        return _recover(scene, phase, error)


def _advance(scene: Scene, phase: Phase[Any]) -> Move | None:
    now = scene.cursor.round
    halted = now.over_budget or (bool(now.failed) and phase.on_item_error is None)
    if not halted and now.question is None and now.timer is None:
        if phase.for_each is not None and now.untouched:
            return _fan_out(scene, phase, phase.for_each)
        if now.started < len(phase.works) * (len(now.fanout.items) if now.fanout else 1):
            return start(scene, now.started) if _has_room(scene, phase) else None
    if now.active:
        return None
    if halted:
        return _halt(scene, phase)
    if now.unapplied:
        return _apply_outcome(scene, phase, now.next_outcome)
    if phase.human is not None and now.question is None and now.timer is None:
        return ask(scene, phase.human)
    if now.question is not None and not now.answered:
        return None if now.response is None else _apply_answer(scene, phase, now.question, now.response)
    if scene.cursor.signals:
        return _apply_signal(scene)
    return _conclude(scene, phase)


def _fan_out(scene: Scene, phase: Phase[Any], for_each: Callable[[Any], Iterable[Any]]) -> Move:
    given = scene.call("for_each", lambda: list(for_each(scene.state)))
    items, shapes = store_each(given, scene.workflow.known_types, f"an item of phase {scene.cursor.phase!r}")
    return Move(ev.FanoutStarted(items, shapes, len(phase.works)))


def _has_room(scene: Scene, phase: Phase[Any]) -> bool:
    """`parallel` counts items; one item's works always run side by side."""
    now, width = scene.cursor.round, len(phase.works)
    if width == 1:
        return now.active < phase.parallel
    return now.started % width > 0 or len({call.item for call in scene.cursor.calls.values()}) < phase.parallel


def _apply_outcome(scene: Scene, phase: Phase[Any], outcome: Outcome) -> Move:
    work, item = scene.work(outcome.call.slot), scene.item(outcome.call.item)
    try:
        if outcome.error is not None:
            raise _error_of(scene, outcome)
        state, patches = _change(scene, f"the update of {work.name!r}", _recipe(scene, work, outcome, item))
    except ScaffoldError as error:
        if (handler := phase.on_item_error) is None:
            raise
        state, patches = _change(scene, "on_item_error", lambda draft, error=error: handler(error, draft, *item))  # type: ignore[misc]
    return Move(ev.StateUpdated(patches=patches, call=outcome.call.id), state, outcome.event_id)


def _recipe(scene: Scene, work: Work[Any], outcome: Outcome, item: tuple[Any, ...]) -> Callable[[Any], object]:
    def recipe(draft: Any) -> object:
        if isinstance(work, Agent) and work.transcript and isinstance(outcome.call, AgentCall):
            messages = msgspec.json.decode(msgspec.json.encode(list(outcome.call.messages)))
            scene.call(f"the transcript of {work.name!r}", work.transcript, messages, draft, *item)
        if work.update is None:
            return None
        output = output_value(scene, work, outcome)
        returned = work.update(output, draft, *item)
        return None if returned is output else returned  # `produce` refuses what looks like a new state

    return recipe


def output_value(scene: Scene, work: Work[Any], outcome: Outcome) -> Any:
    """Always rebuilt from the logged form, so that a live run and a resumed one see the same value."""
    declared = work.workflow.state_type if isinstance(work, Subflow) else work.output
    known = scene.workflow.known_types
    return load_value(outcome.output, outcome.shape, declared, known, f"the output of {work.name!r}")


def _apply_answer(scene: Scene, phase: Phase[Any], question: ev.InputRequested, response: ev.InputResponse) -> Move:
    if phase.on_response is None or phase.human is None:
        return Move(ev.StateUpdated(patches=[], source="answer"))
    try:
        answer = answer_value(scene, phase.human, question, response)
    except StateError as refusal:
        if response.timed_out:
            raise
        return ask(scene, phase.human, refused=(response.answer, refusal.message))
    on_response = phase.on_response
    state, patches = _change(scene, "on_response", lambda draft: on_response(answer, draft))
    return Move(ev.StateUpdated(patches=patches, source="answer"), state)


def _apply_signal(scene: Scene) -> Move:
    on_signal = scene.workflow.on_signal
    if on_signal is None:
        logger.warning("Session %s got a signal, but its workflow has no on_signal.", scene.session_id)
        return Move(ev.StateUpdated(patches=[], source="signal"))
    value = load_value(scene.cursor.signals[0], None, Any, {}, "the signal")
    try:
        state, patches = _change(scene, "on_signal", lambda draft: on_signal(value, draft))
    except ScaffoldError as error:  # not for on_error: the signal would only fail again in the next phase
        if not scene.cursor.signal_refused:
            return _fail(error)
        logger.warning("Session %s dropped a signal that was refused twice: %s", scene.session_id, error)
        return Move(ev.SignalDropped(scene.cursor.signals[0], error.to_dict()))
    return Move(ev.StateUpdated(patches=patches, source="signal"), state)


def _conclude(scene: Scene, phase: Phase[Any]) -> Move | None:
    now, name = scene.cursor.round, scene.cursor.phase or ""
    if now.timer is None:
        repeat = phase.until is not None and not _is_done(scene, phase.until)
        if phase.sleep is not None and (repeat or phase.until is None):
            duration = seconds(f"Phase {name!r}", "sleep", scene.call("sleep", resolve, phase.sleep, scene.state))
            return Move(ev.TimerStarted(scene.now + timedelta(seconds=duration), repeat))
    elif not now.slept:
        return Move(ev.TimerFired()) if now.timer.wake_at <= scene.now else None
    else:
        repeat = now.timer.repeat
    if repeat:
        return Move(ev.PhaseRepeated(name))
    return Move(ev.PhaseExited(name, _phase_name(scene, "next", scene.call("next", resolve, phase.next, scene.state))))


def _is_done(scene: Scene, until: Callable[[Any], object]) -> bool:
    verdict = scene.call("until", until, scene.state)
    if isinstance(verdict, CoroutineType):  # it would count as true
        verdict.close()
        raise DefinitionError(f"In phase {scene.cursor.phase!r}, until cannot be async. Do the waiting in a step.")
    return scene.call("until", bool, verdict)


def _halt(scene: Scene, phase: Phase[Any]) -> Move:
    """A call failed, and the rest have finished."""
    now = scene.cursor.round
    failures = now.failures
    if now.over_budget:
        spent = [each for each in failures if each.error and each.error["code"] == BudgetExceeded.code]
        return _fail(_error_of(scene, spent[0]), spent if phase.on_item_error else failures)
    if phase.on_error is not None and len(failures) < now.unapplied:
        # The round is about to be left, so what did finish goes into the state first.
        later = (now.outcomes[slot] for slot in range(now.applied, now.started))
        return _apply_outcome(scene, phase, next(each for each in later if each and each.error is None))
    return _recover(scene, phase, _error_of(scene, failures[0]), failures)


def _recover(scene: Scene, phase: Phase[Any], error: ScaffoldError, failures: Iterable[Outcome] = ()) -> Move:
    if (on_error := phase.on_error) is None:
        return _fail(error, failures)
    chosen: list[str | None] = []
    try:
        state, patches = _change(scene, "on_error", lambda draft: chosen.append(on_error(error, draft)))
        if chosen[0] is None:
            return _fail(error, failures)
        route = _phase_name(scene, "on_error", chosen[0])
    except ScaffoldError as second:
        return _fail(second, failures)
    return Move(ev.StateUpdated(patches=patches, source="error", next=route), state)


def _end(scene: Scene, phase: Phase[Any]) -> Move:
    if phase.failed:
        return _fail(WorkflowError(f"The workflow ended in {scene.cursor.phase!r}, a failed terminal phase."))
    return Move(ev.WorkflowCompleted())


def _fail(error: ScaffoldError, unfinished: Iterable[Outcome] = ()) -> Move:
    return Move(ev.WorkflowFailed(error.to_dict(), [outcome.call.id for outcome in unfinished]), error=error)


def _change(scene: Scene, name: str, recipe: Callable[[Any], object]) -> tuple[Any, list[dict[str, Any]]]:
    return scene.call(name, produce, scene.state, recipe)


def _error_of(scene: Scene, outcome: Outcome) -> ScaffoldError:
    return scene.errors.get(outcome.event_id) or ScaffoldError.from_dict(outcome.error or {})


def _phase_name(scene: Scene, source: str, name: object) -> str:
    phases = scene.workflow.phases
    if isinstance(name, str) and name in phases:
        return next(known for known in phases if known == name)  # a plain str, also for a StrEnum
    raise DefinitionError(
        f"In phase {scene.cursor.phase!r}, {source} gave {name!r}, which is no phase. {suggest(name, phases)}"
    )
