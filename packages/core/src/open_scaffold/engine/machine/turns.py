"""What comes next in an agent's call: its tools' updates, its check, another turn, or its end."""

from __future__ import annotations

import copy
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.work import Agent, model_list
from open_scaffold.domain.errors import AgentError, DefinitionError, ScaffoldError
from open_scaffold.domain.questions import Deny
from open_scaffold.domain.state import produce
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.chatting import join_message
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.failures import work_error
from open_scaffold.engine.machine.open_calls import (
    AgentCall,
    CheckCall,
    Proposal,
    ToolRun,
)
from open_scaffold.engine.machine.outcomes import apply_tool_updates
from open_scaffold.engine.machine.prompting import with_prompt
from open_scaffold.engine.machine.user_code import setting

MAX_REJECTIONS = 3
"""How often an output that its check rejects is sent back."""
OVERTAKEN = Deny("The user sent a message instead of approving it.")
_TIMED_OUT = Deny("Nobody approved it in time.")


def start_tool(context: DecisionContext, run: ToolRun) -> Decision:
    if run.decision == _TIMED_OUT:
        return Decision(ev.ToolResult(run.id, run.name, "Nobody approved this call in time, so it was denied.", True))
    if isinstance(run.decision, Deny):
        reason = f" The reason: {run.decision.reason}" if run.decision.reason else ""
        return Decision(ev.ToolResult(run.id, run.name, f"A person denied this call, so it did not run.{reason}", True))
    if run.approval_schema is not None and run.decision is None:
        if context.cursor.messages and context.workflow.style == "chat":
            return start_tool(context, replace(run, decision=OVERTAKEN))
        return ask_approval(context, run, run.approval_schema, run.approval_timeout)
    # The arguments are copied, so that a reader who edits the event does not change what the tool is given.
    return Decision(ev.ToolCalled(run.id, run.name, copy.deepcopy(run.arguments), run.failures + 1))


def ask_approval(context: DecisionContext, run: ToolRun, schema: dict[str, Any], timeout: float | None) -> Decision:
    id = ids.question(context.cursor.origin, context.cursor.length)
    prompt = f"Allow {run.name} with {msgspec.json.encode(run.arguments).decode()}?"
    data = {"tool": run.name, "arguments": copy.deepcopy(run.arguments)}
    asked = ev.InputRequested(id, "approval", prompt, schema=schema, data=data, call=run.id)
    if timeout is not None:
        deadline = context.now + timedelta(seconds=timeout)
        asked = replace(asked, deadline=deadline, default=msgspec.to_builtins(_TIMED_OUT))
    return Decision(asked)


def start_check(context: DecisionContext, check: CheckCall) -> Decision:
    return Decision(ev.AgentChecking(check.id, check.owner, check.name))


def start_turn(context: DecisionContext, call: AgentCall) -> Decision:
    agent: Agent[Any] = context.work(call)
    try:
        if call.updates and (call.owner is not None or _is_only_work(context)):
            return _apply_updates(context, call)
        if call.proposal is not None:
            return _conclude(agent, call, call.proposal)
        joined = join_message(context, call) if context.workflow.style == "chat" else None
        return joined or Decision(_next_turn(context, agent, call))
    except Exception as cause:
        return _failed(call, work_error(agent, call.item, cause))


def _is_only_work(context: DecisionContext) -> bool:
    return context.cursor.round.fanout is None and len(context.phase.works) == 1


def _apply_updates(context: DecisionContext, call: AgentCall) -> Decision:
    if not _is_only_work(context):
        raise DefinitionError(
            f"tool {call.updates[0].tool!r} has an update, which context().run can apply only where its step is the "
            "round's only work. Return the value, and apply it in the step's own update."
        )
    state, patches = produce(context.state, partial(apply_tool_updates, context, call))
    return Decision(ev.StateUpdated(patches=patches, source="tool", call=call.id), state)


def _conclude(agent: Agent[Any], call: AgentCall, proposal: Proposal) -> Decision:
    if proposal.error is not None:
        return _failed(call, ScaffoldError.from_dict(proposal.error))
    if agent.check is not None and not proposal.passed:
        return Decision(ev.AgentChecking(ids.check(call.id, call.turn - 1, len(call.messages)), call.id, agent.name))
    text = None if proposal.text == proposal.output else proposal.text
    completed = ev.AgentCompleted(call.id, agent.name, proposal.output, text, turns=call.turn - 1, item=call.item)
    return Decision(replace(completed, shape=proposal.shape, after="tool" if proposal.text is None else "check"))


def _next_turn(context: DecisionContext, agent: Agent[Any], call: AgentCall) -> ev.Payload:
    forced = context.model(agent.name)
    models = [forced] if forced else list(call.models) or _models(agent, context.arguments(call))
    model, listed = models[min(call.fallbacks, len(models) - 1)], models if len(models) > 1 else []
    # Unlike a step's, this attempt also counts a start that a crash cut short, so no two streams share a number.
    attempt = call.starts + 1
    started = ev.AgentStarted(
        call.id, agent.name, model, None, None, call.item, attempt, listed, agent.compact is not None
    )
    if call.prompt is None:
        return with_prompt(context, call, started)
    if call.turn == 1:
        return started
    if call.tool_turns >= agent.max_turns:
        message = f"it still wanted tools after max_turns={agent.max_turns}. Raise it and resume."
        raise AgentError(message, code="MAX_TURNS")
    if call.rejections > MAX_REJECTIONS:
        message = f"its check rejected {call.rejections} outputs. The model was last told: {call.messages[-1].text}"
        raise AgentError(message, code="REJECTED")
    return ev.AgentContinued(
        call.id, agent.name, model, call.turn, call.item, attempt, listed, agent.compact is not None
    )


def _failed(call: AgentCall, error: ScaffoldError) -> Decision:
    return Decision(ev.AgentFailed(call.id, call.name, error.to_dict(), call.starts + 1, item=call.item), error=error)


def _models(agent: Agent[Any], arguments: tuple[Any, ...]) -> list[str]:
    given = setting("model", agent.model, *arguments)
    if not (models := model_list(given)):
        raise DefinitionError(f"model gave {given!r}, not text such as 'openai:gpt-6.1-terra', or a list of such.")
    return models
