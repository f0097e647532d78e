"""The text, JSON and YAML that a command is given."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

from open_scaffold import InvalidInput
from open_scaffold_workspace import parse_yaml, read_text

MAX_BYTES = 64 * 2**20
DATA_SUFFIXES = (".json", ".yaml", ".yml")


def read_argument(path: str | os.PathLike[str]) -> str:
    """The text of a file, or of stdin for "-"."""
    source = sys.stdin.buffer if os.fspath(path) == "-" else Path(os.path.expanduser(path))
    return read_text(source, max_bytes=MAX_BYTES, if_too_large="Pass its path, and read it in a step.")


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


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON number")
