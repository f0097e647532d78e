"""The logged form of values whose type may not be declared."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from os import PathLike, fspath
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state import Known, field_names, from_json, pack, to_json, unpack
from open_scaffold.domain.state.stored.unset import mark_unset, unset_fields
from open_scaffold.domain.state.stored.values import rebuild, validated, validates
from open_scaffold.domain.tables import table_builtins


def store_value(value: Any, declared: Any, known: Known, where: str, *, is_valid: bool = False) -> tuple[Any, Any]:
    """Validate a value, unless that has been done, and give its JSON form and its shape.

    A declared type needs no shape, except `{"unset": ...}` for the fields that its pydantic models were not given.
    """
    if type(value) is str and declared is str:
        return to_json(value, str, where=where), None
    if declared is Any:
        return pack(value, known, where=where)
    value = value if is_valid else validated(value, declared, where=where)
    data = to_json(value, declared, where=where)
    unset = unset_fields(value, declared)
    return data, {"unset": unset} if unset else None


def store_undeclared(value: Any, known: Known, where: str) -> tuple[Any, Any]:
    """For a value that stands in for one of another declared type. Its shape alone says what it is."""
    data, shape = pack(value, known, where=where)
    return data, {"undeclared": shape}


def load_value(data: Any, shape: Any, declared: Any, known: Known, where: str) -> Any:
    """What `store_value` was given. No validator runs."""
    if type(data) is str and declared is str and shape is None:
        return data
    if isinstance(shape, dict) and "undeclared" in shape:
        return unpack(data, shape["undeclared"], known)
    if declared is Any:
        return unpack(data, None if isinstance(shape, dict) else shape, known)
    value = rebuild(data, declared, where=where)
    mark_unset(value, declared, shape.get("unset", {}) if isinstance(shape, dict) else {})
    return value


def store_input(value: Any, declared: Any, known: Known, *, is_valid: bool) -> tuple[Any, Any]:
    """A session that is started without its code logs its input as sent. A shape tells this one from such an input."""
    data, shape = store_value(value, declared, known, "the input", is_valid=is_valid)
    return data, {"unset": {}} if shape is None and validates(declared) else shape


def sent_shape(value: Any) -> dict[str, Any] | None:
    """For an input or answer that is sent without the workflow's code. A record was validated when it was made."""
    with suppress(StateError):
        if field_names(type(value)) is not None and validates(type(value)):
            return {"class": type(value).__name__, "unset": unset_fields(value, type(value))}
    return None


def load_input(data: Any, shape: Any, declared: Any, known: Known, where: str = "the input") -> Any:
    """An input or an answer, which is validated here unless its shape says that it has been."""
    if isinstance(shape, dict) and "class" in shape:
        members = get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)
        shape = shape if any(getattr(each, "__name__", None) == shape["class"] for each in members) else None
    if shape is None:
        return from_json(data, declared, where=where)
    return load_value(data, shape, declared, known, where)


def store_each(values: Iterable[Any], known: Known, where: str) -> tuple[list[Any], list[Any]]:
    """Values that are loaded one at a time, and their shapes: none, one for all, or one each."""
    packed = [pack(value, known, where=where) for value in values]
    shapes = [shape for _, shape in packed]
    if all(shape == shapes[0] for shape in shapes):
        shapes = [shape for shape in shapes[:1] if shape is not None]
    return [data for data, _ in packed], shapes


def load_at(values: Sequence[Any], shapes: Sequence[Any], index: int, known: Known) -> Any:
    return unpack(values[index], shapes[index % len(shapes)] if shapes else None, known)


def plain(value: Any, where: str, *, gaps: bool = False) -> Any:
    """The JSON form of a value that is not meant to come back as its type: an answer, a signal, a tool's result.

    With `gaps`, NaN is the empty cell of a table, and becomes None; infinity becomes text.
    """
    try:
        return to_json(value, where=where)
    except StateError as refusal:
        try:
            builtins = msgspec.to_builtins(value, str_keys=True, enc_hook=builtin_form)
            builtins = _with_gaps(builtins) if gaps else builtins
        except (TypeError, ValueError, RecursionError):
            raise refusal from None
    return to_json(builtins, where=where)


def _with_gaps(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _with_gaps(part) for key, part in data.items()}
    if isinstance(data, list | tuple):
        return [_with_gaps(part) for part in data]
    if isinstance(data, float) and not math.isfinite(data):
        return None if math.isnan(data) else str(data)
    return data


def builtin_form(value: Any, *, by_alias: bool = False) -> Any:
    """The one `enc_hook` for values that need not come back as their type. Raises `TypeError` if there is no form."""
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
        return table_builtins(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", **({"by_alias": True} if by_alias else {}))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str | PathLike):
        return str(value) if isinstance(value, str) else fspath(value)
    if isinstance(value, Sequence | Set):
        return list(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
