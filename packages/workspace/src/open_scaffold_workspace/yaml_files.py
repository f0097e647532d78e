"""YAML, through one loader. `parse_yaml` reads data as JSON would hold it, and `parse_fields` reads settings."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from open_scaffold import InvalidInput
from open_scaffold_workspace.files import read_text

T = TypeVar("T")

_MAX_DEPTH = 100
_MAX_VALUES = 1_000_000
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Only what JSON would read as a number or a boolean is one, so `no`, `007`, `12:30` and dates stay as typed."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _kind, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"({_pattern})$"), None)


def read_yaml(path: Path, kind: type[T]) -> T:
    """A file of settings as a `kind`, such as a msgspec Struct. It is read as by `parse_fields`."""
    document = parse_fields(read_text(path), str(path))
    try:
        return msgspec.convert({} if document is None else document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{path}: {str(error).replace('`$.', '`')}.") from error


def parse_yaml(text: str, source: str) -> Any:
    """Data, with its keys and its text as they are written. `source` names the text in errors."""
    return _load(text, source, _Loader.construct_document)


def parse_fields(text: str, source: str) -> Any:
    """Settings, as dicts, lists and strings. `source` names the text in errors.

    Every value stays text, so that the command `true` is no boolean and the id `1.10` no number.
    Keys are in lower case, with `_` for `-` and spaces. A key with no value is left out, and a repeated one refused.
    """
    # YAML refuses a tab even on a line that is otherwise blank, or at the end of one.
    trimmed = re.sub(r"(?m)(?<![ \t])[ \t]+$", "", text)
    return _load(trimmed, source, lambda _, root: _as_fields(root, source))


def _load(text: str, source: str, build: Callable[[_Loader, yaml.Node], Any]) -> Any:
    too_deep = InvalidInput(f"{source} is nested too deeply: the limit is {_MAX_DEPTH} levels. Simplify it.")
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        values, depth = _measure(root, {})
        if depth > _MAX_DEPTH:
            raise too_deep
        if values > _MAX_VALUES:
            raise InvalidInput(f"{source} holds more than {_MAX_VALUES:,} values once its aliases are filled in.")
        return build(loader, root)
    except InvalidInput:
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, column = (f", line {mark.line + 1}", f" at column {mark.column + 1}") if mark else ("", "")
        raise InvalidInput(f"{source}{line}: not valid YAML{column}: {error.problem}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidInput(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from error
    except RecursionError:
        raise too_deep from None


def _measure(node: yaml.Node, known: dict[yaml.Node, tuple[int, int]]) -> tuple[int, int]:
    """How many values and levels a node has with its aliases filled in, found without filling them in."""
    if isinstance(node, yaml.ScalarNode):
        return 1, 0
    if node not in known:
        parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        sizes = [_measure(part, known) for part in parts]
        known[node] = 1 + sum(values for values, _ in sizes), 1 + max((depth for _, depth in sizes), default=0)
    return known[node]


def _as_fields(node: yaml.Node, source: str) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag == _TAG + "null" else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_as_fields(item, source) for item in node.value]
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        place = f"{source}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InvalidInput(f"{place}: a key must be plain text. Put quotes around a value that has braces.")
        name = re.sub(r"[-\s]+", "_", key.value.lower())
        if name == "<<" and isinstance(value, yaml.MappingNode):
            merged |= _as_fields(value, source)
        elif name in own:
            raise InvalidInput(f"{place}: {key.value!r} is given twice. Remove one.")
        else:
            own[name] = _as_fields(value, source)
    return {name: value for name, value in (merged | own).items() if value is not None}
