"""A function's parameters, as a record type and as the schema that a model is shown."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

from open_scaffold.domain.definitions.checks import (
    check_storable,
)
from open_scaffold.domain.errors import DefinitionError
from open_scaffold.domain.messages import ToolSpec
from open_scaffold.domain.state import json_schema
from open_scaffold.domain.state.codecs.hints import UNRESOLVED, annotation_of, signature_of


def parameters_of(where: str, fn: Callable[..., Any]) -> Iterable[inspect.Parameter]:
    try:
        return signature_of(fn).parameters.values()
    except ValueError:
        raise DefinitionError(f"{where}: {fn!r} has no signature. Wrap it in a function of your own.") from None


def arguments_type(where: str, name: str, fn: Callable[..., Any], *, field_defaults: bool = True) -> type:
    """Without `field_defaults`, a pydantic `Field` gives no default, and one in the place of a default is ignored."""
    fields: list[Any] = []
    inner = inspect.unwrap(getattr(fn, "func", fn))
    annotated = inner if inspect.isroutine(inner) else type(inner).__call__
    # What a partial has bound, such as a customer's id, is not the model's to change.
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    for parameter in parameters_of(where, fn):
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
            declared, default = typing.Annotated[declared, default] if field_defaults else declared, parameter.empty
        for info in filter(_is_pydantic_field, getattr(declared, "__metadata__", ())):
            if field_defaults and default is parameter.empty and not info.is_required():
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


def schema_in_format_1(where: str, name: str, fn: Callable[..., Any], arguments: type) -> dict[str, Any] | None:
    """The schema by which recordings of format 1 know a function. It is None where it cannot differ from today's."""
    if not any(_holds_pydantic_field(each.type) for each in dataclasses.fields(arguments)):
        return None
    return spec_of(name, None, fn, arguments_type(where, name, fn, field_defaults=False)).parameters


def _holds_pydantic_field(declared: Any) -> bool:
    return _is_pydantic_field(declared) or any(map(_holds_pydantic_field, typing.get_args(declared)))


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


def spec_of(name: str, description: str | None, fn: Callable[..., Any], arguments: type) -> ToolSpec:
    import docstring_parser  # slow to import, and only tools need it

    doc = docstring_parser.parse(inspect.getdoc(getattr(fn, "func", fn)) or "")
    schema = {key: value for key, value in json_schema(arguments).items() if key not in ("title", "description")}
    properties = schema.setdefault("properties", {})
    for documented in doc.params:
        if documented.arg_name in properties and documented.description:
            properties[documented.arg_name] = {**properties[documented.arg_name], "description": documented.description}
    return ToolSpec(name, description or (doc.description or "").strip(), {**schema, "additionalProperties": False})
