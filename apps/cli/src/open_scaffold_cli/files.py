"""Reading text, JSON and YAML as people really save them."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

import yaml

from open_scaffold import InvalidInput
from open_scaffold_workspace import decode_text

MAX_BYTES = 64 * 2**20
MAX_YAML_VALUES = 1_000_000
DATA_SUFFIXES = (".json", ".yaml", ".yml")


def read_text(path: str | os.PathLike[str]) -> str:
    """A file, or stdin for "-"."""
    try:
        if os.fspath(path) == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with open(os.path.expanduser(path), "rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{path} is larger than {MAX_BYTES >> 20} MiB. Pass its path, and read it in a step.")
    return decode_text(data, path)


def parse_data(text: str, path: str | os.PathLike[str]) -> Any:
    """A `.json` file's text as JSON, and any other's as YAML."""
    return (parse_json if Path(path).suffix.lower() == ".json" else parse_yaml)(text, os.fspath(path))


def parse_json(text: str, what: str) -> Any:
    try:
        return json.loads(text, parse_constant=_no_constant)
    except json.JSONDecodeError as error:
        fault = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        fault = "it is nested too deeply"
    except ValueError as error:
        fault = str(error)
    raise InvalidInput(f"{what} is not valid JSON: {fault}.")


def json_or_text(text: str, what: str) -> Any:
    """JSON if it is that. Otherwise it is text, unless it was plainly meant as JSON."""
    try:
        return parse_json(text, what)
    except InvalidInput:
        if re.match(r"""\s*(\{|\[\s*["'\[{])""", text):
            raise
        return text


def parse_yaml(text: str, what: str) -> Any:
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        if node is not None and _size(node, {}) > MAX_YAML_VALUES:
            raise InvalidInput(f"{what} holds more than {MAX_YAML_VALUES:,} values once its aliases are filled in.")
        return node and loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        fault = f"{error.problem}" + (f" at line {mark.line + 1}, column {mark.column + 1}" if mark else "")
    except RecursionError:
        fault = "it is nested too deeply"
    except (yaml.YAMLError, ValueError) as error:
        fault = " ".join(str(error).split())
    raise InvalidInput(f"{what} is not valid YAML: {fault}.")


class _Loader(yaml.SafeLoader):
    """Only what JSON would read as a number or a boolean is one, so `no`, `007`, `12:30` and dates stay as typed."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in known:
        parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_size(part, known) for part in parts)
    return known[id(node)]


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON number")
