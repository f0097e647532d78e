"""How each kind of work writes its result to the draft."""

from __future__ import annotations

from typing import Any

import msgspec

from open_scaffold.domain.values import load_value
from open_scaffold.engine.machine.cursor import Outcome
from open_scaffold.engine.machine.decisions import DecisionContext
from open_scaffold.engine.machine.open_calls import AgentCall


def apply_step(context: DecisionContext, outcome: Outcome, draft: Any) -> object:
    return _update(context, outcome, context.work(outcome.call).output, draft)


def apply_agent(context: DecisionContext, outcome: Outcome, draft: Any) -> object:
    agent, call = context.work(outcome.call), outcome.call
    assert isinstance(call, AgentCall)
    if agent.transcript:
        messages = msgspec.json.decode(msgspec.json.encode(list(call.messages)))
        context.callback(f"the transcript of {agent.name!r}", agent.transcript, messages, draft, *context.item(call))
    return _update(context, outcome, agent.output, draft)


def apply_child(context: DecisionContext, outcome: Outcome, draft: Any) -> object:
    return _update(context, outcome, context.work(outcome.call).workflow.state_type, draft)


def output_value(context: DecisionContext, outcome: Outcome, declared: Any) -> Any:
    """Always rebuilt from the logged form, so that a live run and a resumed one see the same value."""
    where = f"the output of {outcome.call.name!r}"
    return load_value(outcome.output, outcome.shape, declared, context.workflow.known_types, where)


def _update(context: DecisionContext, outcome: Outcome, declared: Any, draft: Any) -> object:
    if (update := context.work(outcome.call).update) is None:
        return None
    output = output_value(context, outcome, declared)
    returned = update(output, draft, *context.item(outcome.call))
    return None if returned is output else returned  # `produce` refuses what looks like a new state.
