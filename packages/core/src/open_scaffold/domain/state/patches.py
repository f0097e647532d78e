"""JSON Patch (RFC 6902) on plain documents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state.codec import Json, Misfit, unmetered
from open_scaffold.domain.state.containers import ANY

Patch: TypeAlias = dict[str, Any]


class _Inapplicable(Exception):
    pass


def apply_patches(document: Json, patches: Iterable[Mapping[str, Any]]) -> Json:
    """A new document with the patches applied. Neither argument changes, or shares a container with the result."""
    if isinstance(patches, Mapping | str) or not isinstance(patches, Iterable):
        raise StateError("Patches must be a list of objects, each with an 'op' and a 'path'.")
    return apply_in_place(_checked(document, "the document"), _checked(list(patches), "the patches", depth=-2))


def apply_in_place(document: Json, patches: Iterable[Mapping[str, Any]]) -> Json:
    """Like `apply_patches`, for a document that the caller owns: it is changed, also by patches before a failed one."""
    for patch in patches:
        try:
            document = _apply(document, patch)
        except _Inapplicable as error:
            raise StateError(f"Cannot {patch['op']} at {patch['path']!r}: {error}.") from None
        except (KeyError, TypeError):
            raise StateError(
                "A patch must be an object with 'op' and 'path', and the 'value' or 'from' that its op needs."
            ) from None
    return document


def parse_pointer(pointer: str) -> list[str]:
    if not isinstance(pointer, str) or (pointer and pointer[0] != "/"):
        raise _Inapplicable("a path is empty, or text that starts with '/'")
    steps = pointer.split("/")[1:]
    if "~" not in pointer:
        return steps
    if pointer.count("~") != pointer.count("~0") + pointer.count("~1"):
        raise _Inapplicable("'~' in a path must be written '~0'")
    return [step.replace("~1", "/").replace("~0", "~") for step in steps]


def copy_json(data: Json) -> Json:
    if isinstance(data, dict):
        return {key: part if type(part) is str else copy_json(part) for key, part in data.items()}
    if isinstance(data, list):
        return [part if type(part) is str else copy_json(part) for part in data]
    return data


def _checked(value: Any, where: str, depth: int = 0) -> Json:
    try:
        return ANY.encode(value, depth, unmetered())
    except Misfit as misfit:
        raise misfit.error(where) from None


def _apply(document: Json, patch: Mapping[str, Any]) -> Json:
    op, steps = patch["op"], parse_pointer(patch["path"])
    if op == "add" or op == "replace":
        return _put(document, steps, copy_json(patch["value"]), insert=op == "add")
    if op == "remove":
        _take(document, steps)
    elif op == "test":
        if not _equal(_find(document, steps), patch["value"]):
            raise _Inapplicable("the document holds another value")
    elif op == "copy":
        return _put(document, steps, copy_json(_find(document, parse_pointer(patch["from"]))), insert=True)
    elif op == "move":
        source = parse_pointer(patch["from"])
        if source == steps:
            _find(document, source)
        elif source == steps[: len(source)]:
            raise _Inapplicable("a value cannot move into itself")
        else:
            return _put(document, steps, _take(document, source), insert=True)
    else:
        raise _Inapplicable("an op is one of add, remove, replace, move, copy and test")
    return document


def _key(parent: Json, step: str, insert: bool = False) -> Any:
    if type(parent) is dict:
        if insert or step in parent:
            return step
        raise _Inapplicable(f"there is no key {step!r}")
    if type(parent) is not list:
        raise _Inapplicable(f"the value that should hold {step!r} is not an object or a list")
    if step.isdigit() and step.isascii() and (step[0] != "0" or step == "0") and len(step) < 20:
        if (index := int(step)) < len(parent) + insert:
            return index
    elif insert and step == "-":
        return len(parent)
    raise _Inapplicable(f"a list of {len(parent)} has no index {step!r}")


def _find(document: Json, steps: list[str]) -> Json:
    for step in steps:
        document = document[_key(document, step)]
    return document


def _put(document: Json, steps: list[str], value: Json, insert: bool) -> Json:
    if not steps:
        return value
    last = steps.pop()
    parent = _find(document, steps)
    key = _key(parent, last, insert)
    if insert and type(parent) is list:
        parent.insert(key, value)
    else:
        parent[key] = value
    return document


def _take(document: Json, steps: list[str]) -> Json:
    if not steps:
        raise _Inapplicable("the whole document cannot be removed")
    parent = _find(document, steps[:-1])
    key = _key(parent, steps[-1])  # first, as it refuses a parent that is no container
    return parent.pop(key)


def _equal(left: Json, right: Json) -> bool:
    """As the RFC has it: 1 equals 1.0 but not true, and the order of keys does not count."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_equal(part, right[key]) for key, part in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)
