"""A workflow: a state, and the phases that change it."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Generic, Never, overload

import attrs
from pyrsistent import PMap, pmap
from typing_extensions import TypeForm, TypeVar

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import (
    check_callback,
    check_count,
    check_instance,
    check_name,
    check_storable,
)
from open_scaffold.domain.definitions.phases import Phase, phase
from open_scaffold.domain.definitions.schedules import Schedule
from open_scaffold.domain.definitions.updates import Append, Assign
from open_scaffold.domain.definitions.work import Input, S, Subflow, Work
from open_scaffold.domain.errors import DefinitionError, InvalidInput, StateError, nearest, suggest
from open_scaffold.domain.events import Style
from open_scaffold.domain.state import (
    dump_state,
    field_names,
    freeze,
    from_json,
    known_types,
    load_state,
    produce,
    state_type,
)
from open_scaffold.domain.usage import Budget
from open_scaffold.domain.values import load_input, plain

Input_contra = TypeVar("Input_contra", default=Any, contravariant=True)
DictState = TypeVar("DictState", bound=dict[Any, Any])

Later = Callable[[S], Never]
"""No real argument is one. mypy reads an argument that may be a function last, so `initial_state` alone decides `S`."""


@attrs.frozen(kw_only=True, eq=False)
class Workflow(Generic[S, Input_contra]):
    """The definition of a workflow, as `workflow()` makes it."""

    name: str
    initial_state: S
    phases: Mapping[str, Phase[S]]
    """The phases in the order that they were written, which a `PMap` would not keep."""
    start_phase: str
    start: Callable[[Any, S], object] | None
    input: Any
    on_signal: Callable[[Any, S], object] | None
    max_steps: int | None
    budget: Budget | None
    version: int
    migrate: Callable[[Any, int], Any] | None
    renamed: PMap[str, str]
    style: Style = "phases"
    """Whether `workflow`, `@durable` or `chat` made it."""
    description: str = ""
    """A durable function's docstring."""
    schedule: Schedule | None = None
    """The `Schedule` on which workers start it."""

    @cached_property
    def state_type(self) -> type[S]:
        return state_type(self.initial_state)

    def check_input(self, input: Any) -> None:
        """Raise `InvalidInput` if the input, in JSON form, fits neither `input` nor the field that `start` assigns."""
        try:
            value = from_json(input, self.input, where="the input")
            if value is not None and isinstance(start := self.start, Assign | Append):
                produce(self.initial_state, lambda draft: start(value, draft))
        except StateError as error:
            raise misfit(self, "input", error) from error

    def check_state(self, state: Mapping[str, Any]) -> None:
        """Raise `InvalidInput` if the state, in JSON form, does not fit its type. Missing fields start afresh."""
        try:
            load_state({**dump_state(self.initial_state), **state}, self.state_type)
        except StateError as error:
            raise misfit(self, "state", error) from error

    @cached_property
    def works(self) -> list[Work[S]]:
        return [work for each in self.phases.values() for work in each.works]

    @cached_property
    def known_types(self) -> tuple[type, ...]:
        """The classes that it declares. A logged value comes back as one of these rather than as a namesake."""
        outputs = [work.workflow.state_type if isinstance(work, Subflow) else work.output for work in self.works]
        inputs = [work.workflow.input for work in self.works if isinstance(work, Subflow)]
        questions = [each.human for each in self.phases.values() if each.human]
        answers = [question.output for question in questions]
        options = [type(option) for q in questions if not callable(q.options) for option in q.options]  # type: ignore[union-attr,unused-ignore]
        functions = [function for each in self.phases.values() for function in each.functions()]
        if self.start:
            functions.append(self.start)
        return known_types(self.state_type, self.input, *outputs, *inputs, *answers, *options, functions=functions)


def misfit(workflow: Workflow[Any], what: str, error: StateError) -> InvalidInput:
    return InvalidInput(f"The {what} does not fit workflow {workflow.name!r}: {error.message}")


# The values of a dict state declare no types, so its phases are not held to the ones that a checker would guess.
@overload
def workflow(
    name: str,
    *,
    initial_state: DictState,
    phases: Mapping[str, Phase[Any]] | None = None,
    start_phase: str | None = None,
    agent: Work[Any] | None = None,
    until: Callable[[DictState], object] | None = None,
    start: Callable[[Input, DictState], object] | None = None,
    input: TypeForm[Input] = Any,
    on_signal: Callable[[Any, DictState], object] | None = None,
    max_steps: int | None = 10_000,
    budget: Budget | None = None,
    version: int = 1,
    migrate: Callable[[Any, int], Any] | None = None,
    renamed: Mapping[str, str] | None = None,
    schedule: Schedule | None = None,
) -> Workflow[DictState, Input]: ...
@overload
def workflow(
    name: str,
    *,
    initial_state: S,
    phases: Mapping[str, Phase[S]] | Later[S] | None = None,
    start_phase: str | None = None,
    agent: Work[S] | Later[S] | None = None,
    until: Callable[[S], object] | None = None,
    start: Callable[[Input, S], object] | None = None,
    input: TypeForm[Input] = Any,
    on_signal: Callable[[Any, S], object] | None = None,
    max_steps: int | None = 10_000,
    budget: Budget | None = None,
    version: int = 1,
    migrate: Callable[[Any, int], Any] | None = None,
    renamed: Mapping[str, str] | None = None,
    schedule: Schedule | None = None,
) -> Workflow[S, Input]: ...
@factory  # type: ignore[misc]
def workflow(
    name: str,
    *,
    initial_state: S,
    phases: Mapping[str, Phase[Any]] | None = None,
    start_phase: str | None = None,
    agent: Work[Any] | None = None,
    until: Callable[[S], object] | None = None,
    start: Callable[[Input, S], object] | None = None,
    input: TypeForm[Input] = Any,
    on_signal: Callable[[Any, S], object] | None = None,
    max_steps: int | None = 10_000,
    budget: Budget | None = None,
    version: int = 1,
    migrate: Callable[[Any, int], Any] | None = None,
    renamed: Mapping[str, str] | None = None,
    schedule: Schedule | None = None,
) -> Workflow[S, Input]:
    """Define a workflow: a state, and the phases that change it.

    Give either `phases`, or one `agent` that repeats `until` the state says to stop.

    Args:
        name: The name that its sessions are stored under.
        initial_state: The state that each session begins with: a dataclass, attrs class, Struct, pydantic model or
            dict. Pass an instance, not the class.
        phases: Each `phase()`, by name.
        start_phase: The name of the first phase. It defaults to the first of `phases`.
        agent: The agent, step or subflow of a workflow that needs only one phase.
        until: `until(state)` says when `agent` stops repeating. Without it, `agent` runs once.
        start: `start(input, draft)` writes the input into the state. When there is no input, `assign()` leaves the
            initial state as it is, and a function of your own is called with None.
        input: The type of the input. An input of no declared type still comes back as its class, which is found among
            those that are loaded.
        on_signal: `on_signal(value, draft)` writes a signal into the state, between rounds.
        max_steps: The most rounds that a session may take. None lifts the limit.
        budget: The `Budget` of each session, together with its children.
        version: Raise it when the state changes in a way that needs `migrate`.
        migrate: `migrate(json_state, from_version)` brings a stored session's state up to `version`.
        renamed: The new name of each phase that was renamed, by its old name.
        schedule: The `Schedule` on which any running worker starts it.
    """
    check_name("a workflow", name)
    where = f"Workflow {name!r}"
    if (phases is None) == (agent is None) or (phases is not None and until is not None):
        raise DefinitionError(f"{where}: give either phases, or agent and until.")
    if phases is None:
        phases = {"main": phase(run=agent, until=until, next="done"), "done": phase.terminal()}
    if not isinstance(phases, Mapping) or not phases:
        raise DefinitionError(f"{where}: phases must be a dict of at least one name and its phase(), not {phases!r}.")
    check_callback(where, "start", start, ["input", "draft"])
    check_callback(where, "on_signal", on_signal, ["value", "draft"])
    check_callback(where, "migrate", migrate, ["json_state", "from_version"])
    check_storable(where, "input", input)
    check_count(where, "version", version)
    check_instance(where, "budget", budget, Budget)
    check_instance(where, "schedule", schedule, Schedule)
    check_instance(where, "renamed", renamed, Mapping)
    if max_steps is not None:
        check_count(where, "max_steps", max_steps)
    built: Workflow[S, Input] = Workflow(
        name=name,
        initial_state=_frozen_state(where, initial_state),
        phases=MappingProxyType(dict(phases)),
        start_phase=next(iter(phases)) if start_phase is None else start_phase,
        start=start,
        input=input,
        on_signal=on_signal,
        max_steps=max_steps,
        budget=budget,
        version=version,
        migrate=migrate,
        renamed=pmap(renamed or {}),
        schedule=schedule,
    )
    _check_routes(where, built)
    _check_fields(where, built)
    if schedule is not None:
        _check_scheduled_input(where, built, plain(schedule.input, "the input"))
    return built


def workflows_by_name(workflows: Iterable[Workflow[Any]] | Workflow[Any]) -> dict[str, Workflow[Any]]:
    """Index the workflows that a worker or a server is to run. Two different ones with one name are refused."""
    named: dict[str, Workflow[Any]] = {}
    for each in [workflows] if isinstance(workflows, Workflow) else workflows:
        if not isinstance(each, Workflow):
            raise DefinitionError(f"A worker or a server takes workflows, as made by workflow(), not {each!r:.80}.")
        if named.setdefault(each.name, each) is not each:
            raise DefinitionError(
                f"There are two workflows named {each.name!r}. Sessions find their code by that name, so rename one."
            )
    return named


def _frozen_state(where: str, state: S) -> S:
    if isinstance(state, type):
        raise DefinitionError(f"{where}: initial_state is a class. Pass an instance: {state.__name__}().")
    for key, value in state.items() if isinstance(state, dict) else ():
        if isinstance(value, defaultdict):
            warnings.warn(
                f"{where}: the defaultdict at {key!r} becomes a plain dict, as a dict state declares no types. Use "
                "setdefault on it, or make the state a dataclass.",
                stacklevel=4,
            )
    try:
        frozen = freeze(state)
        if isinstance(dump_state(frozen), dict):
            return frozen
        fault = f"{state!r} has no fields."
    except StateError as error:
        fault = error.message
    raise DefinitionError(
        f"{where}: initial_state must be a storable dataclass, attrs class, Struct, pydantic model or dict. {fault}"
    )


def _check_scheduled_input(where: str, built: Workflow[Any], input: Any) -> None:
    try:
        if input is None:
            load_input(None, None, built.input, ())
        else:
            built.check_input(input)
    except (InvalidInput, StateError) as error:
        raise DefinitionError(f"{where}: correct the input of its Schedule. {error.message}") from None


def _check_routes(where: str, built: Workflow[Any]) -> None:
    targets = {"start_phase": built.start_phase, **{f"renamed[{old!r}]": new for old, new in built.renamed.items()}}
    for name, each in built.phases.items():
        check_name(f"a phase of {built.name!r}", name)
        if not isinstance(each, Phase):
            raise DefinitionError(f"{where}: phase {name!r} must be made by phase() or phase.terminal(), not {each!r}.")
        if isinstance(each.next, str):
            targets[f"the next of phase {name!r}"] = each.next
    for label, target in targets.items():
        if not isinstance(target, str) or target not in built.phases:
            raise DefinitionError(f"{where}: {label} is {target!r}, which is no phase. {suggest(target, built.phases)}")


def _check_fields(where: str, built: Workflow[Any]) -> None:
    for work in built.works:
        if isinstance(work.state, type) and field_names(work.state) and not issubclass(built.state_type, work.state):
            raise DefinitionError(
                f"{where}: {work.kind} {work.name!r} is written for {work.state.__name__}, "
                f"but the state is a {built.state_type.__name__}."
            )
    declared = field_names(built.state_type)
    fields = list(built.initial_state) if declared is None else declared
    tools = (getattr(work, "tools", ()) for work in built.works)
    tool_updates = (getattr(tool, "update", None) for each in tools if not callable(each) for tool in each)
    callbacks = (function for each in built.phases.values() for function in each.functions())
    for update in (built.start, built.on_signal, *callbacks, *tool_updates):
        if not isinstance(update, Assign | Append):
            continue
        named = f"{type(update).__name__.lower()}({update.field!r})"
        if update.field not in fields:
            # A dict may gain keys, so there only a near miss counts as a misspelling.
            if declared is not None or nearest(update.field, fields, likeness=0.7):
                raise DefinitionError(f"{where}: {named} names no field of the state. {suggest(update.field, fields)}")
        elif isinstance(update, Append):
            state = built.initial_state
            value = state[update.field] if declared is None else getattr(state, update.field)
            if value is not None and not hasattr(value, "append"):
                raise DefinitionError(f"{where}: {named} needs a list, but that field holds {value!r}.")
