"""`@durable`: a workflow that is one async function."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar, overload

import attrs

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import is_async
from open_scaffold.domain.definitions.parameters import arguments_type
from open_scaffold.domain.definitions.phases import phase
from open_scaffold.domain.definitions.schedules import Schedule
from open_scaffold.domain.definitions.updates import assign
from open_scaffold.domain.definitions.work import Input, return_type, step
from open_scaffold.domain.definitions.workflows import Workflow, workflow
from open_scaffold.domain.errors import DefinitionError, StateError
from open_scaffold.domain.state import from_json, thaw
from open_scaffold.domain.usage import Budget

R = TypeVar("R")


class FunctionState(Generic[R]):
    """The state of a durable function. `output` is None until the function has returned."""

    input: Any
    output: R


class Decorator(Protocol):
    """`durable` with its settings given."""

    @overload
    def __call__(self, fn: Callable[[Input], Awaitable[R]], /) -> Workflow[FunctionState[R], Input]: ...
    @overload
    def __call__(self, fn: Callable[..., Awaitable[R]], /) -> Workflow[FunctionState[R]]: ...


@overload
def durable(fn: Callable[[Input], Awaitable[R]], /) -> Workflow[FunctionState[R], Input]: ...
@overload
def durable(fn: Callable[..., Awaitable[R]], /) -> Workflow[FunctionState[R]]: ...
@overload
def durable(
    *, name: str | None = None, version: int = 1, budget: Budget | None = None, schedule: Schedule | None = None
) -> Decorator: ...
@factory
def durable(
    fn: Callable[..., Awaitable[Any]] | None = None,
    /,
    *,
    name: str | None = None,
    version: int = 1,
    budget: Budget | None = None,
    schedule: Schedule | None = None,
) -> Any:
    """Make a workflow of an async function, which does its work through `context()`.

    The workflow's input is the function's argument, or a dict of them if it has several. What the function returns
    becomes `state.output`. Annotate both, so that they come back from the log as their own types.
    With a `Schedule`, any running worker starts it.
    """

    def build(fn: Callable[..., Awaitable[Any]]) -> Workflow[Any]:
        if not callable(fn) or not is_async(fn):
            raise DefinitionError(f"@durable takes an `async def` function, not {fn!r}. Settings go by keyword.")
        called = name or getattr(getattr(fn, "func", fn), "__name__", "")
        arguments = arguments_type(f"Durable function {called!r}", "Arguments", fn)
        fields = dataclasses.fields(arguments)
        declared: Any = arguments if len(fields) > 1 else fields[0].type if fields else type(None)
        output = return_type(fn)

        def start(input: Any, draft: Any) -> None:
            if input is None and fields:  # The function's own defaults stand, and it must have them.
                defaults = from_json({}, arguments, where="the input")
                input = defaults if len(fields) > 1 else getattr(defaults, fields[0].name)
            draft.input = input

        async def run(state: Any) -> Any:
            given = thaw(state).input
            if len(fields) > 1:
                return await fn(**{field.name: getattr(given, field.name) for field in fields})
            return await fn(**{field.name: given for field in fields})

        work = step(called, run=run, output=output, update=assign("output"))
        built = workflow(
            called,
            initial_state=empty_state(declared, output),
            input=_or_none(declared),
            start=start,
            phases={"run": phase(run=work, next="done"), "done": phase.terminal()},
            version=version,
            budget=budget,
            schedule=schedule,
        )
        if schedule is not None and schedule.input is None:
            try:
                from_json({}, arguments, where="the input")
            except StateError as error:
                raise DefinitionError(
                    f"Durable function {called!r}: give its Schedule an input. {error.message}"
                ) from None
        return attrs.evolve(built, style="function", description=inspect.getdoc(fn) or "")

    return build if fn is None else build(fn)


def empty_state(input: Any, output: Any) -> Any:
    fields = [("input", _or_none(input)), ("output", _or_none(output))]
    return dataclasses.make_dataclass("FunctionState", fields)(None, None)


def _or_none(declared: Any) -> Any:
    return Any if declared is Any else typing.Optional[declared]  # noqa: UP045 - `|` does not work on every annotation
