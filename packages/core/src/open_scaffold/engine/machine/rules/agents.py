"""The rules for agents and their tools."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.messages import Message
from open_scaffold.domain.prompt_text import PromptText
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.open_calls import AgentCall, Call, CheckCall, Proposal, Summary, ToolRun, ToolUpdate
from open_scaffold.engine.machine.rules.changes import (
    agent_call,
    begun,
    finished,
    with_call,
    with_usage,
    without_calls_below,
)
from open_scaffold.engine.machine.rules.children import on_passed_up

_KEPT_SUMMARIES = 256
_KEPT_REPLACED = 16
"""These serve a history that is cut back, or a call that lags behind the others."""


def on_agent_started(cursor: Cursor, started: ev.AgentStarted, event_id: str) -> Cursor:
    cursor = begun(cursor, AgentCall(id=started.call, name=started.agent, event_id=event_id, item=started.item))
    call = _sent(cursor, started)
    if started.prompt is not None:
        prompt = PromptText.of(started.prompt)
    elif started.edits is not None:
        prompt = cursor.prompts[started.agent].edited(started.edits)
    else:
        return with_call(cursor, call)
    calls = cursor.calls.set(call.id, replace(call, prompt=prompt))
    return replace(cursor, calls=calls, prompts=cursor.prompts.set(started.agent, prompt))


def on_agent_continued(cursor: Cursor, continued: ev.AgentContinued, event_id: str) -> Cursor:
    call = _sent(cursor, continued)
    return with_call(cursor, replace(call, event_id=event_id, wake_at=None))


def _sent(cursor: Cursor, turn: ev.AgentStarted | ev.AgentContinued) -> AgentCall:
    call = replace(agent_call(cursor, turn.call), summaries_seen=_latest_summary(cursor))
    models = tuple(turn.models or [turn.model])
    return replace(call, model=turn.model, models=models, starts=turn.attempt, streamed="", compacts=turn.compacts)


def on_text(cursor: Cursor, delta: ev.TextDelta, event_id: str) -> Cursor:
    if isinstance(call := cursor.calls.get(delta.call), AgentCall):
        return with_call(cursor, replace(call, streamed=call.streamed + delta.delta))
    return on_passed_up(cursor, delta, event_id)


def on_agent_retried(cursor: Cursor, retried: ev.AgentRetried, _: str) -> Cursor:
    call = replace(agent_call(cursor, retried.call), wake_at=retried.wake_at, streamed="")
    if retried.window is not None:
        call = replace(call, window=retried.window)
    elif retried.fallback:
        passing = call.passing_fault or (retried.error if retried.error.get("retryable") else None)
        call = replace(call, fallbacks=call.fallbacks + 1, passing_fault=passing)
    else:
        call = replace(call, failures=call.failures + 1, fallbacks=0, passing_fault=None)
    return with_usage(with_call(cursor, call), retried.usage)


def on_agent_compacted(cursor: Cursor, compacted: ev.AgentCompacted, _: str) -> Cursor:
    call = agent_call(cursor, compacted.call)
    summary = Summary(compacted.count, compacted.digest, compacted.summary, _latest_summary(cursor) + 1)
    # The summary took the place of the turn, so the turn's own attempt is still to come.
    call = replace(_after_reply(call, compacted), summary=summary, starts=call.starts - 1)
    cursor = with_usage(with_call(cursor, call), compacted.usage)
    if compacted.tokens is None:
        return cursor
    known = [replace(each, replaced=True) if each.digest == compacted.replaces else each for each in cursor.summaries]
    current = [each for each in known if not each.replaced][: _KEPT_SUMMARIES - 1]
    replaced = [each for each in known if each.replaced][:_KEPT_REPLACED]
    return replace(cursor, summaries=(summary, *sorted([*current, *replaced], key=lambda each: -each.number)))


def _latest_summary(cursor: Cursor) -> int:
    return cursor.summaries[0].number if cursor.summaries else 0


def on_agent_replied(cursor: Cursor, reply: ev.AgentReplied, event_id: str) -> Cursor:
    before = agent_call(cursor, reply.call)
    messages = before.messages.append(
        Message("assistant", reply.text, reply.tool_calls, provider_data=reply.provider_data)
    )
    call = replace(_after_reply(before, reply), messages=messages, turn=before.turn + 1, starts=0)
    cursor = with_usage(cursor, reply.usage)
    if reply.output is not msgspec.UNSET:
        return with_call(cursor, replace(call, proposal=Proposal(len(messages), reply.output, reply.shape, reply.text)))
    if reply.feedback is not None:
        messages = messages.append(Message("user", reply.feedback))
        return with_call(cursor, replace(call, messages=messages, repairs=call.repairs + 1))
    approvals = {approval.index: approval for approval in reply.approvals}
    tools = tuple(ids.tool(call.id, before.turn, index) for index in range(len(reply.tool_calls)))
    for index, request in enumerate(reply.tool_calls):
        run = ToolRun(
            id=tools[index],
            name=request.name,
            event_id=event_id,
            item=call.item,
            owner=call.id,
            request=request,
            message=len(messages) + index,
        )
        if approval := approvals.get(index):
            run = replace(run, approval_schema=approval.schema, approval_timeout=approval.timeout)
        cursor = with_call(cursor, run)
    # Results finish in any order, so each has its place kept.
    messages = messages.extend(Message("tool", "", tool_call_id=request.id) for request in reply.tool_calls)
    return with_call(cursor, replace(call, messages=messages, tools=tools, tool_turns=call.tool_turns + 1))


def on_agent_completed(cursor: Cursor, completed: ev.AgentCompleted, event_id: str) -> Cursor:
    call = replace(_after_reply(agent_call(cursor, completed.call), completed), prompt=None, proposal=None)
    if call.failed_check is not None:  # The check has since been taken out of the code.
        cursor = without_calls_below(cursor, call)
    if completed.after is None:
        text = completed.output if completed.text is None else completed.text
        said = Message("assistant", text, provider_data=completed.provider_data)
        call = replace(call, messages=call.messages.append(said))
    return finished(with_usage(cursor, completed.usage), Outcome(call, event_id, completed.output, completed.shape))


def _after_reply(call: AgentCall, reply: ev.AgentReplied | ev.AgentCompleted | ev.AgentCompacted) -> AgentCall:
    usage = call.usage + reply.usage if reply.usage else call.usage
    duration_ms = call.duration_ms + reply.duration_ms
    return replace(call, usage=usage, duration_ms=duration_ms, streamed="", failures=0, fallbacks=0, passing_fault=None)


def on_checking(cursor: Cursor, checking: ev.AgentChecking, event_id: str) -> Cursor:
    owner = agent_call(cursor, checking.owner)
    new = CheckCall(id=checking.call, name=checking.agent, item=owner.item, owner=owner.id)
    check = replace(cursor.calls.get(new.id, new), event_id=event_id, suspended=False, parked=False)
    return with_call(with_call(cursor, check), replace(owner, tools=(check.id,), failed_check=None))


def on_checked(cursor: Cursor, checked: ev.AgentChecked, _: str) -> Cursor:
    check = cursor.calls[checked.call]
    if checked.error is not None:
        cursor = with_call(cursor, replace(check, parked=True))
        owner = replace(agent_call(cursor, check.owner or ""), tools=(), failed_check=check.id)
    else:
        cursor, owner = _returned_to_agent(cursor, check)
    assert owner.proposal is not None
    if checked.rejected is None:
        proposal = replace(owner.proposal, passed=checked.error is None, error=checked.error)
        return with_call(cursor, replace(owner, proposal=proposal))
    messages = owner.messages.append(Message("user", checked.rejected))
    return with_call(cursor, replace(owner, messages=messages, proposal=None, rejections=owner.rejections + 1))


def on_tool_called(cursor: Cursor, called: ev.ToolCalled, event_id: str) -> Cursor:
    if called.external:
        return cursor
    return with_call(
        cursor, replace(cursor.calls[called.call], event_id=event_id, wake_at=None, suspended=False, has_begun=True)
    )


def on_tool_finished(cursor: Cursor, result: ev.ToolResult, _: str) -> Cursor:
    if result.external:
        return cursor
    run = cursor.calls[result.call]
    assert isinstance(run, ToolRun)
    cursor, owner = _returned_to_agent(cursor, run)
    message = Message("tool", result.content, tool_call_id=run.request.id, is_error=result.is_error)
    owner = replace(owner, messages=owner.messages.set(run.message, message))
    if result.update is not None:
        updates = (*owner.updates, ToolUpdate(run.message, run.name, *result.update))
        owner = replace(owner, updates=tuple(sorted(updates, key=lambda update: update.message)))
    if result.final is not None and (owner.proposal is None or run.message < owner.proposal.message):
        owner = replace(owner, proposal=Proposal(run.message, *result.final))  # Of several, the first call's stands.
    return with_call(cursor, owner)


def _returned_to_agent(cursor: Cursor, call: Call) -> tuple[Cursor, AgentCall]:
    """The cursor without a tool call or check that has ended, and its agent's record, which is yet to be put back."""
    owner = agent_call(cursor, call.owner or "")
    cursor = without_calls_below(cursor, call)
    others = tuple(id for id in owner.tools if id != call.id)
    return replace(cursor, calls=cursor.calls.remove(call.id)), replace(owner, tools=others)
