"""The durable calls that only wait: for a person, a time or a signal. Each ends by a decision, and needs no task."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import attrs

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import InvalidInput, ScaffoldError, StateError, WaitTimeout
from open_scaffold.domain.state import from_json
from open_scaffold.domain.values import store_value
from open_scaffold.engine.machine.asking import answer_value, ask
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.open_calls import Call, QuestionCall, SignalCall, TimerCall

TIMED_OUT = {"timedOut": True}
"""The shape of a `receive` that gave its default."""


@attrs.frozen
class Receive:
    name: str
    output: Any
    timeout: float | None
    has_default: bool


def start_question(context: DecisionContext, call: QuestionCall) -> Decision:
    question = context.work(call)
    try:
        if call.question is None or call.response is None:
            return ask(context, question, call=call.id)
        try:
            answer = context.callback(
                "the answer's type", answer_value, context, question, call.question, call.response
            )
        except StateError as refusal:
            if call.response.timed_out:
                raise
            return ask(context, question, (call.response.answer, refusal.message), call.id)
        return _completed(context, call, answer, question.output)
    except ScaffoldError as error:
        return _failed(call, error)


def start_timer(context: DecisionContext, call: TimerCall) -> Decision:
    if call.wake_at is None:
        return Decision(ev.TimerStarted(context.now + timedelta(seconds=context.work(call)), call=call.id))
    return Decision(ev.TimerFired(call.id))


def start_receive(context: DecisionContext, call: SignalCall) -> Decision:
    receive: Receive = context.work(call)
    if call.awaited is None:
        deadline = None if receive.timeout is None else context.now + timedelta(seconds=receive.timeout)
        return Decision(ev.SignalAwaited(call.id, receive.name, deadline))
    if not call.received and receive.has_default:
        return Decision(ev.StepCompleted(call.id, call.name, None, TIMED_OUT, call.item))
    if not call.received:
        return _failed(call, WaitTimeout(f"No signal {receive.name!r} came in time.", details={"signal": receive.name}))
    try:
        value = context.callback("the signal's type", from_json, call.received[0], receive.output)
        return _completed(context, call, value, receive.output)
    except ScaffoldError as error:
        return _failed(call, InvalidInput(f"Signal {receive.name!r} was dropped, as it does not fit: {error.message}"))


def _completed(context: DecisionContext, call: Call, value: Any, declared: Any) -> Decision:
    output, shape = store_value(value, declared, context.workflow.known_types, "the result", is_valid=True)
    return Decision(ev.StepCompleted(call.id, call.name, output, shape, call.item))


def _failed(call: Call, error: ScaffoldError) -> Decision:
    return Decision(ev.StepFailed(call.id, call.name, error.to_dict(), 1, call.item))
