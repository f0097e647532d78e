"""A misspelt or missing argument is a `DefinitionError`, like every other fault of a definition."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import msgspec

from open_scaffold.domain.errors import DefinitionError, suggest

P = ParamSpec("P")
T = TypeVar("T")


def factory(build: Callable[P, T]) -> Callable[P, T]:
    """For a function that makes a definition."""
    return _explaining(build, build.__name__.strip("_"))


def definition(kind: type[T]) -> type[T]:
    """For an attrs class that users build themselves."""
    kind.__init__ = _explaining(kind.__init__, kind.__name__)  # type: ignore[method-assign]
    return kind


class StructDefinition(msgspec.StructMeta):
    """For a Struct, as its metaclass: it can have no `__init__` to wrap."""

    def __call__(cls: type[T], /, *args: Any, **kwargs: Any) -> T:
        try:
            built: T = msgspec.StructMeta.__call__(cls, *args, **kwargs)
        except TypeError:
            _check_arguments(cls, cls.__name__, args, kwargs)
            raise
        return built


def _explaining(build: Callable[P, T], label: str) -> Callable[P, T]:
    @functools.wraps(build)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return build(*args, **kwargs)
        except TypeError:
            _check_arguments(build, label, args, kwargs)
            raise

    return checked


def _check_arguments(build: Callable[..., object], label: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    signature = inspect.signature(build)
    parameters = {name: each for name, each in signature.parameters.items() if name != "self"}
    for name in kwargs:
        if name not in parameters:
            raise DefinitionError(f"{label}() takes no {name!r}. {suggest(name, parameters)}") from None
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        first = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
        rule = f"After {' and '.join(first)}, all else is by keyword" if first else "All is by keyword"
        hint = f" {rule}." if len(first) < len(parameters) else ""
        raise DefinitionError(f"{label}(): {error}.{hint}") from None
