"""The four questions that a phase can put to a person.

A question's prompt, options and initial value may be functions of the state. `timeout` and `default` go together: once
the timeout passes, the default is the answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import attrs
from msgspec import UNSET
from pyrsistent import pvector

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import (
    Duration,
    check_callback,
    check_setting,
    check_storable,
    optional_seconds,
)
from open_scaffold.domain.errors import DefinitionError, StateError
from open_scaffold.domain.questions import QuestionType
from open_scaffold.domain.state import to_json
from open_scaffold.domain.state.stored.values import validated

__all__ = ["approval", "choice", "form", "freeform"]

Wording = str | Callable[[Any], str]


@attrs.frozen(eq=False)
class Question:
    type: QuestionType
    prompt: Wording
    output: Any
    timeout: float | None
    default: Any
    options: Iterable[Any] | Callable[[Any], Iterable[Any]] = ()
    initial: Any = None


@factory
def approval(prompt: Wording, *, timeout: Duration | None = None, default: bool | Any = UNSET) -> Question:
    """Ask for a yes or a no. The answer is a `bool`."""
    return _question("approval", prompt, bool, timeout, default)


@factory
def choice(
    prompt: Wording,
    options: Iterable[Any] | Callable[[Any], Iterable[Any]],
    *,
    timeout: Duration | None = None,
    default: Any = UNSET,
) -> Question:
    """Ask for one of `options`. The answer is that option."""
    if isinstance(options, Iterable) and not isinstance(options, str):
        options = pvector(options)
        if not options:
            raise DefinitionError("human.choice: options is empty. Give at least one.")
        if default is not UNSET and default not in options:
            raise DefinitionError(f"human.choice: the default {default!r} is not one of {list(options)!r}.")
    elif callable(options):
        check_callback("human.choice", "options", options, ["state"])
    else:
        raise DefinitionError(f"human.choice: options must be a list or a function of the state, not {options!r}.")
    return attrs.evolve(_question("choice", prompt, Any, timeout, default), options=options)


@factory
def freeform(prompt: Wording, *, timeout: Duration | None = None, default: str | Any = UNSET) -> Question:
    """Ask for any text. The answer is a `str`."""
    return _question("freeform", prompt, str, timeout, default)


@factory
def form(
    prompt: Wording, *, output: Any, initial: Any = None, timeout: Duration | None = None, default: Any = UNSET
) -> Question:
    """Ask for a value of the type `output`. The form starts out filled in from `initial`."""
    check_storable("human.form", "output", output)
    if callable(initial):
        check_callback("human.form", "initial", initial, ["state"])
    return attrs.evolve(_question("form", prompt, output, timeout, default), initial=initial)


def _question(kind: QuestionType, prompt: Wording, output: Any, timeout: Duration | None, default: Any) -> Question:
    where = f"human.{kind}"
    check_setting(where, "prompt", prompt, str, ["state"])
    if (timeout is None) != (default is UNSET):
        raise DefinitionError(f"{where}: timeout and default go together; default is the answer when time runs out.")
    if default is not UNSET and kind != "choice":
        try:
            default = validated(default, output, where="the default")
            to_json(default, output, where="the default")
        except StateError as error:
            raise DefinitionError(f"{where}: {error.message}") from None
    return Question(kind, prompt, output, optional_seconds(where, "timeout", timeout), default)
