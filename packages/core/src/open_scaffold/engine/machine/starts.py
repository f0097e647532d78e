"""For each kind of work, the event that starts a call, for the first time or again."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.work import Agent, resolve
from open_scaffold.domain.edits import edits_between
from open_scaffold.domain.errors import AgentError, DefinitionError, ScaffoldError
from open_scaffold.domain.messages import Prompt
from open_scaffold.domain.prompts import as_messages, input_as_prompt, not_messages
from open_scaffold.domain.questions import Deny
from open_scaffold.domain.state import to_json
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import plain, store_value
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.failures import work_error
from open_scaffold.engine.machine.open_calls import RECORDS, AgentCall, Call, ChildCall, StepCall, ToolRun
from open_scaffold.engine.machine.user_code import callback, setting

STARTS = (ev.StepStarted, ev.AgentStarted, ev.AgentContinued, ev.ToolCalled, ev.ChildStarted, ev.ChildResumed)
"""Once one of these is committed, its call is given a task."""

_ALWAYS_WHOLE = 512
"""A prompt of up to this many characters is logged whole, which is easier to read."""

decode_prompt = msgspec.json.Decoder(Prompt).decode


def start_slot(context: DecisionContext, slot: int) -> Decision:
    current_round, works = context.cursor.round, context.phase.works
    work = works[slot % len(works)]
    item = slot // current_round.fanout.width if current_round.fanout else None
    call = RECORDS[work.kind](id=ids.work(current_round.number, slot), name=work.name, item=item)
    return context.kinds[work.kind].start(context, call)


def restart(context: DecisionContext, call: Call) -> Decision:
    """For a call that is open and ready, and that no task is running."""
    return replace(context.kinds[call.kind].start(context, call), caused_by=call.event_id)


def start_step(context: DecisionContext, call: StepCall) -> Decision:
    return Decision(ev.StepStarted(call.id, call.name, call.item, call.failures + 1))


def start_tool(context: DecisionContext, run: ToolRun) -> Decision:
    if isinstance(run.decision, Deny):
        reason = f" The reason: {run.decision.reason}" if run.decision.reason else ""
        return Decision(ev.ToolResult(run.id, run.name, f"A person denied this call, so it did not run.{reason}", True))
    if run.approval_schema is not None and run.decision is None:
        return ask_approval(context.cursor, run, run.approval_schema)
    # The arguments are copied, so that a reader who edits the event does not change what the tool is given.
    return Decision(ev.ToolCalled(run.id, run.name, copy.deepcopy(run.arguments), run.failures + 1))


def ask_approval(cursor: Cursor, run: ToolRun, schema: dict[str, Any]) -> Decision:
    id = ids.question(cursor.origin, cursor.length)
    prompt = f"Allow {run.name} with {msgspec.json.encode(run.arguments).decode()}?"
    data = {"tool": run.name, "arguments": copy.deepcopy(run.arguments)}
    return Decision(ev.InputRequested(id, "approval", prompt, schema=schema, data=data, call=run.id))


def start_turn(context: DecisionContext, call: AgentCall) -> Decision:
    agent: Agent[Any] = context.work(call)
    # Unlike a step's, this attempt also counts a start that a crash cut short, so no two streams share a number.
    attempt = call.starts + 1
    try:
        model = context.model or call.model or _model(agent, context.arguments(call))
        started = ev.AgentStarted(call.id, agent.name, model, None, None, call.item, attempt)
        if call.prompt is None:
            text = _prompt_text(agent, context.arguments(call), context.input(call))
            return Decision(_with_prompt(context.cursor, started, text))
        if call.turn == 1:
            return Decision(started)
        if call.tool_turns >= agent.max_turns:
            raise AgentError(
                f"it still wanted tools after max_turns={agent.max_turns}. Raise it and resume.", code="MAX_TURNS"
            )
        return Decision(ev.AgentContinued(call.id, agent.name, model, call.turn, call.item, attempt))
    except Exception as cause:
        error = work_error(agent, call.item, cause)
        return Decision(ev.AgentFailed(call.id, agent.name, error.to_dict(), attempt, item=call.item), error=error)


def _model(agent: Agent[Any], arguments: tuple[Any, ...]) -> str:
    model = setting("model", agent.model, *arguments)
    if not isinstance(model, str):
        raise DefinitionError(f"model gave {model!r}, not text such as 'openai:gpt-6.1-terra'.")
    return storable(model)


def _with_prompt(cursor: Cursor, started: ev.AgentStarted, text: str) -> ev.AgentStarted:
    try:
        prompt = decode_prompt(text)
    except msgspec.ValidationError as error:
        raise not_messages(error) from None
    if not prompt.messages:
        raise DefinitionError("prompt gave no messages.")
    if len(text) > _ALWAYS_WHOLE and (last := cursor.prompts.get(started.agent)):
        edits = edits_between(last, text)
        if any(not isinstance(edit, str) and edit[1] > 64 for edit in edits):
            return replace(started, edits=edits)
    return replace(started, prompt=prompt)


def _prompt_text(agent: Agent[Any], arguments: tuple[Any, ...], input: Any) -> str:
    """The prompt as JSON, exactly as the fold will write it."""
    given = setting("prompt", agent.prompt, *arguments)
    if input is not None:
        given = input_as_prompt(input) if given is None else [*as_messages(given), *as_messages(input_as_prompt(input))]
    elif agent.prompt is None:
        raise DefinitionError("it has no prompt, and was given no input. Give it one or the other.")
    system = to_json(setting("system", agent.system, *arguments), str | None, where="the system prompt")
    given = callback("prompt", list, given) if isinstance(given, Iterator) else given
    try:
        return msgspec.json.encode(Prompt(as_messages(given), system)).decode()
    except UnicodeEncodeError:
        return msgspec.json.encode(Prompt(as_messages(plain(given, "the prompt")), system)).decode()


def start_child(context: DecisionContext, call: ChildCall) -> Decision:
    if call.session_id:
        return Decision(ev.ChildResumed(call.id))
    subflow, where = context.work(call), f"the input of {call.name!r}"
    try:
        given = context.callback(where, resolve, subflow.input, *context.arguments(call))
        data, shape = (None, None)
        if given is not None:
            data, shape = store_value(given, subflow.workflow.input, context.workflow.known_types, where)
    except ScaffoldError as error:
        return Decision(ev.ChildFailed(call.id, call.name, error.to_dict(), call.item), error=error)
    id = ids.child_session(context.session_id, context.cursor.origin, call.id)
    return Decision(ev.ChildStarted(call.id, call.name, id, data, shape, call.item))
