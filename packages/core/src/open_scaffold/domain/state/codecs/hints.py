"""Resolves annotations, also those of classes that are defined inside a function."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections import ChainMap
from types import SimpleNamespace
from typing import Any, TypeVar, get_args

from typing_extensions import Format, get_annotations, get_type_hints

from open_scaffold.domain.state.codecs.codec import TypeMismatch

UNRESOLVED = (NameError, TypeError, AttributeError, SyntaxError)
"""What an annotation in text can raise."""
_LOCAL_HINTS = "__open_scaffold_hints__"


def type_hints(cls: type) -> dict[str, Any]:
    if _LOCAL_HINTS in vars(cls):
        return dict(vars(cls)[_LOCAL_HINTS])
    try:
        try:
            return get_type_hints(cls, include_extras=True)
        except NameError:
            hints = get_type_hints(cls, localns=dict(_local_names(cls)), include_extras=True)
            # The names are gone once their function returns. Kept on the class, these hints are freed with it.
            setattr(cls, _LOCAL_HINTS, hints)
            return hints
    except UNRESOLVED as error:
        raise TypeMismatch(
            f"the annotations of {cls.__name__} cannot be resolved ({error}). Define or import the classes that they"
            " name at the top level of the module."
        ) from error


def signature_of(function: Any) -> inspect.Signature:
    """From Python 3.14, a plain `inspect.signature` evaluates annotations, and fails on one that is not imported."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def annotations_of(function: Any) -> dict[str, Any]:
    """As they are written: a name that is not defined stays a reference."""
    return get_annotations(function, format=Format.FORWARDREF)


def annotation_of(function: Any, name: str) -> Any:
    """The type of one parameter, or of "return". The other annotations may name what only a type checker imports."""
    own = SimpleNamespace(__annotations__={name: annotations_of(function).get(name, Any)})
    names = getattr(function, "__globals__", {})
    return get_type_hints(own, names, dict(_enclosing_names(function)), include_extras=True)[name]


def _enclosing_names(defined: Any) -> ChainMap[str, Any]:
    """The locals of the functions around a class or function, if they are still running."""
    names: ChainMap[str, Any] = ChainMap()
    frame = inspect.currentframe()
    while frame is not None:
        inside = defined.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if inside and frame.f_globals.get("__name__") == defined.__module__:
            names.maps.append(dict(frame.f_locals))
        frame = frame.f_back
    return names


def _local_names(cls: type) -> ChainMap[str, Any]:
    """The class itself, the locals of the functions around it if they are still running, and its fields' factories."""
    names: ChainMap[str, Any] = ChainMap({base.__name__: base for base in reversed(cls.__mro__)})
    names.maps += _enclosing_names(cls).maps
    names.maps.append({name: value for name, value in vars(cls).items() if isinstance(value, type)})
    if dataclasses.is_dataclass(cls):
        made = [kind for field in dataclasses.fields(cls) for kind in (field.default_factory, type(field.default))]
        names.maps.append({kind.__name__: kind for kind in made if isinstance(kind, type)})
    names.maps.append(vars(sys.modules[cls.__module__]) if cls.__module__ in sys.modules else {})
    return names


def bindings(cls: type, arguments: tuple[Any, ...]) -> dict[type, dict[Any, Any]]:
    """What the type variables of a generic class, and of each of its bases, stand for."""
    own = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    found = {cls: own}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(origin := getattr(base, "__origin__", base), type):
            found |= bindings(origin, tuple(substitute(argument, own) for argument in get_args(base)))
    return found


def substitute(declared: Any, bound: dict[Any, Any]) -> Any:
    if isinstance(declared, TypeVar):
        return bound.get(declared, declared)
    if bound and get_args(declared) and (variables := getattr(declared, "__parameters__", ())):
        return declared[tuple(bound.get(variable, variable) for variable in variables)]
    return declared
