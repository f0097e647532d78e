"""The checks that the factories share. Each names the definition, the fault and the fix."""

import inspect
from collections.abc import Sequence
from datetime import timedelta
from types import UnionType
from typing import Any

from open_scaffold.domain.errors import DefinitionError, InvalidInput, StateError
from open_scaffold.domain.state import check_type
from open_scaffold.domain.state.codecs.hints import signature_of

Duration = float | timedelta
LONGEST_DURATION = timedelta(days=365_000).total_seconds()


def check_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise DefinitionError(f"The name of {kind} must be printable text that is not empty, not {name!r}.")


def check_label(what: str, text: object) -> None:
    """For a name or id that a caller gives while a session runs."""
    if not isinstance(text, str) or not text.isprintable() or not 0 < len(text) <= 200:
        raise InvalidInput(f"{what} is 1 to 200 printable characters, not {text!r:.80}.")


def check_count(where: str, name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, int) or count < 1:
        raise DefinitionError(f"{where}: {name} must be a whole number of 1 or more, not {count!r}.")


def check_instance(where: str, name: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise DefinitionError(f"{where}: {name} must be a {kind.__name__}, not {value!r}.")


def check_storable(where: str, name: str, declared: Any) -> None:
    try:
        check_type(declared)
    except StateError as error:
        raise DefinitionError(f"{where}: {name} is not a type that can be stored. {error.message}") from None


def check_callback(
    where: str, name: str, callback: object, takes: Sequence[str] | None = None, *, may_be_async: bool = False
) -> None:
    """`callback` may be None. `takes` names the arguments that it will be given, where they are known."""
    if callback is None:
        return
    if not callable(callback):
        raise DefinitionError(f"{where}: {name} must be a function, not {callback!r}.")
    if not may_be_async and is_async(callback):
        raise DefinitionError(f"{where}: {name} must be a plain function. Put anything that awaits in a step.")
    if takes is None:
        return
    try:
        signature_of(callback).bind(*takes)
    except ValueError:
        pass  # some built-ins have no signature
    except TypeError:
        raise DefinitionError(
            f"{where}: {name} is called as {name}({', '.join(takes)}), but cannot take that."
        ) from None


def check_setting(
    where: str, name: str, value: object, plain: type | UnionType, takes: Sequence[str] | None = None
) -> None:
    """A setting is a plain value, or a function of the state that gives one."""
    if callable(value):
        check_callback(where, name, value, takes)
    elif not isinstance(value, plain):
        kind = str(getattr(plain, "__name__", plain)).removesuffix(" | None")
        raise DefinitionError(f"{where}: {name} must be {kind} or a function, not {value!r}.")


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def seconds(where: str, name: str, duration: object) -> float:
    amount = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount <= LONGEST_DURATION:
        raise DefinitionError(f"{where}: {name} must be seconds or a timedelta, 0 to 1,000 years, not {duration!r}.")
    return float(amount)


def optional_seconds(where: str, name: str, duration: object) -> float | None:
    return None if duration is None else seconds(where, name, duration)
