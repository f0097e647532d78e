"""workflow + cursor → the next event. No I/O: it calls the definitions' callbacks, and its verdicts are logged.

A round goes: items, work, updates in slot order, question, signals, `until`, sleep, `next`. Updates wait until all
of the round's work has finished, which is why every item sees the state as it was when the round began.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from types import CoroutineType
from typing import Any

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.checks import seconds
from open_scaffold.domain.definitions.phases import Phase
from open_scaffold.domain.definitions.work import resolve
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
from open_scaffold.engine.machine.asking import answer_value, ask
from open_scaffold.engine.machine.chatting import take_message
from open_scaffold.engine.machine.cursor import Outcome
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.open_calls import AgentCall, Call
from open_scaffold.engine.machine.outcomes import apply_tool_updates, apply_transcript
from open_scaffold.engine.machine.starts import start_slot

logger = logging.getLogger("open_scaffold")


def decide(context: DecisionContext) -> Decision | None:
    """None means: wait for work, an answer or a timer."""
    cursor = context.cursor
    current_round = cursor.round
    if cursor.entering is not None:
        return Decision(ev.PhaseEntered(cursor.entering, cursor.phase))
    if current_round.route is not None:
        return Decision(ev.PhaseExited(cursor.phase or "", current_round.route))
    if cursor.signals and current_round.untouched:
        return _apply_signal(context)
    if cursor.style == "chat" and current_round.untouched:
        try:
            if taken := cursor.messages and take_message(context):
                return taken
        except StateError as error:
            return _fail(error)
        if cursor.listening:
            return None
    phase, limit = context.phase, context.workflow.max_steps
    if phase.is_terminal:
        return _end(context, phase)
    if limit is not None and current_round.number > limit and current_round.untouched:
        message = (
            f"The workflow passed max_steps={limit} in phase {cursor.phase!r}. Check its until, or raise the limit."
        )
        return _fail(WorkflowError(message, code="MAX_STEPS"))
    try:
        return context.callback("the code of one of its types", _advance, context, phase)
    except ScaffoldError as error:
        return _recover(context, phase, error)


def _advance(context: DecisionContext, phase: Phase[Any]) -> Decision | None:
    current_round = context.cursor.round
    if current_round.cancelled:
        return _after_cancel(context, phase)
    halted = current_round.over_budget or (bool(current_round.failed) and phase.on_item_error is None)
    if not halted and current_round.question is None and current_round.timer is None:
        if phase.for_each is not None and current_round.untouched:
            return _fan_out(context, phase, phase.for_each)
        if current_round.started < len(phase.works) * (len(current_round.fanout.items) if current_round.fanout else 1):
            return start_slot(context, current_round.started) if _has_room(context, phase) else None
    if current_round.active:
        return None
    if halted:
        return _halt(context, phase)
    if current_round.unapplied:
        return _apply_outcome(context, phase, current_round.next_outcome)
    if phase.human is not None and current_round.question is None and current_round.timer is None:
        return ask(context, phase.human)
    if current_round.question is not None and not current_round.answered:
        return (
            None
            if current_round.response is None
            else _apply_answer(context, phase, current_round.question, current_round.response)
        )
    if context.cursor.signals:
        return _apply_signal(context)
    return _conclude(context, phase)


def _after_cancel(context: DecisionContext, phase: Phase[Any]) -> Decision:
    """What the round's work has done goes into the state, and its question and sleep are skipped."""
    current_round = context.cursor.round
    for slot in range(current_round.applied, current_round.started):
        if outcome := current_round.outcomes[slot]:
            if outcome.error is None or phase.on_item_error is not None:
                return _apply_outcome(context, phase, outcome)
            with suppress(ScaffoldError):
                if decision := _tool_updates(context, outcome):
                    return decision
    chosen: list[str | None] = []
    on_cancel = phase.on_cancel or (lambda draft: None)
    state, patches = _change(context, "on_cancel", lambda draft: chosen.append(on_cancel(draft)))
    source = "next" if chosen[0] is None else "on_cancel"
    route = _phase_name(context, source, chosen[0] or context.callback("next", resolve, phase.next, state))
    return Decision(ev.StateUpdated(patches=patches, source="cancel", next=route), state)


def _fan_out(context: DecisionContext, phase: Phase[Any], for_each: Callable[[Any], Iterable[Any]]) -> Decision:
    given = context.callback("for_each", lambda: list(for_each(context.state)))
    items, shapes = store_each(given, context.workflow.known_types, f"an item of phase {context.cursor.phase!r}")
    return Decision(ev.FanoutStarted(items, shapes, len(phase.works)))


def _has_room(context: DecisionContext, phase: Phase[Any]) -> bool:
    """`parallel` counts items; one item's works always run side by side."""
    current_round, width = context.cursor.round, len(phase.works)
    if width == 1:
        return current_round.active < phase.parallel
    return bool(current_round.started % width) or current_round.active_items < phase.parallel


def _apply_outcome(context: DecisionContext, phase: Phase[Any], outcome: Outcome) -> Decision:
    call, apply = outcome.call, context.kinds[outcome.call.kind].apply
    assert apply is not None
    try:
        if decision := _tool_updates(context, outcome):
            return decision
        if outcome.error is None:
            state, patches = _change(context, f"the update of {call.name!r}", partial(apply, context, outcome))
    except ScaffoldError as error:
        state, patches = _handle_item_error(context, phase, call, error)
    else:
        if outcome.error is not None:  # Raising it would have its traceback keep this cursor until the round ends.
            state, patches = _handle_item_error(context, phase, call, _error_of(context, outcome))
    return Decision(ev.StateUpdated(patches=patches, call=call.id), state, outcome.event_id)


def _handle_item_error(
    context: DecisionContext, phase: Phase[Any], call: Call, error: ScaffoldError
) -> tuple[Any, list[dict[str, Any]]]:
    if phase.on_item_error is None:
        raise error
    handler = partial(phase.on_item_error, error)
    return _change(context, "on_item_error", lambda draft: handler(draft, *context.item(call)))


def _tool_updates(context: DecisionContext, outcome: Outcome) -> Decision | None:
    """They come before the agent's own, and also if it then failed: its tools have had their effects."""
    if not (isinstance(call := outcome.call, AgentCall) and call.updates):
        return None
    state, patches = _change(context, "a tool's update", partial(apply_tool_updates, context, call))
    return Decision(ev.StateUpdated(patches=patches, source="tool", call=call.id), state, outcome.event_id)


def _apply_answer(
    context: DecisionContext, phase: Phase[Any], question: ev.InputRequested, response: ev.InputResponse
) -> Decision:
    if phase.on_response is None or phase.human is None:
        return Decision(ev.StateUpdated(patches=[], source="answer"))
    try:
        answer = answer_value(context, phase.human, question, response)
    except StateError as refusal:
        if response.timed_out:
            raise
        return ask(context, phase.human, refused=(response.answer, refusal.message))
    on_response = phase.on_response
    state, patches = _change(context, "on_response", lambda draft: on_response(answer, draft))
    return Decision(ev.StateUpdated(patches=patches, source="answer"), state)


def _apply_signal(context: DecisionContext) -> Decision:
    on_signal = context.workflow.on_signal
    if on_signal is None:
        logger.warning("Session %s got a signal, but its workflow has no on_signal.", context.session_id)
        return Decision(ev.StateUpdated(patches=[], source="signal"))
    value = load_value(context.cursor.signals[0], None, Any, {}, "the signal")
    try:
        state, patches = _change(context, "on_signal", lambda draft: on_signal(value, draft))
    except ScaffoldError as error:  # not for on_error: the signal would only fail again in the next phase
        if not context.cursor.signal_refused:
            return _fail(error)
        logger.warning("Session %s dropped a signal that was refused twice: %s", context.session_id, error)
        return Decision(ev.SignalDropped(context.cursor.signals[0], error.to_dict()))
    return Decision(ev.StateUpdated(patches=patches, source="signal"), state)


def _conclude(context: DecisionContext, phase: Phase[Any]) -> Decision | None:
    current_round, name = context.cursor.round, context.cursor.phase or ""
    if current_round.timer is None:
        repeat = phase.until is not None and not _is_done(context, phase.until)
        if phase.sleep is not None and (repeat or phase.until is None):
            duration = seconds(
                f"Phase {name!r}", "sleep", context.callback("sleep", resolve, phase.sleep, context.state)
            )
            return Decision(ev.TimerStarted(context.now + timedelta(seconds=duration), repeat))
    elif not current_round.slept:
        return Decision(ev.TimerFired()) if current_round.timer.wake_at <= context.now else None
    else:
        repeat = current_round.timer.repeat
    if repeat:
        return Decision(ev.PhaseRepeated(name))
    return Decision(
        ev.PhaseExited(name, _phase_name(context, "next", context.callback("next", resolve, phase.next, context.state)))
    )


def _is_done(context: DecisionContext, until: Callable[[Any], object]) -> bool:
    verdict = context.callback("until", until, context.state)
    if isinstance(verdict, CoroutineType):  # it would count as true
        verdict.close()
        raise DefinitionError(f"In phase {context.cursor.phase!r}, until cannot be async. Do the waiting in a step.")
    return context.callback("until", bool, verdict)


def stop_for(context: DecisionContext, error: ScaffoldError) -> Decision:
    """Fail the session over what no handler may see, such as a budget that a durable call found spent."""
    failures = context.cursor.round.failures
    return _fail(error, _over_budget(failures) if context.phase.on_item_error else failures)


def _over_budget(failures: list[Outcome]) -> list[Outcome]:
    return [each for each in failures if each.error and each.error["code"] == BudgetExceeded.code]


def _halt(context: DecisionContext, phase: Phase[Any]) -> Decision:
    """A call failed, and the rest have finished."""
    current_round = context.cursor.round
    if current_round.over_budget:
        return stop_for(context, _error_of(context, _over_budget(current_round.failures)[0]))
    if phase.on_error is not None and len(current_round.failed) < current_round.unapplied:
        # The round is about to be left, so what did finish goes into the state first.
        later = (current_round.outcomes[slot] for slot in range(current_round.applied, current_round.started))
        return _apply_outcome(context, phase, next(each for each in later if each and each.error is None))
    for slot in current_round.failed.keys_from(current_round.salvaged) if phase.on_error is not None else ():
        with suppress(ScaffoldError):  # The update may be just what the agent failed over.
            if decision := _tool_updates(context, current_round.outcome(slot)):
                return decision
    failures = current_round.failures
    return _recover(context, phase, _error_of(context, failures[0]), failures)


def _recover(
    context: DecisionContext, phase: Phase[Any], error: ScaffoldError, failures: Iterable[Outcome] = ()
) -> Decision:
    if (on_error := phase.on_error) is None:
        return _fail(error, failures)
    chosen: list[str | None] = []

    def recipe(draft: Any) -> None:
        # A chat goes on, so its history needs the tools that ran and the messages that joined before the failure.
        for outcome in filter(None, context.cursor.round.outcomes) if context.cursor.style == "chat" else ():
            apply_transcript(context, outcome, draft)
        chosen.append(on_error(error, draft))

    try:
        state, patches = _change(context, "on_error", recipe)
        if chosen[0] is None:
            return _fail(error, failures)
        route = _phase_name(context, "on_error", chosen[0])
    except ScaffoldError as second:
        return _fail(second, failures)
    return Decision(ev.StateUpdated(patches=patches, source="error", next=route), state)


def _end(context: DecisionContext, phase: Phase[Any]) -> Decision:
    if phase.failed:
        return _fail(WorkflowError(f"The workflow ended in {context.cursor.phase!r}, a failed terminal phase."))
    return Decision(ev.WorkflowCompleted())


def _fail(error: ScaffoldError, unfinished: Iterable[Outcome] = ()) -> Decision:
    return Decision(ev.WorkflowFailed(error.to_dict(), [outcome.call.id for outcome in unfinished]), error=error)


def _change(context: DecisionContext, name: str, recipe: Callable[[Any], object]) -> tuple[Any, list[dict[str, Any]]]:
    return context.callback(name, produce, context.state, recipe)


def _error_of(context: DecisionContext, outcome: Outcome) -> ScaffoldError:
    return context.errors.get(outcome.event_id) or ScaffoldError.from_dict(outcome.error or {})


def _phase_name(context: DecisionContext, source: str, name: object) -> str:
    phases = context.workflow.phases
    if isinstance(name, str) and name in phases:
        return next(known for known in phases if known == name)  # a plain str, also for a StrEnum
    raise DefinitionError(
        f"In phase {context.cursor.phase!r}, {source} gave {name!r}, which is no phase. {suggest(name, phases)}"
    )
