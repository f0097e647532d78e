"""One attempt of a tool call. Whatever goes wrong with it is told to the model, and fails nothing."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.retry import PROVIDER_RETRY, Retry
from open_scaffold.domain.definitions.tools import Tool, as_tools, by_name
from open_scaffold.domain.definitions.work import Agent, return_type
from open_scaffold.domain.errors import BudgetExceeded, ScaffoldError, StateError, ToolError, caused, describe, suggest
from open_scaffold.domain.messages import File, Image, Part, Text, ToolCall
from open_scaffold.domain.state import to_json
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import plain, store_undeclared, store_value
from open_scaffold.engine.calls.invoking import invoke
from open_scaffold.engine.calls.steps import elapsed_ms
from open_scaffold.engine.calls.subagents import run_subagent, stop_runaway
from open_scaffold.engine.containment import contained
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.failures import report, retry_at
from open_scaffold.engine.machine.open_calls import Call, ToolRun
from open_scaffold.engine.machine.turns import ask_approval
from open_scaffold.engine.machine.user_code import callback, with_origin

logger = logging.getLogger("open_scaffold")

MAX_RESULT_CHARACTERS = 200_000
"""A longer result is cut, with a note: it would crowd everything else out of the model's context."""
MAX_ATTACHMENT_CHARACTERS = 20_000_000
"""For all of a result's images and files together, as URLs: about 15 MB of data."""


async def tools_of(session: Session, agent: Agent[Any], call: Call) -> Mapping[str, Tool]:
    given, where = agent.tools, f"Agent {agent.name!r}"
    if callable(given):
        given = as_tools(where, callback("tools", given, *session.decision_context().arguments(call)))
    if isinstance(call, ToolRun):  # a function runs even while another tool's server is down
        given = [each for each in given if isinstance(each, Tool) and each.name == call.name] or given
    tools: list[Tool] = []
    for each in given:
        tools += [each] if isinstance(each, Tool) else await session.resources.toolsets.tools(each)  # type: ignore[arg-type]
    return by_name(where, tools)


def approvals(tools: Mapping[str, Tool], requests: Sequence[ToolCall]) -> list[ev.Approval]:
    """Nobody is asked about a call that cannot run."""
    needed = []
    for index, request in enumerate(requests):
        if request.name in tools and tools[request.name].approval is False:
            continue
        try:
            tool, keywords = bind(tools, request.name, request.arguments)
        except ToolError:
            continue
        if _needs_approval(tool, keywords):
            needed.append(ev.Approval(index, tool.spec.parameters, tool.approval_timeout))
    return needed


def _needs_approval(tool: Tool, keywords: dict[str, Any]) -> bool:
    try:
        return callback("approval", tool.needs_approval, keywords)
    except Exception:
        logger.exception("The approval rule of tool %r raised, so a person is asked.", tool.name)
        return True


def _may_have_changed(session: Session, agent: Agent[Any], run: ToolRun, tool: Tool) -> bool:
    """Since the model's reply, when the tool's rule was consulted."""
    replied_in, called_in = (ids.writer_of(call.event_id) for call in (session.cursor.calls[run.owner], run))
    return replied_in != called_in or callable(agent.tools) or tool not in agent.tools


async def run_tool(session: Session, run: ToolRun, tools: Mapping[str, Tool] | None = None) -> Decision:
    agent = session.decision_context().work(run)
    began = time.perf_counter()
    retry: Retry | None = PROVIDER_RETRY  # until the tool itself runs, only reaching its server can be retried
    is_subagent = False
    try:
        tool, keywords = bind(await tools_of(session, agent, run) if tools is None else tools, run.name, run.arguments)
        if run.decision is None and _may_have_changed(session, agent, run, tool) and _needs_approval(tool, keywords):
            return ask_approval(session.decision_context(), run, tool.spec.parameters, tool.approval_timeout)
        retry, is_subagent = tool.retry, tool.child is not None
        if tool.child is None:
            value = await invoke(session, run, tool.run, (), keywords, tool.timeout)
        else:
            stop_runaway(session, run, tool.child.name)
            value = await invoke(session, run, run_subagent, (tool, keywords), {}, tool.timeout)
    except BudgetExceeded:
        raise
    except Exception as cause:
        attempt, code = run.failures + 1, cause.code if isinstance(cause, ScaffoldError) else None
        error = with_origin(caused(ToolError(f"Tool {run.name!r} failed: {describe(cause)}", code=code), cause))
        wake_at = retry_at(retry, attempt, cause, session.log.clock.now())
        if wake_at is None and not isinstance(cause, ToolError):  # The session goes on, so this could go unnoticed.
            # A child's error is rebuilt from its log, so its traceback would show only the engine.
            traced = None if is_subagent and isinstance(cause, ScaffoldError) else cause
            logger.warning("Session %s: %s (The model was told.)", session.id, error, exc_info=traced)
        else:
            report(session.id, error, attempt, wake_at)
        if wake_at is not None:
            return Decision(ev.ToolRetried(run.id, run.name, error.to_dict(), attempt, wake_at, is_subagent))
        return _result(
            run, truncate_for_model(cause.message if isinstance(cause, ToolError) else error.message), True, began
        )
    try:
        result = _result(run, callback("its type", _content, value), False, began).payload
        return Decision(replace(result, **callback("its type", kept_values, session, agent, tool, value)))
    except Exception as refusal:
        logger.warning("Session %s: the result of tool %r cannot be stored: %s", session.id, run.name, refusal)
        return _result(
            run, f"The tool ran, but its result cannot be stored: {truncate_for_model(describe(refusal))}", True, began
        )


def kept_values(session: Session, agent: Agent[Any], tool: Tool, value: Any) -> dict[str, Any]:
    """The model is told of a result in text. An `update` and a final tool's agent need the value itself."""
    kept, known = {}, session.workflow.known_types
    if tool.update is not None:
        kept["update"] = store_value(value, return_type(tool.run), known, "the result")
    if tool.final and agent.output is str:
        kept["final"] = (storable(value), None) if type(value) is str else store_undeclared(value, known, "the result")
    elif tool.final:
        kept["final"] = store_value(value, agent.output, known, "the result")
    return kept


def truncate_for_model(text: str, room: int = MAX_RESULT_CHARACTERS) -> str:
    kept = str.__getitem__(text, slice(room))  # a plain str, also from a subclass
    if len(text) > room:
        kept += f"\n[Cut: the whole result has {len(text):,} characters. Ask for less.]"
    return storable(kept)


def bind(tools: Mapping[str, Tool], name: str, arguments: dict[str, Any] | str) -> tuple[Tool, dict[str, Any]]:
    if name not in tools:
        raise ToolError(f"There is no tool {name!r}. {suggest(name, tools)}", code="UNKNOWN_TOOL")
    if isinstance(arguments, str):
        raise ToolError(f"The arguments are not a JSON object: {arguments[:500]}", code="INVALID_ARGUMENTS")
    try:
        with contained():
            return tools[name], tools[name].parse(arguments)
    except Exception as error:
        raise ToolError(f"Wrong arguments: {describe(error)}", code="INVALID_ARGUMENTS") from error


def _content(value: Any) -> str | list[Part]:
    if isinstance(value, str):
        return truncate_for_model(value)
    parts = [value] if isinstance(value, Part) else value
    if isinstance(parts, list | tuple) and any(isinstance(part, Part) for part in parts):
        return _parts(parts)
    return truncate_for_model(_as_text(value))


def _parts(given: Sequence[Any]) -> list[Part]:
    if sum(len(part.url) for part in given if isinstance(part, Image | File)) > MAX_ATTACHMENT_CHARACTERS:
        raise StateError(
            f"Its images and files are longer than {MAX_ATTACHMENT_CHARACTERS:,} characters. Ask for less."
        )
    parts: list[Part] = []
    room = MAX_RESULT_CHARACTERS
    for part in given:
        if isinstance(part, Image | File):
            # msgspec checks nothing when a part is made, and a field of the wrong type would make the log unreadable.
            parts.append(msgspec.convert(to_json(part, type(part), where="an attachment"), type(part)))
        elif room >= 0:
            text = _as_text(part.text if isinstance(part, Text) else part)
            parts.append(Text(truncate_for_model(text, room)))
            room -= len(text)
    return parts


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(plain(value, "the result", gaps=True)).decode()


def _result(run: ToolRun, content: str | list[Part], is_error: bool, began: float) -> Decision:
    if run.arguments != run.request.arguments:
        note = f"[A person changed the arguments to {msgspec.json.encode(run.arguments).decode()}.]"
        content = f"{content}\n{note}" if isinstance(content, str) else [*content, Text(note)]
    return Decision(ev.ToolResult(run.id, run.name, content, is_error, elapsed_ms(began)))
