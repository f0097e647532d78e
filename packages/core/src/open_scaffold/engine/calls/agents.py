"""One model turn of an agent's call."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.checks import optional_seconds
from open_scaffold.domain.definitions.retry import PROVIDER_RETRY
from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.errors import ConfigError, ProviderError, RecordingNotFound, StateError, ToolError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolActivity
from open_scaffold.domain.outputs import REPAIR_REQUEST, read_output
from open_scaffold.domain.text import storable
from open_scaffold.domain.usage import usage_of
from open_scaffold.domain.values import plain
from open_scaffold.engine.calls.budgets import budgets_over, check_budgets
from open_scaffold.engine.calls.compaction import made_by_another, smaller_window, sum_up, summary_request, to_sum_up
from open_scaffold.engine.calls.steps import elapsed_ms
from open_scaffold.engine.calls.tools import approvals, tools_of, truncate_for_model
from open_scaffold.engine.containment import contained
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.failures import report, retry_at, work_error
from open_scaffold.engine.machine.histories import KnownHistory
from open_scaffold.engine.machine.open_calls import AgentCall
from open_scaffold.engine.machine.summaries import conversation_of
from open_scaffold.engine.machine.user_code import setting
from open_scaffold.engine.models.replies import Tap
from open_scaffold.engine.models.server_additions import request_to_send
from open_scaffold.engine.models.turns import Turn
from open_scaffold.services.provider import Stream

MAX_REPAIRS = 2
"""How often output that does not fit its type is sent back."""


async def run_turn(session: Session, call: AgentCall) -> Decision:
    context = session.decision_context()
    agent: Agent[Any] = context.work(call)
    assert call.prompt is not None
    known = context.histories.of(call.name, call.item, len(call.prompt.messages) + len(call.messages))
    began, conversation, request = time.perf_counter(), conversation_of(session.cursor, call, known), None
    turn_id, has_fallback = ids.turn(call.id, call.turn), call.fallbacks + 1 < len(call.models)
    try:
        with contained():
            tools = await tools_of(session, agent, call)
            request = ModelRequest(
                agent=agent.name,
                model=call.model or "",
                system=conversation.system,
                messages=conversation.sent,
                tools=[tool.spec for tool in tools.values()],
                output_schema=agent.output_schema,
                options=_options(
                    dict(setting("options", agent.options, *context.arguments(call)) or {}), call.model or ""
                ),
            )
            del context  # An error's traceback keeps this frame, and would keep that moment's cursor with it.
            if agent.compact and (count := to_sum_up(agent.compact, call, conversation, request)):
                if shared := await made_by_another(session, call, conversation):
                    return Decision(shared)
                # The agent's next model is no help where the summary has a model of its own.
                has_fallback = has_fallback and agent.compact.model is None
                request = summary_request(agent.compact, call, conversation, count)
                send = partial(_send, session, call, ids.inner(turn_id, count), {}, lambda piece: None, has_fallback)
                return Decision(await sum_up(session, agent.compact, call, conversation, count, request, send))
            stream = _stream(session, call)
            reply, key = await _send(session, call, turn_id, tools, stream, has_fallback, request, known)
            return Decision(_outcome(agent, call, tools, reply, key, elapsed_ms(began)))
    except Exception as cause:
        too_long = isinstance(cause, ProviderError) and cause.code == "CONTEXT_EXCEEDED"
        window = smaller_window(call, conversation, request) if agent.compact and request and too_long else None
        return _failure(session, agent, call, cause, window, has_fallback)


async def _send(
    session: Session,
    call: AgentCall,
    turn_id: str,
    tools: Mapping[str, Tool],
    stream: Stream,
    has_fallback: bool,
    request: ModelRequest,
    known: KnownHistory | None = None,
) -> tuple[Reply, str]:
    """Gives the reply, and the request's key among the recordings."""
    context, models = session.decision_context(), session.resources.models
    timeout = setting("timeout", context.work(call).timeout, *context.arguments(call))
    del context  # As in `run_turn`.
    occurrence = partial(_occurrence, session, turn_id)
    turn = Turn(
        request=await request_to_send(models.recordings, request, tools.values(), occurrence),
        stream=Tap(stream),
        session_id=session.id,
        call=call.id,
        take=session.id,
        order=ids.order_of(turn_id),
        occurrence=occurrence,
        admit=partial(check_budgets, session),
        timeout=optional_seconds(f"Agent {call.name!r}", "timeout", timeout),
        budgets=await budgets_over(session),
        has_fallback=has_fallback,
        known=known or KnownHistory(),
    )
    session.on_request(call, turn.request)
    try:
        return await models.complete(turn), turn.key
    except ProviderError as error:
        error.details["request"] = turn.key  # By this, a backtest knows a request that failed.
        raise


def _options(given: Mapping[str, Any], model: str) -> dict[str, Any]:
    """Options under a model's name are for that model alone, as one host refuses another's."""
    own = {name: value for name, value in given.items() if ":" in str(name) and isinstance(value, Mapping)}
    return {**{name: value for name, value in given.items() if name not in own}, **own.get(model, {})}


def _failure(
    session: Session, agent: Agent[Any], call: AgentCall, cause: Exception, window: int | None, has_fallback: bool
) -> Decision:
    error, now = work_error(agent, call.item, cause), session.log.clock.now()
    retried = ev.AgentRetried(call.id, agent.name, error.to_dict(), call.starts, now, usage_of(cause), call.item)
    is_models_fault = (
        isinstance(cause, ProviderError | RecordingNotFound | ConfigError) and error.code != "UNPRICED_MODEL"
    )
    if window is not None or (is_models_fault and has_fallback):
        report(session.id, error, call.failures + 1, now)
        return Decision(replace(retried, window=window, fallback=window is None))
    if is_models_fault and not error.retryable and (fault := call.passing_fault):
        # The last model will fail again, but an earlier one of the list may not.
        cause = ProviderError(fault["code"], retryable=True, details=fault.get("details"))
    # A server of tools that is out of reach is a network fault like any other.
    policy = agent.retry or (PROVIDER_RETRY if isinstance(cause, ToolError) else None)
    wake_at = retry_at(policy, call.failures + 1, cause, now)
    report(session.id, error, call.failures + 1, wake_at)
    if wake_at is not None:
        return Decision(replace(retried, wake_at=wake_at))
    return Decision(
        ev.AgentFailed(call.id, agent.name, retried.error, call.starts, retried.usage, call.item), error=error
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
        "model": reply.model,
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
    if agent.check is not None:
        return ev.AgentReplied(call.id, agent.name, text, output=output, shape=shape, **shared)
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
        if isinstance(piece, ToolActivity) and call.id in session.cursor.calls:
            session.emit(Decision(_external_tool(call, piece), caused_by=call.event_id))
            session.commit_soon()
        elif isinstance(piece, StreamChunk) and piece.delta:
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
