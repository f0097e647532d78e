"""Text and YAML, read the same however an editor saved them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from open_scaffold import InvalidInput

T = TypeVar("T")

_MAX_BYTES = 1_000_000
_MAX_DEPTH = 20
_MAX_VALUES = 100_000
_NULL = "tag:yaml.org,2002:null"


def read_text(path: Path, *, max_bytes: int = _MAX_BYTES) -> str:
    """A file, as by `decode_text`. Else `InvalidInput`."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise InvalidInput(f"{path}: the file is over the limit of {max_bytes:,} bytes. Shorten it.")
    return decode_text(data, path)


def decode_text(data: bytes, source: object) -> str:
    """UTF-8, -16 or -32, without its BOM and with `\\n` for every line break. `source` names it in errors."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise InvalidInput(f"{source}: this is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise InvalidInput(f"{source}: this is not a text file. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def read_yaml(path: Path, kind: type[T]) -> T:
    """A YAML file as a `kind`, such as a msgspec Struct. Keys are read as by `parse_yaml`."""
    document = parse_yaml(read_text(path), str(path))
    try:
        return msgspec.convert({} if document is None else document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{path}: {str(error).replace('`$.', '`')}.") from error


def parse_yaml(text: str, source: str) -> Any:
    """Dicts, lists and strings. `source` names the text in errors.

    Every value stays text, since YAML would turn the id `007` into 7 and the command `true` into a boolean.
    Keys are in lower case, with `_` for `-` and spaces. A key with no value is left out, and a repeated one refused.
    """
    values = 0

    def refuse(node: yaml.Node, reason: str) -> InvalidInput:
        return InvalidInput(f"{source}, line {node.start_mark.line + 1}: {reason}")

    def plain(node: yaml.Node, depth: int) -> Any:
        nonlocal values
        values += 1
        if depth > _MAX_DEPTH or values > _MAX_VALUES:
            raise refuse(node, f"over the limit of {_MAX_DEPTH} levels or {_MAX_VALUES:,} values. Simplify it.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _NULL else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise refuse(key, "a key must be plain text. Put quotes around a value that has braces.")
            name = re.sub(r"[-\s]+", "_", key.value.lower())
            if name == "<<" and isinstance(value, yaml.MappingNode):
                merged |= plain(value, depth + 1)
            elif name in own:
                raise refuse(key, f"{key.value!r} is given twice. Remove one.")
            else:
                own[name] = plain(value, depth + 1)
        return {name: value for name, value in (merged | own).items() if value is not None}

    try:
        # YAML refuses a tab even on a line that is otherwise blank, or at the end of one.
        root = yaml.compose(re.sub(r"(?m)(?<![ \t])[ \t]+$", "", text), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{source}{line}: not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise InvalidInput(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from error
    except RecursionError:
        raise InvalidInput(f"{source}: over the limit of {_MAX_DEPTH} levels. Simplify it.") from None
    return None if root is None else plain(root, 0)
