"""One attempt of a tool call. Whatever goes wrong with it is told to the model, and fails nothing."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.tools import Tool, as_tools, by_name
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.errors import ToolError, caused, describe, suggest
from open_scaffold.domain.messages import Image, Text, ToolCall
from open_scaffold.domain.state import to_json
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import plain
from open_scaffold.engine.cursor import Call, ToolRun
from open_scaffold.engine.failures import retry_at
from open_scaffold.engine.invoking import invoke
from open_scaffold.engine.scene import Move
from open_scaffold.engine.session import Session
from open_scaffold.engine.steps import elapsed_ms

logger = logging.getLogger("open_scaffold")

MAX_RESULT_CHARACTERS = 200_000
"""A longer result is cut, with a note: it would crowd everything else out of the model's context."""


async def tools_of(session: Session, agent: Agent[Any], call: Call) -> Mapping[str, Tool]:
    given, where = agent.tools, f"Agent {agent.name!r}"
    if callable(given):
        scene = session.scene()
        given = as_tools(where, given(scene.state, *scene.item(call.item)))
    tools: list[Tool] = []
    for each in given:
        tools += [each] if isinstance(each, Tool) else await session.runtime.toolsets.tools(each)  # type: ignore[arg-type]
    return by_name(where, tools)


def approvals(tools: Mapping[str, Tool], requests: Sequence[ToolCall]) -> list[ev.Approval]:
    """Nobody is asked about a call that cannot run. Where the rule itself raises, a person is asked."""
    needed = []
    for index, request in enumerate(requests):
        try:
            tool, keywords = _bind(tools, request.name, request.arguments)
        except ToolError:
            continue
        try:
            if not tool.needs_approval(keywords):
                continue
        except Exception:
            logger.exception("The approval rule of tool %r raised, so a person is asked.", tool.name)
        needed.append(ev.Approval(index, tool.spec.parameters))
    return needed


async def run_tool(session: Session, run: ToolRun) -> Move:
    agent = session.scene().work(run.slot)
    assert isinstance(agent, Agent)
    began, tool = time.perf_counter(), None
    try:
        tool, keywords = _bind(await tools_of(session, agent, run), run.name, run.arguments)
        value = await invoke(session, run, tool.run, (), keywords, tool.timeout)
    except Exception as cause:
        attempt = run.failures + 1
        error = (
            cause if isinstance(cause, ToolError) else caused(ToolError(f"The tool failed: {describe(cause)}"), cause)
        )
        if tool is not None and (wake_at := retry_at(tool.retry, attempt, cause, session.runtime.clock.now())):
            return Move(ev.ToolRetried(run.id, run.name, error.to_dict(), attempt, wake_at))
        logger.info("Tool %r failed in session %s.", run.name, session.id, exc_info=cause)
        return _result(run, told(error.message), True, began)
    try:
        return _result(run, _content(value), False, began)
    except Exception as refusal:
        return _result(run, f"The tool ran, but its result cannot be stored: {told(describe(refusal))}", True, began)


def told(text: str) -> str:
    if len(text) > MAX_RESULT_CHARACTERS:
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n[Cut: the whole result has {len(text):,} characters. Ask for less.]"
    return storable(text)


def _bind(tools: Mapping[str, Tool], name: str, arguments: dict[str, Any] | str) -> tuple[Tool, dict[str, Any]]:
    if name not in tools:
        raise ToolError(f"There is no tool {name!r}. {suggest(name, tools)}", code="UNKNOWN_TOOL")
    if isinstance(arguments, str):
        raise ToolError(f"The arguments are not a JSON object: {arguments[:500]}", code="INVALID_ARGUMENTS")
    try:
        return tools[name], tools[name].parse(arguments)
    except Exception as error:
        raise ToolError(f"Wrong arguments. {describe(error)}", code="INVALID_ARGUMENTS") from error


def _content(value: Any) -> str | list[Text | Image]:
    if isinstance(value, str):
        return told(value)
    parts = [value] if isinstance(value, Text | Image) else value
    if isinstance(parts, list) and parts and all(isinstance(part, Text | Image) for part in parts):
        return [
            Text(told(part.text)) if isinstance(part, Text) else Image(to_json(part.url, str, where="an image"))
            for part in parts
        ]
    return told(msgspec.json.encode(plain(value, "the result")).decode())


def _result(run: ToolRun, content: str | list[Text | Image], is_error: bool, began: float) -> Move:
    if run.arguments != run.request.arguments:
        note = f"[A person changed the arguments to {msgspec.json.encode(run.arguments).decode()}.]"
        content = f"{content}\n{note}" if isinstance(content, str) else [*content, Text(note)]
    return Move(ev.ToolResult(run.id, run.name, content, is_error, elapsed_ms(began)))
