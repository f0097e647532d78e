"""The event that starts a call, for the first time or again. No I/O."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.work import Agent, Step, Subflow, resolve
from open_scaffold.domain.edits import edits_between
from open_scaffold.domain.errors import AgentError, DefinitionError, ScaffoldError
from open_scaffold.domain.messages import Prompt
from open_scaffold.domain.prompts import as_messages, not_messages
from open_scaffold.domain.questions import Deny
from open_scaffold.domain.state import to_json
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import plain, store_value
from open_scaffold.engine.asking import question_id
from open_scaffold.engine.cursor import AgentCall, Call, ChildCall, Cursor, ToolRun
from open_scaffold.engine.failures import work_error
from open_scaffold.engine.scene import Move, Scene
from open_scaffold.engine.user_code import callback, setting

STARTS = (ev.StepStarted, ev.AgentStarted, ev.AgentContinued, ev.ToolCalled, ev.ChildStarted, ev.ChildResumed)

_ALWAYS_WHOLE = 512
"""A prompt of up to this many characters is logged whole, which is easier to read."""

decode_prompt = msgspec.json.Decoder(Prompt).decode


def start(scene: Scene, slot: int, earlier: Call | None = None) -> Move:
    now, work = scene.cursor.round, scene.work(slot)
    call = f"{now.number}.{slot}"
    item = slot // now.fanout.width if now.fanout else None
    if isinstance(work, Step):
        return Move(ev.StepStarted(call, work.name, item, earlier.failures + 1 if earlier else 1))
    if isinstance(work, Agent):
        return _start_turn(scene, work, call, item, earlier if isinstance(earlier, AgentCall) else None)
    if isinstance(earlier, ChildCall) and earlier.session_id:
        return Move(ev.ChildResumed(call))
    return _start_child(scene, work, call, item)


def restart(scene: Scene, call: Call) -> Move:
    """For a call that is open and ready, and that no task is running."""
    move = _start_tool(scene, call) if isinstance(call, ToolRun) else start(scene, call.slot, call)
    return msgspec.structs.replace(move, caused_by=call.event_id)


def _start_tool(scene: Scene, run: ToolRun) -> Move:
    if isinstance(run.decision, Deny):
        reason = f" The reason: {run.decision.reason}" if run.decision.reason else ""
        return Move(ev.ToolResult(run.id, run.name, f"A person denied this call, so it did not run.{reason}", True))
    if run.approval_schema is not None and run.decision is None:
        return ask_approval(scene.cursor, run, run.approval_schema)
    # Copies, here and in the question: a reader that edits an event must not change what the tool is given.
    return Move(ev.ToolCalled(run.id, run.name, copy.deepcopy(run.arguments), run.failures + 1))


def ask_approval(cursor: Cursor, run: ToolRun, schema: dict[str, Any]) -> Move:
    prompt = f"Allow {run.name} with {msgspec.json.encode(run.arguments).decode()}?"
    data = {"tool": run.name, "arguments": copy.deepcopy(run.arguments)}
    return Move(ev.InputRequested(question_id(cursor), "approval", prompt, schema=schema, data=data, call=run.id))


def _start_turn(scene: Scene, agent: Agent[Any], call: str, item: int | None, earlier: AgentCall | None) -> Move:
    # Unlike a step's, this attempt also counts a start that a crash cut short, so no two streams share a number.
    attempt = earlier.starts + 1 if earlier else 1
    try:
        arguments = (scene.state, *scene.item(item))
        model = scene.model or (earlier and earlier.model) or _model(agent, arguments)
        if earlier is None or earlier.prompt is None:
            return Move(_with_prompt(scene, agent, ev.AgentStarted(call, agent.name, model, None, None, item, attempt)))
        if earlier.turn == 1:
            return Move(ev.AgentStarted(call, agent.name, model, None, None, item, attempt))
        if earlier.tool_turns >= agent.max_turns:
            raise AgentError(
                f"it still wanted tools after max_turns={agent.max_turns}. Raise it and resume.", code="MAX_TURNS"
            )
        return Move(ev.AgentContinued(call, agent.name, model, earlier.turn, item, attempt))
    except Exception as cause:
        error = work_error(agent, item, cause)
        return Move(ev.AgentFailed(call, agent.name, error.to_dict(), attempt, item=item), error=error)


def _model(agent: Agent[Any], arguments: tuple[Any, ...]) -> str:
    model = setting("model", agent.model, *arguments)
    if not isinstance(model, str):
        raise DefinitionError(f"model gave {model!r}, not text such as 'openai:gpt-6.1-terra'.")
    return storable(model)


def _with_prompt(scene: Scene, agent: Agent[Any], started: ev.AgentStarted) -> ev.AgentStarted:
    text = _prompt_text(agent, (scene.state, *scene.item(started.item)))
    try:
        prompt = decode_prompt(text)
    except msgspec.ValidationError as error:
        raise not_messages(error) from None
    if not prompt.messages:
        raise DefinitionError("prompt gave no messages.")
    if len(text) > _ALWAYS_WHOLE and (last := scene.cursor.prompts.get(agent.name)):
        edits = edits_between(last, text)
        if any(not isinstance(edit, str) and edit[1] > 64 for edit in edits):
            return msgspec.structs.replace(started, edits=edits)
    return msgspec.structs.replace(started, prompt=prompt)


def _prompt_text(agent: Agent[Any], arguments: tuple[Any, ...]) -> str:
    """The prompt as JSON, exactly as the fold will write it."""
    given = setting("prompt", agent.prompt, *arguments)
    system = to_json(setting("system", agent.system, *arguments), str | None, where="the system prompt")
    given = callback("prompt", list, given) if isinstance(given, Iterator) else given
    try:
        return msgspec.json.encode(Prompt(as_messages(given), system)).decode()
    except UnicodeEncodeError:
        return msgspec.json.encode(Prompt(as_messages(plain(given, "the prompt")), system)).decode()


def _start_child(scene: Scene, subflow: Subflow[Any], call: str, item: int | None) -> Move:
    child = subflow.workflow
    try:
        given = scene.call(f"the input of {child.name!r}", resolve, subflow.input, scene.state, *scene.item(item))
        data, shape = (None, None)
        if given is not None:
            data, shape = store_value(given, child.input, scene.workflow.known_types, f"the input of {child.name!r}")
    except ScaffoldError as error:
        return Move(ev.ChildFailed(call, child.name, error.to_dict(), item), error=error)
    id = hashlib.sha256(f"{scene.session_id}:{scene.cursor.origin}:{call}".encode()).hexdigest()[:32]
    return Move(ev.ChildStarted(call, child.name, id, data, shape, item))
