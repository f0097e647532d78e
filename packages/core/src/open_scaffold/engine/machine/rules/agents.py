"""The rules for agents and their tools."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.edits import apply_edits
from open_scaffold.domain.messages import Message
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.open_calls import AgentCall, ToolRun
from open_scaffold.engine.machine.rules.changes import (
    after_turn,
    agent_call,
    begun,
    finished,
    with_call,
    with_usage,
    without_calls_below,
)


def on_agent_started(cursor: Cursor, started: ev.AgentStarted, event_id: str) -> Cursor:
    cursor = begun(cursor, AgentCall(id=started.call, name=started.agent, event_id=event_id, item=started.item))
    call = agent_call(cursor, started.call)
    if started.prompt is not None:
        prompt = msgspec.json.encode(started.prompt).decode()
    elif started.edits is not None:
        prompt = apply_edits(cursor.prompts[started.agent], started.edits)
    else:
        return with_call(cursor, replace(call, model=started.model, starts=started.attempt))
    call = replace(call, model=started.model, starts=started.attempt, prompt=prompt)
    return replace(cursor, calls=cursor.calls.set(call.id, call), prompts=cursor.prompts.set(started.agent, prompt))


def on_agent_continued(cursor: Cursor, continued: ev.AgentContinued, event_id: str) -> Cursor:
    call = cursor.calls[continued.call]
    call = replace(call, event_id=event_id, wake_at=None, model=continued.model, starts=continued.attempt)
    return with_call(cursor, call)


def on_agent_replied(cursor: Cursor, reply: ev.AgentReplied, event_id: str) -> Cursor:
    before = agent_call(cursor, reply.call)
    said = Message("assistant", reply.text, reply.tool_calls, provider_data=reply.provider_data)
    call = replace(after_turn(before, said, reply), turn=before.turn + 1, starts=0, failures=0)
    cursor = with_usage(cursor, reply.usage)
    if reply.feedback is not None:
        messages = call.messages.append(Message("user", reply.feedback))
        return with_call(cursor, replace(call, messages=messages, repairs=call.repairs + 1))
    schemas = {approval.index: approval.schema for approval in reply.approvals}
    for index, request in enumerate(reply.tool_calls):
        run = ToolRun(
            id=ids.tool(call.id, before.turn, index),
            name=request.name,
            event_id=event_id,
            item=call.item,
            owner=call.id,
            request=request,
            message=len(call.messages) + index,
            approval_schema=schemas.get(index),
        )
        cursor = with_call(cursor, run)
    tools = tuple(ids.tool(call.id, before.turn, index) for index in range(len(reply.tool_calls)))
    # Results finish in any order, so each has its place kept.
    messages = call.messages.extend(Message("tool", "", tool_call_id=request.id) for request in reply.tool_calls)
    call = replace(call, messages=messages, tools=tools, tool_turns=call.tool_turns + 1)
    return with_call(cursor, call)


def on_agent_completed(cursor: Cursor, completed: ev.AgentCompleted, event_id: str) -> Cursor:
    text = completed.output if completed.text is None else completed.text
    said = Message("assistant", text, provider_data=completed.provider_data)
    call = replace(after_turn(agent_call(cursor, completed.call), said, completed), prompt=None)
    return finished(with_usage(cursor, completed.usage), Outcome(call, event_id, completed.output, completed.shape))


def on_tool_called(cursor: Cursor, called: ev.ToolCalled, event_id: str) -> Cursor:
    if called.external:
        return cursor
    return with_call(cursor, replace(cursor.calls[called.call], event_id=event_id, wake_at=None, suspended=False))


def on_tool_finished(cursor: Cursor, result: ev.ToolResult, _: str) -> Cursor:
    if result.external:
        return cursor
    run = cursor.calls[result.call]
    assert isinstance(run, ToolRun)
    owner = agent_call(cursor, run.owner)
    message = Message("tool", result.content, tool_call_id=run.request.id, is_error=result.is_error)
    owner = replace(
        owner, messages=owner.messages.set(run.message, message), tools=tuple(id for id in owner.tools if id != run.id)
    )
    cursor = without_calls_below(cursor, run)
    return replace(cursor, calls=cursor.calls.remove(run.id).set(owner.id, owner))
