"""A workflow's input, from --input or --input-file."""

from __future__ import annotations

import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from open_scaffold import InvalidInput, Workflow
from open_scaffold_cli.files import DATA_SUFFIXES, json_or_text, parse_data, read_argument


def read_input(workflow: Workflow[Any] | None, text: str | None, file: Path | None) -> Any:
    if text is not None and file is not None:
        raise InvalidInput("Give --input or --input-file, not both.")
    if file is None:
        return text if text is None or _takes_text(workflow) else json_or_text(text, "--input")
    saved = read_argument(file)
    text = saved.strip("\n")
    if file.suffix.lower() not in DATA_SUFFIXES:
        return text if _takes_text(workflow) else json_or_text(text, str(file))
    value = parse_data(saved, file)
    return text if _takes_text(workflow) and not isinstance(value, str) else value


def _takes_text(workflow: Workflow[Any] | None) -> bool:
    """With no declared type, `start=assign(field)` takes text if that field holds text."""
    if workflow is None:
        return False
    if workflow.style == "chat":
        return True
    if workflow.input is not Any:
        return _is_text(workflow.input)
    field, state = getattr(workflow.start, "field", ""), workflow.initial_state
    return isinstance(state.get(field) if isinstance(state, Mapping) else getattr(state, field, None), str)


def _is_text(declared: Any) -> bool:
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if origin is Annotated:
        return _is_text(arguments[0])
    if origin is typing.Literal:
        return all(isinstance(each, str) for each in arguments)
    if origin in (typing.Union, types.UnionType):
        return all(_is_text(each) for each in arguments if each is not type(None))
    declared = getattr(declared, "__supertype__", declared)
    return isinstance(declared, type) and issubclass(declared, str)
