"""What a backtest was asked to do, and the budget that its trials share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import anyio
import attrs

from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import Agent, Step, Subflow
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import (
    InvalidInput,
    ScaffoldError,
    nearest,
    suggest,
)
from open_scaffold.domain.questions import InputRequest
from open_scaffold.domain.usage import Budget, Usage

Answers = Literal["reuse"] | Callable[[InputRequest], Any] | None


@attrs.frozen(kw_only=True)
class Settings:
    until: str | None = None
    model: str | Mapping[str, str] | None = None
    allow: frozenset[str] = frozenset()
    reuse: frozenset[str] = frozenset()
    resample: frozenset[str] = frozenset()
    stand_ins: Mapping[str, Callable[..., Any]] = attrs.field(factory=dict)
    answers: Answers = None
    repeat: int = 1
    plan: bool = False

    def model_of(self, agent: str) -> str | None:
        return self.model.get(agent) if isinstance(self.model, Mapping) else self.model

    def check_names(self, workflows: Sequence[Workflow[Any]], logged: Mapping[str, Collection[str]]) -> None:
        """`logged` has the names of agents and of other work that the baselines' functions and toolsets named."""
        found = list(definitions_in(workflows))
        agents = {*logged["agents"], *(each.name for each in found if isinstance(each, Agent))}
        others = {*logged["others"], *(each.name for each in found if not isinstance(each, Agent | Workflow))}
        # A function may name a call that no baseline has made, and so may a step whose code has changed. There only a
        # near miss counts as a mistake.
        is_open = any(
            _hides_names(each) or (isinstance(each, Step | Tool) and each.name in self.resample) for each in found
        )
        for option, given, known in (
            ("allow", self.allow, agents | others),
            ("reuse", self.reuse, others),
            ("resample", self.resample, agents | others),
            ("stand_ins", self.stand_ins, others),
            ("model", self.model if isinstance(self.model, Mapping) else (), agents),
        ):
            for name in sorted(set(given) - known):
                if option == "reuse" or not is_open or nearest(name, known, likeness=0.8):
                    what = "agent" if known is agents else "step, tool or call" if known is others else "work"
                    raise InvalidInput(
                        f"{option} names {name!r}, but the workflow has no {what} of that name. "
                        f"{suggest(name, sorted(known))}"
                    )

    def check_until(self, workflows: Sequence[Workflow[Any]]) -> None:
        for each in workflows if self.until is not None else ():
            if self.until not in each.phases:
                raise InvalidInput(
                    f"until is {self.until!r}, which is no phase of {each.name!r}. {suggest(self.until, each.phases)}"
                )


def definitions_in(workflows: Iterable[Workflow[Any]]) -> Iterator[Any]:
    """Those workflows, and every agent, step, tool and child that can be found without running them."""
    pending, seen = list(workflows), set()
    while pending:
        if id(current := pending.pop()) in seen:
            continue
        seen.add(id(current))
        yield current
        for work in current.works:
            if isinstance(work, Subflow):
                pending.append(work.workflow)
                continue
            yield work
            tools = getattr(work, "tools", ())
            for tool in () if callable(tools) else tools:
                if isinstance(tool, Tool):
                    yield tool
                    pending += [tool.child] if tool.child else []


def _hides_names(definition: Any) -> bool:
    tools = getattr(definition, "tools", ())
    is_function = isinstance(definition, Workflow) and definition.style == "function"
    has_check = getattr(definition, "check", None) is not None  # It may make durable calls.
    return is_function or has_check or callable(tools) or not all(isinstance(tool, Tool) for tool in tools)


class Purse:
    """The backtest's budget.

    A call waits while those in flight might use up the rest, if each is as dear as the dearest so far. So the budget is
    passed by one call at most, unless several at once are dearer than any before.
    """

    def __init__(self, budget: Budget | None) -> None:
        self.budget = budget
        self.spent = Usage()
        self.fault: ScaffoldError | None = None
        """Why the budget cannot be kept. No call is let in after that."""
        self._dearest = Usage()
        self._in_flight = 0
        self._settled = anyio.Event()

    async def admit(self) -> bool:
        """Every call that is let in must be followed by `settle`."""
        while self.budget is not None:
            if self.fault or self.budget.spent_by(self.spent):
                return False
            expected = sum([self._dearest] * self._in_flight, self.spent)
            if not self._in_flight or (self._dearest != Usage() and not self.budget.spent_by(expected)):
                break
            await self._settled.wait()
        self._in_flight += 1
        return True

    def settle(self, usage: Usage | None) -> None:
        self._in_flight -= 1
        self.count(usage or Usage())
        self._settled.set()
        self._settled = anyio.Event()

    def count(self, usage: Usage) -> None:
        self.spent += usage
        dollars = max(usage.usd or 0, self._dearest.usd or 0) or None
        self._dearest = Usage(max(usage.tokens, self._dearest.tokens), usd=dollars)

    def note_failure(self, error: ScaffoldError) -> None:
        if error.code == "UNPRICED_MODEL" and self.budget is not None and self.budget.usd is not None:
            self.fault = error
