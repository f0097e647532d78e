"""Functions that a model may call."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import logging
import re
import types
import typing
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, overload, runtime_checkable

import attrs

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import (
    Duration,
    check_callback,
    check_instance,
    check_setting,
    check_storable,
    optional_seconds,
)
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.errors import DefinitionError, suggest
from open_scaffold.domain.messages import ToolSpec
from open_scaffold.domain.state import from_json, json_schema
from open_scaffold.domain.state.codecs.hints import UNRESOLVED, annotation_of, signature_of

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


@overload
def tool(
    fn: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    approval: ApprovalRule | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: ApprovalRule | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
@factory
def tool(
    fn: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: ApprovalRule | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Offer a function, async or sync, to a model. It also works as a decorator.

    Args:
        fn: The function. Its signature gives the schema, and its docstring the descriptions.
        name: The name that the model sees, in place of the function's own.
        description: The description that the model sees, in place of the docstring's.
        approval: True if a person must approve each call, or a function of some of the arguments, by name, that says
            whether they must.
        retry: A `Retry` for each call.
        timeout: The longest that one attempt at a call may take.
    """

    def build(fn: Callable[..., Any]) -> Tool:
        check_callback("tool()", "fn", fn, may_be_async=True)
        if isinstance(fn, Tool):  # what is not given again stays, its approval above all
            return tool(
                fn.run,
                name=name or fn.name,
                description=description or fn.spec.description,
                approval=fn.approval if approval is None else approval,
                retry=retry or fn.retry,
                timeout=fn.timeout if timeout is None else timeout,
            )
        called = name or getattr(getattr(fn, "func", fn), "__name__", "")
        where = f"Tool {called!r}"
        if not isinstance(called, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", called):
            raise DefinitionError(f"{where}: models take only letters, digits, _ and - in a name. Pass name=.")
        check_instance(where, "retry", retry, Retry)
        check_instance(where, "description", description, str)
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise DefinitionError(
                f"{where} must return its result, not yield it. context().progress reports on the way."
            )
        arguments = arguments_type(where, called, fn)
        names = [field.name for field in dataclasses.fields(arguments)]
        rule = False if approval is None else approval
        check_approval(where, rule, names)

        def parse(given: dict[str, Any]) -> dict[str, Any]:
            record = from_json(given, arguments, where=f"the arguments of {called}", strict=True, lenient=True)
            return {name: getattr(record, name) for name in names}

        spec = _spec(called, description, fn, arguments)
        return Tool(spec, fn, parse, rule, retry, optional_seconds(where, "timeout", timeout))

    return build if fn is None else build(fn)


def as_tools(where: str, given: Iterable[ToolLike]) -> list[Tool | Toolset]:
    """Plain functions become tools with the default settings."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise DefinitionError(f"{where}: tools must be a list, or a function of the state that gives one.")
    tools = [each if isinstance(each, Tool | Toolset) else _default_tool(where, each) for each in given]
    by_name(where, [each for each in tools if isinstance(each, Tool)])
    return tools


def _default_tool(where: str, fn: object) -> Tool:
    if not callable(fn):
        raise DefinitionError(f"{where}: tools takes functions, tool() and mcp(), not {fn!r}.")
    return tool(fn)


def by_name(where: str, tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in tools:
        if named.setdefault(each.name, each) is not each:
            served = each.instructions is not None or named[each.name].instructions is not None
            fix = "Give its mcp() a prefix=." if served else "Give one another name=."
            raise DefinitionError(f"{where} has two tools named {each.name!r}. {fix}")
    return named


def _parameters(where: str, fn: Callable[..., Any]) -> Iterable[inspect.Parameter]:
    try:
        return signature_of(fn).parameters.values()
    except ValueError:
        raise DefinitionError(f"{where}: {fn!r} has no signature. Wrap it in a function of your own.") from None


def arguments_type(where: str, name: str, fn: Callable[..., Any]) -> type:
    fields: list[Any] = []
    inner = inspect.unwrap(getattr(fn, "func", fn))
    annotated = inner if inspect.isroutine(inner) else type(inner).__call__
    # What a partial has bound, such as a customer's id, is not the model's to change.
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    for parameter in _parameters(where, fn):
        if parameter.name in bound:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DefinitionError(f"{where}: a model passes arguments by name, so it cannot fill '{parameter}'.")
        if parameter.name == "self" and not fields:
            raise DefinitionError(f"{where} is a method with no object. Pass it bound, as in tool(desk.{name}).")
        try:
            declared = annotation_of(annotated, parameter.name)
        except UNRESOLVED as error:
            raise DefinitionError(
                f"{where}: an annotation cannot be resolved ({error}). Define it in the module."
            ) from None
        default, make_default = parameter.default, None
        if _is_pydantic_field(default):
            declared, default = typing.Annotated[declared, default], parameter.empty
        for info in filter(_is_pydantic_field, getattr(declared, "__metadata__", ())):
            if default is parameter.empty and not info.is_required():
                default, make_default = info.default, info.default_factory
        check_storable(where, f"the annotation of {parameter.name!r}", declared)
        if default is None and declared is not Any:
            declared = _optional(declared)
        if make_default:
            fields.append((parameter.name, declared, dataclasses.field(default_factory=make_default)))
        elif default is parameter.empty:
            fields.append((parameter.name, declared))
        elif default.__hash__ is None:
            fresh = functools.partial(copy.deepcopy, default)
            fields.append((parameter.name, declared, dataclasses.field(default_factory=fresh)))
        else:
            fields.append((parameter.name, declared, default))
    try:
        return _record(name, tuple(fields), repr(fields))
    except TypeError:  # something in an annotation or a default has no hash
        return _record.__wrapped__(name, tuple(fields), "")


def _is_pydantic_field(value: object) -> bool:
    return any(cls.__module__ == "pydantic.fields" and cls.__name__ == "FieldInfo" for cls in type(value).__mro__)


def _optional(declared: Any) -> Any:
    """`typing` gives back an equal union that it made earlier, whatever its order. Spelling each member stops that."""
    is_union = typing.get_origin(declared) in (typing.Union, types.UnionType)
    members = typing.get_args(declared) if is_union else (declared,)
    if type(None) in members:
        return declared
    return typing.Union[(*(typing.Annotated[member, (repr(member),)] for member in members), None)]


@functools.lru_cache(maxsize=1024)
def _record(name: str, fields: tuple[Any, ...], spelling: str) -> type:
    """Codecs are kept for good, by type, so a closure that is made for each turn must not make a type each time.

    `spelling` tells apart defaults that are equal, such as 1 and True.
    """
    return dataclasses.make_dataclass(name, fields, kw_only=True)


def _spec(name: str, description: str | None, fn: Callable[..., Any], arguments: type) -> ToolSpec:
    import docstring_parser  # slow to import, and only tools need it

    doc = docstring_parser.parse(inspect.getdoc(getattr(fn, "func", fn)) or "")
    schema = {key: value for key, value in json_schema(arguments).items() if key not in ("title", "description")}
    properties = schema.setdefault("properties", {})
    for documented in doc.params:
        if documented.arg_name in properties and documented.description:
            properties[documented.arg_name] = {**properties[documented.arg_name], "description": documented.description}
    return ToolSpec(name, description or (doc.description or "").strip(), {**schema, "additionalProperties": False})


def check_approval(where: str, approval: ApprovalRule, names: Collection[str]) -> None:
    check_setting(where, "approval", approval, bool)
    if isinstance(approval, bool):
        return
    for parameter in _parameters(where, approval):
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if not variadic and parameter.default is parameter.empty and parameter.name not in names:
            raise DefinitionError(
                f"{where}: approval is called with the tool's arguments by name, and there is no "
                f"{parameter.name!r}. {suggest(parameter.name, names)}"
            )
