"""One model turn of an agent's call."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.checks import optional_seconds
from open_scaffold.domain.definitions.retry import PROVIDER_RETRY
from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.errors import ProviderError, StateError, ToolError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolActivity
from open_scaffold.domain.outputs import REPAIR_REQUEST, read_output
from open_scaffold.domain.text import storable
from open_scaffold.domain.usage import usage_of
from open_scaffold.domain.values import plain
from open_scaffold.engine.calls.budgets import budgets_over, check_budgets
from open_scaffold.engine.calls.steps import elapsed_ms
from open_scaffold.engine.calls.tools import approvals, tools_of, truncate_for_model
from open_scaffold.engine.containment import contained
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.failures import report, retry_at, work_error
from open_scaffold.engine.machine.open_calls import AgentCall
from open_scaffold.engine.machine.starts import decode_prompt
from open_scaffold.engine.machine.user_code import setting
from open_scaffold.engine.models.replies import Tap
from open_scaffold.engine.models.server_additions import request_to_send
from open_scaffold.engine.models.turns import Turn
from open_scaffold.services.provider import Stream

MAX_REPAIRS = 2
"""How often output that does not fit its type is sent back."""


async def run_turn(session: Session, call: AgentCall) -> Decision:
    agent = session.decision_context().work(call)
    began = time.perf_counter()
    try:
        with contained():
            tools = await tools_of(session, agent, call)
            turn = await _turn(session, agent, call, tools)
            session.on_request(call, turn.request)
            reply = await session.resources.models.complete(turn)
            return Decision(_outcome(agent, call, tools, reply, turn.key, elapsed_ms(began)))
    except Exception as cause:
        return _failure(session, agent, call, cause)


async def _turn(session: Session, agent: Agent[Any], call: AgentCall, tools: Mapping[str, Tool]) -> Turn:
    arguments, turn_id = session.decision_context().arguments(call), ids.turn(call.id, call.turn)
    occurrence = partial(_occurrence, session, turn_id)
    request = _request(agent, call, tools, setting("options", agent.options, *arguments))
    return Turn(
        request=await request_to_send(session.resources.models.recordings, request, tools.values(), occurrence),
        stream=Tap(_stream(session, call)),
        take=session.id,
        order=ids.order_of(turn_id),
        occurrence=occurrence,
        admit=partial(check_budgets, session),
        timeout=optional_seconds(f"Agent {agent.name!r}", "timeout", setting("timeout", agent.timeout, *arguments)),
        budgets=await budgets_over(session),
    )


def _failure(session: Session, agent: Agent[Any], call: AgentCall, cause: Exception) -> Decision:
    error = work_error(agent, call.item, cause)
    used = usage_of(cause)
    # A server of tools that is out of reach is a network fault like any other.
    policy = agent.retry or (PROVIDER_RETRY if isinstance(cause, ToolError) else None)
    wake_at = retry_at(policy, call.failures + 1, cause, session.log.clock.now())
    report(session.id, error, call.failures + 1, wake_at)
    if wake_at is not None:
        return Decision(ev.AgentRetried(call.id, agent.name, error.to_dict(), call.starts, wake_at, used, call.item))
    return Decision(ev.AgentFailed(call.id, agent.name, error.to_dict(), call.starts, used, call.item), error=error)


def _request(agent: Agent[Any], call: AgentCall, tools: Mapping[str, Tool], options: Mapping[str, Any]) -> ModelRequest:
    prompt = decode_prompt(call.prompt or "")
    system = [prompt.system, *(message.text for message in prompt.messages if message.role == "system")]
    return ModelRequest(
        agent=agent.name,
        model=call.model or "",
        system="\n\n".join(filter(None, system)) or None,
        messages=[*(message for message in prompt.messages if message.role != "system"), *call.messages],
        tools=[tool.spec for tool in tools.values()],
        output_schema=agent.output_schema,
        options=dict(options or {}),
    )


def _outcome(
    agent: Agent[Any], call: AgentCall, tools: Mapping[str, Tool], reply: Reply, key: str, duration_ms: int
) -> ev.Payload:
    text = reply.output
    shared: dict[str, Any] = {
        "provider_data": reply.provider_data,
        "usage": reply.usage,
        "recording": key,
        "item": call.item,
        "duration_ms": duration_ms,
    }
    if reply.tool_calls:
        return ev.AgentReplied(
            call.id, agent.name, text, reply.tool_calls, approvals(tools, reply.tool_calls), **shared
        )
    try:
        output, shape = read_output(text, agent.output)
    except StateError as misfit:
        if call.repairs < MAX_REPAIRS:
            feedback = f"{misfit.message} {REPAIR_REQUEST}"
            return ev.AgentReplied(call.id, agent.name, text, feedback=feedback, **shared)
        message = f"The output still did not fit after {MAX_REPAIRS + 1} tries: {misfit.message}"
        raise ProviderError("INVALID_OUTPUT", message, details={"usage": msgspec.to_builtins(reply.usage)}) from misfit
    turns = call.turn - 1 + reply.turns
    return ev.AgentCompleted(
        call.id, agent.name, output, None if output == text else text, turns=turns, shape=shape, **shared
    )


def _stream(session: Session, call: AgentCall) -> Stream:
    kinds = {
        "text": ev.TextDelta(call.id, call.name, "", call.item, call.turn, call.starts),
        "thinking": ev.ThinkingDelta(call.id, call.name, "", call.item, call.turn, call.starts),
    }

    def stream(piece: StreamChunk | ToolActivity) -> None:
        if isinstance(piece, ToolActivity):
            session.emit(Decision(_external_tool(call, piece), caused_by=call.event_id))
            session.commit_soon()
        elif piece.delta:
            session.stream(kinds[piece.type], piece.delta)

    return stream


def _external_tool(call: AgentCall, activity: ToolActivity) -> ev.Payload:
    id, name = storable(ids.tool(call.id, call.turn, activity.call.id)), storable(activity.call.name)
    if activity.result is None:
        return ev.ToolCalled(id, name, plain(activity.call.arguments, "a tool's arguments"), call.starts, external=True)
    return ev.ToolResult(id, name, truncate_for_model(activity.result), activity.is_error, external=True)


async def _occurrence(session: Session, turn: str, key: str) -> int:
    """How many earlier turns of this session sent the same request, in this run or before it."""
    if session.turns_by_request is None:
        earlier: dict[str, list[str]] = {}
        async for page in session.log.history.pages(session.id, 0, session.opened_at):
            for event in page:
                if sent := getattr(event.payload, "recording", None):
                    earlier.setdefault(sent, []).append(event.id)
        if session.turns_by_request is None:
            session.turns_by_request = earlier
    turns = session.turns_by_request.setdefault(key, [])
    if turn not in turns:
        turns.append(turn)
    return turns.index(turn)
