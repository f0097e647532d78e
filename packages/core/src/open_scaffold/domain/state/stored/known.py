"""The classes that a workflow declares. A logged name stands for one of these before any other loaded class."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, get_args

from open_scaffold.domain.state.codecs.codec import Codec, TypeMismatch
from open_scaffold.domain.state.codecs.compiler import codec_for
from open_scaffold.domain.state.codecs.hints import UNRESOLVED, annotation_of, annotations_of
from open_scaffold.domain.state.stored.loaded import is_nameable

Known = Collection[type]


def known_types(*declared: Any, functions: Iterable[Callable[..., Any]] = ()) -> tuple[type, ...]:
    """The records and Enums within these types, and within the annotations of these functions."""
    codecs: dict[Codec, None] = {}

    def add(codec: Codec) -> None:
        if codec not in codecs:
            codecs[codec] = None
            for part in codec.parts():
                add(part)

    def add_type(hint: Any) -> None:
        try:
            add(codec_for(hint))
        except TypeMismatch:
            # It cannot be stored itself, but what it wraps may be, as in `Awaitable[Ticket]`.
            for argument in get_args(hint):
                add_type(argument)

    for hint in declared:
        add_type(hint)
    for function in functions:
        inner = inspect.unwrap(getattr(function, "func", function))
        annotated = inner if inspect.isroutine(inner) else type(inner).__call__
        for name in annotations_of(annotated):
            with contextlib.suppress(*UNRESOLVED):  # An annotation may name what only a type checker imports.
                add_type(annotation_of(annotated, name))
    return tuple(dict.fromkeys(cls for codec in codecs for cls in codec.classes if is_nameable(cls)))
