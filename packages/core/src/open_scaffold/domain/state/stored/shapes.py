"""Values with no declared type. A shape, logged beside the JSON, says which types to rebuild.

A shape is None for plain JSON; a name, such as "datetime" or "@" and a class's name (see `loaded`); or
`[container, shape of most parts]`, followed by `{index or key: shape}` if some parts differ.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import msgspec
from pyrsistent import PMap, PVector, pmap, pvector

from open_scaffold.domain.state.codecs.codec import BARE, PRIMITIVES, THAWED, Json, Meter, TypeMismatch, check_depth
from open_scaffold.domain.state.codecs.compiler import codec_for
from open_scaffold.domain.state.codecs.containers import ANY, entries_of, items_of
from open_scaffold.domain.state.codecs.scalars import FORMATTED, STRING, advice_for, from_numpy
from open_scaffold.domain.state.stored.known import Known
from open_scaffold.domain.state.stored.loaded import find_class, is_nameable, name_class

_SCALARS: dict[str, type] = {cls.__name__.lower(): cls for cls in (*FORMATTED, Path)}
_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "pvector": PVector}
_BUILDERS: dict[str, Any] = _SEQUENCES | {"pvector": pvector, "pairs": dict, "pmap": lambda pairs: pmap(dict(pairs))}


def pack(value: Any, known: Known, *, where: str = "") -> tuple[Json, Json]:
    """A value's stored form and its shape."""
    try:
        return _pack(value, known, 0, Meter())
    except TypeMismatch as misfit:
        raise misfit.error(where) from misfit.__cause__


def unpack(data: Json, shape: Json, known: Known) -> Any:
    """An ordinary, fresh value. Classes are looked up among those that are loaded: nothing is imported."""
    try:
        return _unpack(data, shape, known, {}, 0)
    except TypeMismatch as misfit:
        raise misfit.error("the stored value") from misfit.__cause__


def _pack(value: Any, known: Known, depth: int, meter: Meter) -> tuple[Json, Json]:
    cls = value.__class__
    if cls in PRIMITIVES:
        return ANY.encode(value, depth, meter), None
    if cls is not dict and cls is not list and is_nameable(cls):
        return codec_for(cls).encode(value, depth, meter), f"@{name_class(cls, known)}"
    if isinstance(value, dict) and all(isinstance(key, str) and not isinstance(key, Enum) for key in value):
        data, shapes = _pack_parts([(STRING.check(key), part) for key, part in entries_of(value)], known, depth, meter)
        return data, _summary("dict", shapes)
    if isinstance(value, Mapping):
        return _pack_sequence(
            "pmap" if isinstance(value, PMap) else "pairs", list(entries_of(value)), known, depth, meter
        )
    for kind, container in _SEQUENCES.items():
        if isinstance(value, container):
            return _pack_sequence(kind, value, known, depth, meter)
    for name, scalar in _SCALARS.items():
        if isinstance(value, PurePath if scalar is Path else scalar):
            return codec_for(scalar).encode(value, depth, meter), name
    if isinstance(from_numpy(value), str | int | float):
        return ANY.encode(value, depth, meter), None
    advice = advice_for(value) or "Use JSON types, or a record such as a dataclass."
    raise TypeMismatch(f"a value of type {cls.__name__} cannot be stored. {advice}")


def _pack_parts(
    parts: list[tuple[Any, Any]], known: Known, depth: int, meter: Meter
) -> tuple[dict[Any, Json], dict[Any, Json]]:
    meter.enter(len(parts), depth)
    data, shapes = {}, {}
    for key, part in parts:
        try:
            data[key], shapes[key] = _pack(part, known, depth + 1, meter)
        except TypeMismatch as misfit:
            raise misfit.under(key) from misfit.__cause__
    return data, shapes


def _pack_sequence(kind: str, items: Any, known: Known, depth: int, meter: Meter) -> tuple[Json, Json]:
    data, shapes = _pack_parts(list(enumerate(items_of(items))), known, depth, meter)
    if kind not in ("set", "frozenset", "pmap"):
        return list(data.values()), _summary(kind, shapes)
    order = sorted(data, key=lambda index: msgspec.json.encode([data[index], shapes[index]]))
    return [data[index] for index in order], _summary(kind, dict(enumerate(shapes[index] for index in order)))


def _summary(kind: str, shapes: dict[Any, Json]) -> Json:
    if not any(shapes.values()):
        return None if kind in ("list", "dict") else [kind, None]
    usual = msgspec.json.decode(Counter(map(msgspec.json.encode, shapes.values())).most_common(1)[0][0])
    others = {str(key): shape for key, shape in shapes.items() if shape != usual}
    return [kind, usual, others] if others else [kind, usual]


def _unpack(data: Json, shape: Json, known: Known, found: dict[str, type], depth: int) -> Any:
    if shape is None:
        return ANY.decode(data, depth, BARE)
    check_depth(depth)
    match shape, data:
        case str(), _ if shape in _SCALARS:
            return codec_for(_SCALARS[shape]).decode(data, depth, BARE)
        case str(), _:
            if shape not in found:
                found[shape] = find_class(shape.removeprefix("@"), data, known)
            return codec_for(found[shape]).decode(data, depth, THAWED)
        case ["dict", usual, *rest], dict():
            others = rest[0] if rest else {}
            return {key: _unpack(part, others.get(key, usual), known, found, depth + 1) for key, part in data.items()}
        case [str(kind), usual, *rest], list() if kind in _BUILDERS:
            others = rest[0] if rest else {}
            return _BUILDERS[kind](
                [_unpack(part, others.get(str(i), usual), known, found, depth + 1) for i, part in enumerate(data)]
            )
    raise TypeMismatch(f"it does not have the shape {shape!r}. The log is damaged, or comes from a newer release.")
