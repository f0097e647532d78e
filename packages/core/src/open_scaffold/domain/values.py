"""The logged form of values whose type may not be declared."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state import Known, from_json, pack, to_json, unpack
from open_scaffold.domain.tables import table_builtins


def store_value(value: Any, declared: Any, known: Known, where: str) -> tuple[Any, Any]:
    """The JSON form and its shape. A declared type needs no shape."""
    return pack(value, known, where=where) if declared is Any else (to_json(value, declared, where=where), None)


def load_value(data: Any, shape: Any, declared: Any, known: Known, where: str) -> Any:
    return unpack(data, shape, known) if declared is Any else from_json(data, declared, where=where)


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
            builtins = msgspec.to_builtins(value, str_keys=True, enc_hook=_builtins)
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


def _builtins(value: Any) -> Any:
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
        return table_builtins(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    raise TypeError(type(value).__name__)
