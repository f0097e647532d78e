"""The three kinds of work that a phase can run."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, overload

import attrs
from pyrsistent import pvector
from typing_extensions import TypeForm, TypeVar

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import (
    Duration,
    check_callback,
    check_count,
    check_instance,
    check_name,
    check_setting,
    check_storable,
    optional_seconds,
)
from open_scaffold.domain.definitions.compact import Compact
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.definitions.tools import Tool, ToolLike, as_tools
from open_scaffold.domain.definitions.updates import Append
from open_scaffold.domain.errors import DefinitionError, StateError
from open_scaffold.domain.messages import Message, Part
from open_scaffold.domain.state import check_type, json_schema
from open_scaffold.domain.state.codecs.hints import UNRESOLVED, annotation_of
from open_scaffold.domain.text import storable

if TYPE_CHECKING:
    from open_scaffold.domain.definitions.workflows import Workflow

S = TypeVar("S", default=Any)
Output = TypeVar("Output", default=Any)
Input = TypeVar("Input", default=Any)
Child = TypeVar("Child", default=Any)
# Work that was written for a class also serves a state that is a subclass of it.
S_contra = TypeVar("S_contra", default=Any, contravariant=True)
Output_co = TypeVar("Output_co", default=Any, covariant=True)

# The `...` stands for the item, which is passed only under `for_each`.
OfState = Callable[Concatenate[S, ...], Any]
Update = Callable[Concatenate[Any, S, ...], object]
Models = str | Sequence[str]
PromptValue = str | Iterable[Message | Mapping[str, Any]] | Iterable[str | Part]
Transcript = list[dict[str, Any]]
OtherInput = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
"""What a workflow takes beside its `input` type: records in their JSON form, or nothing."""

Callbacks = dict[str, tuple[Any, tuple[str, ...]]]
"""For each argument that may hold a function: what it holds, and what that is called with."""


@attrs.frozen(kw_only=True, eq=False)
class Agent(Generic[S_contra, Output_co]):
    """The definition of a model call, as `agent()` makes it."""

    kind: ClassVar[str] = "agent"
    name: str
    model: Models | OfState[S_contra]
    prompt: str | OfState[S_contra] | None
    system: str | OfState[S_contra] | None
    output: Any
    update: Update[S_contra] | None
    options: Mapping[str, Any] | OfState[S_contra]
    tools: Iterable[ToolLike] | OfState[S_contra]
    max_turns: int
    transcript: Update[S_contra] | None
    retry: Retry | None
    timeout: float | OfState[S_contra] | None
    state: type[S_contra] | None
    check: Callable[[Any], object] | None = None
    compact: Compact | None = None

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        return None if self.output is str else json_schema(self.output)

    def callbacks(self) -> Callbacks:
        of_state = {
            name: (getattr(self, name), ("state",))
            for name in ("model", "prompt", "system", "options", "tools", "timeout")
        }
        return {
            **of_state,
            "update": (self.update, ("output", "draft")),
            "transcript": (self.transcript, ("messages", "draft")),
        }


@attrs.frozen(kw_only=True, eq=False)
class Step(Generic[S_contra, Output_co]):
    """The definition of a call of plain Python, as `step()` makes it."""

    kind: ClassVar[str] = "step"
    name: str
    run: OfState[S_contra]
    output: Any
    update: Update[S_contra] | None
    retry: Retry | None
    timeout: float | None
    state: type[S_contra] | None
    read_only: bool = False

    def callbacks(self) -> Callbacks:
        return {"run": (self.run, ("state",)), "update": (self.update, ("output", "draft"))}


@attrs.frozen(kw_only=True, eq=False)
class Subflow(Generic[S_contra]):
    """The definition of a child session, as `subflow()` makes it."""

    kind: ClassVar[str] = "subflow"
    workflow: Workflow[Any]
    input: OfState[S_contra] | None
    update: Update[S_contra] | None
    state: type[S_contra] | None

    @property
    def name(self) -> str:
        return self.workflow.name

    def callbacks(self) -> Callbacks:
        return {"input": (self.input, ("state",)), "update": (self.update, ("child_state", "draft"))}


Work = Agent[S] | Step[S] | Subflow[S]


# A type checker sees into the lambdas only through overloads: with and without `output`, and each without and with the
# item. Work that has an `update` and no `output` is a plain `Agent[S]` or `Step[S]`, which programs may assert.
@overload
def agent(
    name: str,
    *,
    model: Models | Callable[[S], Models],
    prompt: str | Callable[[S], PromptValue] | None = None,
    system: str | Callable[[S], str | None] | None = None,
    update: None = None,
    options: Mapping[str, Any] | Callable[[S], Mapping[str, Any]] | None = None,
    tools: Iterable[ToolLike] | Callable[[S], Iterable[ToolLike]] = (),
    max_turns: int = 50,
    transcript: Callable[[Transcript, S], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | Callable[[S], Duration | None] | None = None,
    state: type[S] | None = None,
    check: Callable[[str], object] | None = None,
    compact: Compact | None = None,
) -> Agent[S, str]: ...
@overload
def agent(
    name: str,
    *,
    model: Models | Callable[[S], Models],
    prompt: str | Callable[[S], PromptValue] | None = None,
    system: str | Callable[[S], str | None] | None = None,
    update: Callable[[str, S], object] | None = None,
    options: Mapping[str, Any] | Callable[[S], Mapping[str, Any]] | None = None,
    tools: Iterable[ToolLike] | Callable[[S], Iterable[ToolLike]] = (),
    max_turns: int = 50,
    transcript: Callable[[Transcript, S], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | Callable[[S], Duration | None] | None = None,
    state: type[S] | None = None,
    check: Callable[[str], object] | None = None,
    compact: Compact | None = None,
) -> Agent[S]: ...
@overload
def agent(
    name: str,
    *,
    model: Models | Callable[[S, Any], Models],
    prompt: str | Callable[[S, Any], PromptValue] | None = None,
    system: str | Callable[[S, Any], str | None] | None = None,
    update: Callable[[str, S, Any], object] | None = None,
    options: Mapping[str, Any] | Callable[[S, Any], Mapping[str, Any]] | None = None,
    tools: Iterable[ToolLike] | Callable[[S, Any], Iterable[ToolLike]] = (),
    max_turns: int = 50,
    transcript: Callable[[Transcript, S, Any], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | Callable[[S, Any], Duration | None] | None = None,
    state: type[S] | None = None,
    check: Callable[[str], object] | None = None,
    compact: Compact | None = None,
) -> Agent[S]: ...
@overload
def agent(
    name: str,
    *,
    model: Models | Callable[[S], Models],
    prompt: str | Callable[[S], PromptValue] | None = None,
    system: str | Callable[[S], str | None] | None = None,
    output: TypeForm[Output],
    update: Callable[[Output, S], object] | None = None,
    options: Mapping[str, Any] | Callable[[S], Mapping[str, Any]] | None = None,
    tools: Iterable[ToolLike] | Callable[[S], Iterable[ToolLike]] = (),
    max_turns: int = 50,
    transcript: Callable[[Transcript, S], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | Callable[[S], Duration | None] | None = None,
    state: type[S] | None = None,
    check: Callable[[Output], object] | None = None,
    compact: Compact | None = None,
) -> Agent[S, Output]: ...
@overload
def agent(
    name: str,
    *,
    model: Models | Callable[[S, Any], Models],
    prompt: str | Callable[[S, Any], PromptValue] | None = None,
    system: str | Callable[[S, Any], str | None] | None = None,
    output: TypeForm[Output],
    update: Callable[[Output, S, Any], object] | None = None,
    options: Mapping[str, Any] | Callable[[S, Any], Mapping[str, Any]] | None = None,
    tools: Iterable[ToolLike] | Callable[[S, Any], Iterable[ToolLike]] = (),
    max_turns: int = 50,
    transcript: Callable[[Transcript, S, Any], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | Callable[[S, Any], Duration | None] | None = None,
    state: type[S] | None = None,
    check: Callable[[Output], object] | None = None,
    compact: Compact | None = None,
) -> Agent[S, Output]: ...
@factory
def agent(
    name: str,
    *,
    model: Models | Callable[..., Models],
    prompt: str | Callable[..., PromptValue] | None = None,
    system: str | Callable[..., str | None] | None = None,
    output: Any = str,
    update: Callable[..., object] | None = None,
    options: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None,
    tools: Iterable[ToolLike] | Callable[..., Iterable[ToolLike]] = (),
    max_turns: int = 50,
    transcript: Callable[..., object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | Callable[..., Duration | None] | None = None,
    state: type[S] | None = None,
    check: Callable[[Any], object] | None = None,
    compact: Compact | None = None,
) -> Agent[S, Any]:
    """Define a model call: `prompt(state)` goes to `model`, and `update(output, draft)` records the reply.

    `model`, `prompt`, `system`, `options`, `tools` and `timeout` may each be a value or a function of the state. Under
    a phase's `for_each`, every callback gets the item as its last argument.

    Args:
        name: The agent's name in events, errors and recordings.
        model: A model string, such as `openai:gpt-6.1-terra`. Its prefix chooses the provider. Given a list, a turn
            that fails goes to the next model at once, and the list is retried as a whole.
        prompt: Text; or a list of text, `Image` and `File` parts, which make one message; or a list of `Message` values
            or dicts with the same keys. The dicts may be in the form of OpenAI's Chat Completions.
        system: The system prompt.
        output: The type of the reply. Any type but `str` is read from the model's JSON, also where that is inside a
            code fence, follows `<think>` tags, or is the only JSON amid prose.
        update: `update(output, draft)` writes the reply into the state.
        options: Settings that go to the provider, such as `temperature`.
        tools: What the model may call: functions, and the results of `tool()` and `mcp()`.
        max_turns: The most turns that one call may take. Past it, the agent fails with `MAX_TURNS`.
        transcript: `transcript(messages, draft)` gets the replies and tool results that the call added to its prompt,
            as dicts with the keys of a `Message`.
        retry: A `Retry` for each turn. Without one, only rate limits, overloads and network faults are retried.
        timeout: The longest that one attempt at a turn may take.
        state: The state's class. It lets a type checker see into the lambdas.
        check: `check(output)`, sync or async, may use `context()`. Raising `Rejected(reason)` sends the reason back to
            the model, three times at most.
        compact: A `Compact`, to keep a long history within the model's window.
    """
    check_name("an agent", name)
    where = f"Agent {name!r}"
    if not callable(model) and not model_list(model):
        raise DefinitionError(f"{where}: model must be text such as 'openai:gpt-6.1-terra', or a list, not {model!r}.")
    check_callback(where, "check", check, ["output"], may_be_async=True)
    check_instance(where, "compact", compact, Compact)
    check_setting(where, "prompt", prompt, str | None)
    check_setting(where, "system", system, str | None)
    check_setting(where, "options", options or {}, Mapping)
    check_callback(where, "update", update)
    check_callback(where, "transcript", transcript)
    check_storable(where, "output", output)
    check_count(where, "max_turns", max_turns)
    check_instance(where, "retry", retry, Retry)
    if not callable(tools) or isinstance(tools, Tool):
        tools = pvector(as_tools(where, tools))  # type: ignore[arg-type]
    return Agent(
        name=name,
        model=model if callable(model) or isinstance(model, str) else tuple(model),
        check=check,
        compact=compact,
        prompt=prompt,
        system=system,
        output=output,
        update=update,
        options=options if callable(options) else dict(options or {}),
        tools=tools,
        max_turns=max_turns,
        transcript=Append(transcript.field, each=True) if isinstance(transcript, Append) else transcript,
        retry=retry,
        timeout=timeout if callable(timeout) else optional_seconds(where, "timeout", timeout),
        state=state,
    )


@overload
def step(
    name: str,
    *,
    run: Callable[[S], Awaitable[Output]],
    update: Callable[[Output, S], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    state: type[S] | None = None,
    read_only: bool = False,
) -> Step[S]: ...
@overload
def step(
    name: str,
    *,
    run: Callable[[S], Output],
    update: Callable[[Output, S], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    state: type[S] | None = None,
    read_only: bool = False,
) -> Step[S]: ...
@overload
def step(
    name: str,
    *,
    run: Callable[[S, Any], Awaitable[Output]],
    update: Callable[[Output, S, Any], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    state: type[S] | None = None,
    read_only: bool = False,
) -> Step[S]: ...
@overload
def step(
    name: str,
    *,
    run: Callable[[S, Any], Output],
    update: Callable[[Output, S, Any], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    state: type[S] | None = None,
    read_only: bool = False,
) -> Step[S]: ...
@overload
def step(
    name: str,
    *,
    run: Callable[[S], Any],
    output: TypeForm[Output],
    update: Callable[[Output, S], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    state: type[S] | None = None,
    read_only: bool = False,
) -> Step[S, Output]: ...
@overload
def step(
    name: str,
    *,
    run: Callable[[S, Any], Any],
    output: TypeForm[Output],
    update: Callable[[Output, S, Any], object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    state: type[S] | None = None,
    read_only: bool = False,
) -> Step[S, Output]: ...
@factory
def step(
    name: str,
    *,
    run: Callable[..., Any],
    output: Any = Any,
    update: Callable[..., object] | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    state: type[S] | None = None,
    read_only: bool = False,
) -> Step[S, Any]:
    """Define a call of plain Python that is as durable as a model call. Once its result is logged, it never reruns.

    Under a phase's `for_each`, `run` and `update` get the item as their last argument.

    Args:
        name: The step's name in events and errors.
        run: `run(state)` does the work and returns its result. It may be async. A sync function runs on a thread.
        output: The type of the result. It defaults to the return annotation of `run`. A result of no declared type
            still comes back as its class, which is found among those that are loaded.
        update: `update(output, draft)` writes the result into the state.
        retry: A `Retry` for failed attempts.
        timeout: The longest that one attempt may take.
        state: The state's class. It lets a type checker see into the lambdas.
        read_only: It changes nothing outside, so a backtest may run it.
    """
    check_name("a step", name)
    where = f"Step {name!r}"
    if not callable(run):
        raise DefinitionError(f"{where}: run must be a function of the state, not {run!r}.")
    check_callback(where, "update", update)
    check_storable(where, "output", output)
    check_instance(where, "retry", retry, Retry)
    return Step(
        name=name,
        run=run,
        read_only=bool(read_only),
        output=return_type(run) if output is Any else output,
        update=update,
        retry=retry,
        timeout=optional_seconds(where, "timeout", timeout),
        state=state,
    )


@overload
def subflow(
    workflow: Workflow[Child, Input],
    *,
    input: Callable[[S], Input | OtherInput] | None = None,
    update: Callable[[Child, S], object] | None = None,
    state: type[S] | None = None,
) -> Subflow[S]: ...
@overload
def subflow(
    workflow: Workflow[Child, Input],
    *,
    input: Callable[[S, Any], Input | OtherInput] | None = None,
    update: Callable[[Child, S, Any], object] | None = None,
    state: type[S] | None = None,
) -> Subflow[S]: ...
@factory
def subflow(
    workflow: Workflow[Any],
    *,
    input: Callable[..., Any] | None = None,
    update: Callable[..., object] | None = None,
    state: type[S] | None = None,
) -> Subflow[S]:
    """Define work that runs another workflow as a child session.

    Under a phase's `for_each`, `input` and `update` get the item as their last argument.

    Args:
        workflow: The child's workflow.
        input: `input(state)` returns the child's input.
        update: `update(child_state, draft)` writes the child's final state into the parent's.
        state: The class of the parent's state. It lets a type checker see into the lambdas.
    """
    if not hasattr(workflow, "phases"):
        raise DefinitionError(f"subflow() takes a workflow, as made by workflow(), not {workflow!r}.")
    where = f"Subflow {workflow.name!r}"
    check_can_be_child(workflow)
    check_callback(where, "input", input)
    check_callback(where, "update", update)
    return Subflow(workflow=workflow, input=input, update=update, state=state)


def check_can_be_child(workflow: Workflow[Any]) -> None:
    if workflow.style == "chat":
        raise DefinitionError(f"Chat {workflow.name!r} never ends, so it cannot be a child. Run one of its agents.")


def model_list(given: object) -> list[str]:
    """It is empty unless `given` is a model string or a list of them."""
    models: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    return (
        [storable(model) for model in models] if all(isinstance(each, str) and each.strip() for each in models) else []
    )


def resolve(setting: object, *arguments: Any) -> Any:
    """A setting that may be a value or a function of the state."""
    return setting(*arguments) if callable(setting) else setting


def return_type(function: Callable[..., Any]) -> Any:
    try:
        declared = annotation_of(inspect.unwrap(getattr(function, "func", function)), "return")
        check_type(declared)
    except (*UNRESOLVED, StateError):
        return Any
    return declared
