"""JSON Patch (RFC 6902) on plain documents."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state.codecs.codec import (
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    PRIMITIVES,
    Json,
    Meter,
    TypeMismatch,
    unmetered,
)
from open_scaffold.domain.state.codecs.containers import ANY

Patch: TypeAlias = dict[str, Any]

_INDEX = re.compile("0|[1-9][0-9]{0,18}")
_SIZED = frozenset({str, dict, list})


class _Inapplicable(Exception):
    pass


def apply_patches(document: Json, patches: Iterable[Mapping[str, Any]]) -> Json:
    """A new document with the patches applied. Neither argument changes, or shares a container with the result."""
    if isinstance(patches, Mapping | str) or not isinstance(patches, Iterable):
        raise StateError("Patches must be a list of objects, each with an 'op' and a 'path'.")
    return apply_in_place(_checked(document, "the document"), _checked(list(patches), "the patches", depth=-2))


def apply_in_place(document: Json, patches: Iterable[Mapping[str, Any]], copies: Meter | None = None) -> Json:
    """Like `apply_patches`, for a document that the caller owns: it is changed, also by patches before a failed one.

    Only `copy` can add more than the patches themselves hold. `copies` is the room for that, if calls are to share it.
    """
    root = {"": document}  # Now the whole document has a parent too, like any other value.
    try:
        for patch in patches:
            if patch["op"] == "copy":
                copies = copies or Meter()
                _charge(_find(root, patch["from"]), 0, copies)
            _apply(root, patch)
    except _Inapplicable as error:
        raise StateError(f"Cannot {patch['op']} at {patch['path']!r}: {error}.") from None
    except (KeyError, TypeError, AttributeError):
        raise StateError(
            "A patch must be an object with an 'op', a 'path' as text, and the 'value' or 'from' that its op needs."
        ) from None
    return root[""]


def parse_pointer(pointer: str) -> list[str]:
    """The steps of a JSON Pointer. The first is "", the document itself."""
    if pointer.count("~") != pointer.count("~0") + pointer.count("~1"):
        raise _Inapplicable("'~' in a path must be written '~0'")
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")]


def copy_json(data: Json) -> Json:
    if isinstance(data, dict):
        return {key: part if type(part) in PRIMITIVES else copy_json(part) for key, part in data.items()}
    if isinstance(data, list):
        return [part if type(part) in PRIMITIVES else copy_json(part) for part in data]
    return data


def _charge(data: Json, depth: int, meter: Meter) -> None:
    """Count a value as a write is counted, before any of it is copied."""
    if type(data) is str:
        meter.left -= len(data)
    elif type(data) in (dict, list):
        if depth >= MAX_DEPTH:
            raise _Inapplicable(f"the value is nested over {MAX_DEPTH} levels deep")
        meter.left -= 64 + 8 * len(data)
        parts = [*data, *data.values()] if type(data) is dict else data
        if not _SIZED.isdisjoint(map(type, parts)):
            for part in parts:
                _charge(part, depth + 1, meter)
    if meter.left < 0:
        raise _Inapplicable(f"the patches copy more than {MAX_VALUE_BYTES >> 20} MiB in all. Copy less")


def _checked(value: Any, where: str, depth: int = 0) -> Json:
    try:
        return ANY.encode(value, depth, unmetered())
    except TypeMismatch as misfit:
        raise misfit.error(where) from None


def _apply(root: dict[str, Json], patch: Mapping[str, Any]) -> None:
    op, path = patch["op"], patch["path"]
    if op == "add" or op == "replace":
        value = patch["value"]
        _put(root, path, value if type(value) in PRIMITIVES else copy_json(value), op == "add")
    elif op == "remove":
        _take(root, path)
    elif op == "test":
        if not _equal(_find(root, path), patch["value"]):
            raise _Inapplicable("the document holds another value")
    elif op not in ("copy", "move"):
        raise _Inapplicable("an op is one of add, remove, replace, move, copy and test")
    elif op == "copy":
        _put(root, path, copy_json(_find(root, patch["from"])), adding=True)
    elif path == patch["from"]:
        _find(root, path)
    elif path.startswith(patch["from"] + "/"):
        raise _Inapplicable("a value cannot move into itself")
    else:
        _put(root, path, _take(root, patch["from"]), adding=True)


def _locate(root: dict[str, Json], pointer: str, may_be_vacant: bool = False) -> tuple[Json, Any]:
    """The container that a pointer leads into, and the key or index there."""
    steps = iter(parse_pointer(pointer) if "~" in pointer else pointer.split("/"))
    parent: Json = root
    key: Any = next(steps)
    if key:
        raise _Inapplicable("a path is empty, or starts with '/'")
    try:
        for step in steps:
            parent = parent[key]
            key = step if type(parent) is dict else _index(parent, step)
        if not may_be_vacant:
            parent[key]  # It raises if nothing is there.
    except KeyError:
        raise _Inapplicable(f"there is no key {key!r}") from None
    except IndexError:
        raise _Inapplicable(f"a list of {len(parent)} has no index {key}") from None
    return parent, key


def _index(items: Json, step: str) -> int:
    """It may be the one just past the end."""
    if type(items) is not list:
        raise _Inapplicable(f"the value that should hold {step!r} is not an object or a list")
    end = len(items)
    if step == f"{end}" or step == "-":
        return end
    if _INDEX.fullmatch(step) and (index := int(step)) < end:
        return index
    raise _Inapplicable(f"a list of {end} has no index {step!r}")


def _find(root: dict[str, Json], pointer: str) -> Json:
    parent, key = _locate(root, pointer)
    return parent[key]


def _put(root: dict[str, Json], pointer: str, value: Json, adding: bool) -> None:
    parent, key = _locate(root, pointer, adding)
    if adding and type(parent) is list:
        parent.insert(key, value)
    else:
        parent[key] = value


def _take(root: dict[str, Json], pointer: str) -> Json:
    parent, key = _locate(root, pointer)
    if parent is root:
        raise _Inapplicable("the whole document cannot be removed")
    return parent.pop(key)


def _equal(left: Json, right: Json) -> bool:
    """As the RFC has it: 1 equals 1.0 but not true, and the order of keys does not count."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_equal(part, right[key]) for key, part in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)
