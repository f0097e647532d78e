"""How each kind of work writes its result to the draft."""

from __future__ import annotations

from typing import Any

import msgspec

from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import resolve, return_type
from open_scaffold.domain.errors import DefinitionError
from open_scaffold.domain.values import load_value
from open_scaffold.engine.machine.cursor import Outcome
from open_scaffold.engine.machine.decisions import DecisionContext
from open_scaffold.engine.machine.open_calls import AgentCall


def apply_step(context: DecisionContext, outcome: Outcome, draft: Any) -> object:
    return _update(context, outcome, context.work(outcome.call).output, draft)


def apply_agent(context: DecisionContext, outcome: Outcome, draft: Any) -> object:
    apply_transcript(context, outcome, draft)
    return _update(context, outcome, context.work(outcome.call).output, draft)


def apply_transcript(context: DecisionContext, outcome: Outcome, draft: Any) -> None:
    agent, call = context.work(outcome.call), outcome.call
    if isinstance(call, AgentCall) and agent.transcript:
        messages = msgspec.json.decode(msgspec.json.encode(list(call.messages)))
        context.callback(f"the transcript of {agent.name!r}", agent.transcript, messages, draft, *context.item(call))


def apply_tool_updates(context: DecisionContext, call: AgentCall, draft: Any) -> None:
    """They share one recipe, so each tool is looked up among those offered before any of them changed the state."""
    agent, known = context.work(call), context.workflow.known_types
    offered = context.callback("tools", resolve, agent.tools, *context.arguments(call))
    tools = {each.name: each for each in offered if isinstance(each, Tool)}
    for pending in call.updates:
        if (tool := tools.get(pending.tool)) is None:
            raise DefinitionError(
                f"Agent {agent.name!r} no longer offers tool {pending.tool!r}, whose update is yet to be applied. "
                "Offer it in this state too, and resume."
            )
        if tool.update is not None:
            result = load_value(
                pending.output, pending.shape, return_type(tool.run), known, f"the result of {tool.name}"
            )
            context.callback(f"the update of tool {tool.name!r}", tool.update, result, draft)


def apply_child(context: DecisionContext, outcome: Outcome, draft: Any) -> object:
    return _update(context, outcome, context.work(outcome.call).workflow.state_type, draft)


def output_value(context: DecisionContext, outcome: Outcome, declared: Any) -> Any:
    """Always rebuilt from the logged form, so that a live run and a resumed one see the same value."""
    where = f"the output of {outcome.call.name!r}"
    return load_value(outcome.output, outcome.shape, declared, context.workflow.known_types, where)


def _update(context: DecisionContext, outcome: Outcome, declared: Any, draft: Any) -> object:
    if (update := context.work(outcome.call).update) is None or outcome.cancelled:
        return None
    output = output_value(context, outcome, declared)
    returned = update(output, draft, *context.item(outcome.call))
    return None if returned is output else returned  # `produce` refuses what looks like a new state.
