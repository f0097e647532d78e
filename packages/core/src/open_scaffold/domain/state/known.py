"""Finds the classes that a workflow's code can name, which are the only ones that a log may ask for."""

from __future__ import annotations

import contextlib
import functools
import inspect
import zlib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args, get_origin

from open_scaffold.domain.state.codec import Codec, Misfit
from open_scaffold.domain.state.compiler import codec_for, is_named_tuple, is_record


def known_types(*declared: Any, functions: Iterable[Callable[..., Any] | None] = ()) -> dict[str, type]:
    """The records and Enums within these types, and those that these functions annotate or mention, by name."""
    search = _Search()
    for root in declared:
        search.annotation(root)
    for function in functions:
        search.function(function)
    return _named(list(search.classes))


def _named(classes: list[type]) -> dict[str, type]:
    """A name leaves out the module, which differs between a script and its import. Namesakes get a digest."""
    names = [cls.__name__ for cls in classes]
    known: dict[str, type] = {}
    for name, cls in zip(names, classes, strict=True):
        if names.count(name) > 1:
            members = (
                getattr(cls, "__members__", None)
                or getattr(codec_for(cls), "fields", None)
                or getattr(cls, "_fields", ())
            )
            name += f"#{zlib.crc32(' '.join([cls.__qualname__, *members]).encode()):08x}"
        while name in known:
            name += "+"
        known[name] = cls
    return known


def _is_nameable(cls: Any) -> bool:
    return isinstance(cls, type) and (issubclass(cls, Enum) or is_record(cls) or is_named_tuple(cls))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _Search:
    def __init__(self) -> None:
        self.classes: dict[type, None] = {}
        self._seen: set[Any] = set()

    def annotation(self, declared: Any) -> None:
        try:
            self._codec(codec_for(declared))
        except Misfit:
            # It cannot be stored itself, but what it wraps may be, as in `Awaitable[Ticket]`.
            for argument in get_args(declared):
                self.annotation(argument)

    def _codec(self, codec: Codec) -> None:
        if codec in self._seen:
            return
        self._seen.add(codec)
        self.classes.update(dict.fromkeys(filter(_is_nameable, codec.classes)))
        for part in codec.parts():
            self._codec(part)

    def function(self, function: Any) -> None:
        if isinstance(function, functools.partial):
            for value in (*function.args, *function.keywords.values()):
                self._value(value)
            self.function(function.func)
        elif inspect.ismethod(function):
            self._value(function.__self__)
            self.function(function.__func__)
        elif isinstance(function, FunctionType):
            if function not in self._seen:
                self._seen.add(function)
                self._body(function)
        elif isinstance(function, type):
            self._value(function)
        elif callable(function) and isinstance(
            call := getattr(function, "__wrapped__", type(function).__call__), FunctionType
        ):
            self.function(call)

    def _body(self, function: FunctionType) -> None:
        closure = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                closure[name] = cell.cell_contents
        for hint in function.__annotations__.values():
            with contextlib.suppress(Exception):  # An annotation may name what only a type checker imports.
                self.annotation(eval(hint, function.__globals__, closure) if isinstance(hint, str) else hint)
        names = list(dict.fromkeys(_names_in(function.__code__)))
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        values = [*closure.values(), *named, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        modules = [vars(value) for value in values if isinstance(value, ModuleType)]
        for value in (*values, *(module[name] for module in modules for name in names if name in module)):
            if not isinstance(value, FunctionType):
                self._value(value)
            elif value.__globals__ is function.__globals__ or any(value is held for held in closure.values()):
                self.function(value)
            elif isinstance(hint := value.__annotations__.get("return"), str):
                with contextlib.suppress(Exception):
                    self.annotation(eval(hint, value.__globals__))
            else:
                self.annotation(hint)

    def _value(self, value: Any, depth: int = 0) -> None:
        """A class, or a constant that holds instances, such as a list of tickets."""
        if _is_nameable(value) or get_origin(value):
            self.annotation(value)
        elif _is_nameable(value.__class__):
            self.annotation(value.__class__)
        elif isinstance(value, list | tuple | dict) and depth < 3:
            parts = list(value.values()) if isinstance(value, dict) else value
            for part in {part if isinstance(part, type) else type(part): part for part in parts}.values():
                self._value(part, depth + 1)
