"""Functions that a model may call."""

from __future__ import annotations

import copy
import functools
import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, runtime_checkable

import attrs

from open_scaffold.domain.answers import schema_fault
from open_scaffold.domain.definitions.checks import (
    check_callback,
    check_setting,
)
from open_scaffold.domain.definitions.parameters import arguments_type, parameters_of, schema_in_format_1, spec_of
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.errors import DefinitionError, StateError, suggest
from open_scaffold.domain.messages import ToolSpec
from open_scaffold.domain.state import field_names, from_json, to_json
from open_scaffold.domain.state.codecs.hints import signature_of

logger = logging.getLogger("open_scaffold")

ApprovalRule = bool | Callable[..., bool]


@attrs.frozen(eq=False)
class Tool:
    """A function that a model may call, as `tool()` makes it."""

    spec: ToolSpec
    run: Callable[..., Any]
    parse: Callable[[dict[str, Any]], dict[str, Any]]
    """Turns a model's JSON arguments into keywords for `run`, or raises `StateError`."""
    approval: ApprovalRule = False
    retry: Retry | None = None
    timeout: float | None = None
    instructions: str | None = None
    """For the system prompt, from the server that has this tool. It is None for a tool of no server."""
    update: Callable[[Any, Any], object] | None = None
    final: bool = False
    approval_timeout: float | None = None
    read_only: bool = False
    keywords: Sequence[str] = ()
    """The names that `parse` gives, where the schema may have aliases for them."""
    child: Any = None
    """For a sub-agent, the workflow that a call runs as a child. `run` then makes the result from its final state."""
    schema_in_format_1: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        """The rule is given those of the arguments that it names, or with `**` or `*` all of them."""
        if isinstance(self.approval, bool):
            return self.approval
        parameters = signature_of(self.approval).parameters
        kinds = [parameter.kind for parameter in parameters.values()]
        if kinds == [inspect.Parameter.VAR_POSITIONAL]:
            verdict = self.approval(*arguments.values())
        else:
            takes_all = inspect.Parameter.VAR_KEYWORD in kinds
            verdict = self.approval(**{k: v for k, v in arguments.items() if takes_all or k in parameters})
        if verdict is None:
            _warn_once_of_none(self.name, getattr(self.approval, "__qualname__", ""))
        return bool(verdict)


@functools.lru_cache(maxsize=1024)
def _warn_once_of_none(name: str, rule: str) -> None:
    logger.warning(
        "The approval rule %s of tool %r returned None, so nobody is asked. Return True or False.", rule, name
    )


@attrs.frozen
class Listing:
    """A connection's tools at one moment. `withdrawn` names those that it had earlier."""

    tools: Sequence[Tool]
    withdrawn: Collection[str] = ()


ListTools = Callable[[], Awaitable[Listing]]


@runtime_checkable
class Toolset(Protocol):
    """Tools that need a connection, such as an MCP server's. A runtime shares one connection among equal toolsets."""

    def connect(self) -> AbstractAsyncContextManager[ListTools]:
        """When the connection is lost it cancels the block, and raises why."""

    def offer(self, listing: Listing) -> Sequence[Tool]:
        """Those of the connection's tools that the model gets, with their settings."""


ToolLike = Tool | Toolset | Callable[..., Any]


def function_tool(
    fn: Callable[..., Any], name: str | None = None, description: str | None = None, parameters: Any = None
) -> Tool:
    """A tool with the default settings. Its schema is `parameters`, or comes from the function's signature."""
    check_callback("tool()", "fn", fn, may_be_async=True)
    called = checked_name(name or getattr(getattr(fn, "func", fn), "__name__", ""))
    where = f"Tool {called!r}"
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise DefinitionError(f"{where} must return its result, not yield it. context().progress reports on the way.")
    if parameters is not None:
        spec = ToolSpec(
            called, description or inspect.getdoc(getattr(fn, "func", fn)) or "", _schema(where, parameters)
        )
        return Tool(spec, fn, functools.partial(_fitting, spec.parameters))
    arguments = arguments_type(where, called, fn)
    parse = functools.partial(parse_as, arguments, called)
    spec, former = spec_of(called, description, fn, arguments), schema_in_format_1(where, called, fn, arguments)
    former = None if former == spec.parameters else former
    return Tool(spec, fn, parse, keywords=field_names(arguments) or (), schema_in_format_1=former)


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise DefinitionError(f"Tool {name!r}: models take only letters, digits, _ and - in a name. Pass name=.")
    return name


class Arguments(dict[str, Any]):
    """A tool's keywords, and the validated record that they are the fields of."""

    record: Any


def parse_as(record_type: type, name: str, given: dict[str, Any]) -> Arguments:
    record = from_json(given, record_type, where=f"the arguments of {name}", strict=True, lenient=True)
    arguments = Arguments({field: getattr(record, field) for field in field_names(record_type) or ()})
    arguments.record = record
    return arguments


def _schema(where: str, parameters: Any) -> dict[str, Any]:
    import jsonschema  # It is slow to import, and few tools need it.

    try:
        schema = {"type": "object", **to_json(parameters, dict[str, Any], where="it")}
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator).check_schema(schema)
    except (StateError, jsonschema.SchemaError) as error:
        raise DefinitionError(f"{where}: parameters must be a JSON Schema: {error.message}") from None
    if schema["type"] != "object":
        raise DefinitionError(f"{where}: parameters must describe an object, as a model passes arguments by name.")
    return schema


def _fitting(schema: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if fault := schema_fault(schema, given):
        raise StateError(fault)
    return copy.deepcopy(given)


def as_tools(where: str, given: Iterable[ToolLike]) -> list[Tool | Toolset]:
    """Plain functions become tools with the default settings."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise DefinitionError(f"{where}: tools must be a list, or a function of the state that gives one.")
    tools = [each if isinstance(each, Tool | Toolset) else _default_tool(where, each) for each in given]
    by_name(where, [each for each in tools if isinstance(each, Tool)])
    return tools


def _default_tool(where: str, fn: object) -> Tool:
    if not callable(fn):
        fix = " For a sub-agent, write tool(it)." if hasattr(fn, "phases") or hasattr(fn, "model") else ""
        raise DefinitionError(f"{where}: tools takes functions, tool() and mcp(), not {fn!r:.80}.{fix}")
    return function_tool(fn)


def by_name(where: str, tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in tools:
        if named.setdefault(each.name, each) is not each:
            served = each.instructions is not None or named[each.name].instructions is not None
            fix = "Give its mcp() a prefix=." if served else "Give one another name=."
            raise DefinitionError(f"{where} has two tools named {each.name!r}. {fix}")
    return named


def check_approval(where: str, approval: ApprovalRule, names: Collection[str]) -> None:
    check_setting(where, "approval", approval, bool)
    if isinstance(approval, bool):
        return
    for parameter in parameters_of(where, approval):
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if not variadic and parameter.default is parameter.empty and parameter.name not in names:
            raise DefinitionError(
                f"{where}: approval is called with the tool's arguments by name, and there is no "
                f"{parameter.name!r}. {suggest(parameter.name, names)}"
            )
