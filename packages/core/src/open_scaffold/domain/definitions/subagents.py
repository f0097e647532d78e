"""Tools that run a workflow or an agent as a child session."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

import attrs

from open_scaffold.domain.definitions.durable import empty_state
from open_scaffold.domain.definitions.phases import phase
from open_scaffold.domain.definitions.tools import Arguments, Tool, checked_name, parse_as
from open_scaffold.domain.definitions.updates import assign
from open_scaffold.domain.definitions.work import Agent, check_can_be_child
from open_scaffold.domain.definitions.workflows import Workflow, workflow
from open_scaffold.domain.errors import DefinitionError
from open_scaffold.domain.messages import ToolSpec
from open_scaffold.domain.prompts import as_messages
from open_scaffold.domain.state import field_names, json_schema


def subagent_tool(
    work: Workflow[Any] | Agent[Any], name: str | None, description: str | None, result: Callable[[Any], Any] | None
) -> Tool:
    child = work if isinstance(work, Workflow) else _as_workflow(work)
    check_can_be_child(child)
    called, declared = checked_name(name or child.name), _without_none(child.input)
    is_record = field_names(declared) is not None
    record = declared if is_record else _one_input(str if declared is Any else declared)

    def parse(given: dict[str, Any]) -> Arguments:
        arguments = parse_as(record, called, given)
        arguments.record = arguments.record if is_record else arguments.get("input")
        return arguments

    def whole_result(state: Any) -> Any:
        return state.output if isinstance(work, Agent) or work.style == "function" else state

    schema = {key: value for key, value in json_schema(record).items() if key not in ("title", "description")}
    spec = ToolSpec(called, description or child.description, {**schema, "additionalProperties": False})
    return Tool(spec, result or whole_result, parse, keywords=field_names(record) or (), child=child)


@functools.lru_cache(maxsize=256)
def _as_workflow(agent: Agent[Any]) -> Workflow[Any]:
    """The agent's functions of the state are given the input, as under `context().run`."""
    for tool in () if callable(agent.tools) else agent.tools:
        if isinstance(tool, Tool) and tool.update is not None:
            raise DefinitionError(
                f"Sub-agent {agent.name!r} has no state for its tool {tool.name!r} to update. "
                "Put the agent in a workflow, and make a tool of that."
            )

    def of_input(function: Callable[[str], Any]) -> Callable[[Any], Any]:
        return lambda state: function(state.input)

    def prompt(state: Any) -> Any:
        return [*([] if agent.prompt is None else as_messages(agent.prompt)), *as_messages(state.input)]

    settings = {name: value for name, (value, takes) in agent.callbacks().items() if takes == ("state",)}
    changes: dict[str, Any] = {name: of_input(value) for name, value in settings.items() if callable(value)}
    work = attrs.evolve(agent, **{"prompt": prompt, **changes}, update=assign("output"), transcript=None, state=None)
    phases = {"run": phase(run=work, next="done"), "done": phase.terminal()}
    return workflow(agent.name, initial_state=empty_state(str, agent.output), start=assign("input"), phases=phases)


@functools.lru_cache(maxsize=256)
def _one_input(declared: Any) -> type:
    return dataclasses.make_dataclass("Arguments", [] if declared is type(None) else [("input", declared)])


def _without_none(declared: Any) -> Any:
    if typing.get_origin(declared) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(declared) if member is not type(None)]
        return members[0] if len(members) == 1 else declared
    return declared
