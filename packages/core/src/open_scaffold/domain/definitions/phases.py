"""A phase: its work, then its question, then where to go."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic

import attrs
from pyrsistent import PVector, pvector

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import Duration, check_callback, check_count, check_instance, seconds
from open_scaffold.domain.definitions.human import Question
from open_scaffold.domain.definitions.work import Agent, S, S_contra, Step, Subflow, Work
from open_scaffold.domain.errors import DefinitionError, ScaffoldError


@attrs.frozen(kw_only=True, eq=False)
class Phase(Generic[S_contra]):
    """The definition of a stage of a workflow, as `phase()` or `phase.terminal()` makes it."""

    works: PVector[Work[S_contra]] = attrs.field(factory=pvector)
    for_each: Callable[[S_contra], Iterable[Any]] | None = None
    parallel: int = 1
    on_item_error: Callable[[ScaffoldError, S_contra, Any], object] | None = None
    human: Question | None = None
    on_response: Callable[[Any, S_contra], object] | None = None
    until: Callable[[S_contra], object] | None = None
    sleep: Duration | Callable[[S_contra], Duration] | None = None
    next: str | Callable[[S_contra], str] | None = None
    on_error: Callable[[ScaffoldError, S_contra], str | None] | None = None
    failed: bool = False
    on_cancel: Callable[[S_contra], str | None] | None = None

    @property
    def is_terminal(self) -> bool:
        return self.next is None

    def functions(self) -> Iterator[Callable[..., Any]]:
        """Every callback of the phase, its question and its works."""
        own = (
            self.for_each,
            self.on_item_error,
            self.on_response,
            self.until,
            self.sleep,
            self.next,
            self.on_error,
            self.on_cancel,
        )
        asked = (self.human.prompt, self.human.options, self.human.initial) if self.human else ()
        worked = (value for work in self.works for value, _ in work.callbacks().values())
        return (value for value in (*own, *asked, *worked) if callable(value))


@factory
def _phase(
    *,
    run: Work[S] | Sequence[Work[S]] | None = None,
    for_each: Callable[[S], Iterable[Any]] | None = None,
    parallel: int = 1,
    on_item_error: Callable[[ScaffoldError, S, Any], object] | None = None,
    human: Question | None = None,
    on_response: Callable[[Any, S], object] | None = None,
    until: Callable[[S], object] | None = None,
    sleep: Duration | Callable[[S], Duration] | None = None,
    next: str | Callable[[S], str] | None = None,
    on_error: Callable[[ScaffoldError, S], str | None] | None = None,
    state: type[S] | None = None,
    on_cancel: Callable[[S], str | None] | None = None,
) -> Phase[S]:
    """Define a stage of a workflow: its work, then its question, then where to go.

    One round does `run`, puts the question `human`, and then asks `until`. If that is false, the phase sleeps and
    repeats, and if it is true, the phase goes to `next`. With no `until`, it sleeps and goes to `next`.

    Args:
        run: An agent, step or subflow, or a list of them to run side by side.
        for_each: `for_each(state)` returns items. The work runs once for each, and every callback of the work gets the
            item as its last argument.
        parallel: How many items are worked on at once.
        on_item_error: `on_item_error(error, draft, item)` records a failed item, and the other items go on.
        human: A question for a person: `human.approval()`, `human.choice()`, `human.freeform()` or `human.form()`.
        on_response: `on_response(answer, draft)` writes the answer into the state.
        until: `until(state)` says whether the phase is done.
        sleep: A duration, or a function of the state that returns one.
        next: The name of the phase that follows, or `next(state)` to choose it. It is required.
        on_error: `on_error(error, draft)` handles any other failure in the phase. It returns the name of the next
            phase, or None to fail the session.
        state: The state's class. It lets a type checker see into the lambdas.
        on_cancel: `on_cancel(draft)` is called after `sessions.cancel_round`, and names the next phase. Without it, or
            if it gives None, that is `next`.
    """
    works = list(run) if isinstance(run, list | tuple) else [] if run is None else [run]
    for work in works:
        _check_work(work, gets_item=for_each is not None)
    if human is not None and not isinstance(human, Question):
        raise DefinitionError(
            f"phase(): human must be human.approval(), .choice(), .freeform() or .form(), not {human!r}."
        )
    check_count("phase()", "parallel", parallel)
    check_callback("phase()", "for_each", for_each, ["state"])
    check_callback("phase()", "on_item_error", on_item_error, ["error", "draft", "item"])
    check_callback("phase()", "on_response", on_response, ["answer", "draft"])
    check_callback("phase()", "until", until, ["state"])
    check_callback("phase()", "on_error", on_error, ["error", "draft"])
    check_callback("phase()", "on_cancel", on_cancel, ["draft"])
    if not isinstance(next, str):
        check_callback("phase()", "next", next, ["state"])
    if callable(sleep):
        check_callback("phase()", "sleep", sleep, ["state"])
    elif sleep is not None:
        seconds("phase()", "sleep", sleep)
    for broken, fault in (
        (next is None, "next is missing. Name the phase that follows, or use phase.terminal() to end the workflow"),
        (run is not None and not works, "run is an empty list. Give it an agent, step or subflow"),
        (for_each is not None and not works, "for_each needs run, the work to do for each item"),
        (for_each is None and parallel != 1, "parallel needs for_each. A list in run goes side by side without it"),
        (for_each is None and on_item_error is not None, "on_item_error needs for_each. Without items, use on_error"),
        (human is None and on_response is not None, "on_response needs human, the question that it answers"),
    ):
        if broken:
            raise DefinitionError(f"phase(): {fault}.")
    return Phase(
        works=pvector(works),  # type: ignore[arg-type]
        for_each=for_each,
        parallel=parallel,
        on_item_error=on_item_error,
        human=human,
        on_response=on_response,
        until=until,
        sleep=sleep,
        next=next,
        on_error=on_error,
        on_cancel=on_cancel,
    )


def _check_work(work: object, *, gets_item: bool) -> None:
    if not isinstance(work, Agent | Step | Subflow):
        fix = "Wrap it: subflow(workflow)." if hasattr(work, "phases") else "Wrap a function: step(name, run=...)."
        raise DefinitionError(f"phase(): run takes an agent, a step, a subflow or a list of them, not {work!r}. {fix}")
    where = f"{work.kind.capitalize()} {work.name!r}" + (" under for_each" if gets_item else "")
    for name, (value, takes) in work.callbacks().items():
        if callable(value):
            check_callback(where, name, value, (*takes, "item") if gets_item else takes, may_be_async=name == "run")


class _PhaseFactory:
    """`phase(...)` makes a phase, and `phase.terminal()` one that ends the workflow."""

    __call__ = staticmethod(_phase)

    @staticmethod
    @factory
    def terminal(failed: bool = False) -> Phase[Any]:
        """Define a phase that ends the workflow: as completed, or with `failed=True` as failed."""
        check_instance("phase.terminal()", "failed", failed, bool)
        return Phase(failed=failed)


phase = _PhaseFactory()
