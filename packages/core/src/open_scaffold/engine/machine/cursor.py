"""The engine's position in a session: everything that its log says, but for the state itself."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from pyrsistent import PMap, PVector, pmap, pvector

from open_scaffold.domain.definitions.chats import LISTEN
from open_scaffold.domain.events import (
    FanoutStarted,
    InputRequested,
    InputResponse,
    Place,
    Style,
    TimerStarted,
)
from open_scaffold.domain.prompt_text import PromptText
from open_scaffold.domain.questions import InputRequest
from open_scaffold.domain.usage import Budget, Usage
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.call_table import CallTable
from open_scaffold.engine.machine.open_calls import Call, ChildCall, Summary
from open_scaffold.engine.machine.sorted_maps import Line, SortedMap
from open_scaffold.engine.machine.waiting_lines import Messages, Questions


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """A call's result, which has not been applied to the state yet."""

    call: Call
    event_id: str
    output: Any = None
    shape: Any = None
    error: dict[str, Any] | None = None
    version: int | None = None
    """For a child, the version of its workflow that `output` is the state of."""
    cancelled: bool = False


class Round(msgspec.Struct, frozen=True, gc=False):
    """One pass through a phase. Each work, for each item, has a slot; slots start and are applied in order."""

    number: int = 0
    fanout: FanoutStarted | None = None
    started: int = 0
    active: int = 0
    """Started slots with no outcome."""
    active_items: int = 0
    """The items that those belong to. They are counted only where an item has several works."""
    outcomes: PVector[Outcome | None] = pvector()
    """For each started slot, its outcome until that is applied."""
    unapplied: int = 0
    applied: int = 0
    """No slot below this has an outcome left to apply."""
    failed: SortedMap[int, None] = SortedMap()
    """The slots whose outcome is a failure that has not been applied."""
    salvaged: int = 0
    """No failure below this slot has tools' updates left to apply."""
    over_budget: bool = False
    cancelled: bool = False
    question: InputRequested | None = None
    response: InputResponse | None = None
    answered: bool = False
    """The response has been applied to the state."""
    timer: TimerStarted | None = None
    slept: bool = False
    route: str | None = None
    """The phase that `on_error` or `on_cancel` chose, or that answers a chat's message."""

    @property
    def untouched(self) -> bool:
        return not self.started and self.fanout is None and self.question is None

    @property
    def owes_update(self) -> bool:
        """All its work has succeeded, and some of that is not in the state yet."""
        return self.unapplied > 0 and not self.active and not self.failed

    def outcome(self, slot: int) -> Outcome:
        outcome = self.outcomes[slot]
        assert outcome is not None
        return outcome

    @property
    def next_outcome(self) -> Outcome:
        in_turn = self.outcomes[self.applied] if self.applied < self.started else None
        return in_turn or next(filter(None, self.outcomes))

    @property
    def failures(self) -> list[Outcome]:
        """Those not yet applied, lowest slot first."""
        return [self.outcome(slot) for slot in self.failed]


class Cursor(msgspec.Struct, frozen=True, gc=False):
    length: int = 0
    last_id: str = ""
    origin: str = ""
    """Random, and shared with forks: it keeps this log's keys and question ids apart from every other's."""
    parent: str | None = None
    input: Any = None
    style: Style = "phases"
    priority: int = 0
    start_at: datetime | None = None
    """None once it has started."""
    version: int | None = None
    state_version: int | None = None
    """None until there is a state. It runs ahead of `version` between a migration's two events."""
    fields: list[str] = []
    budget: Budget | None = None
    granted: Budget | None = None
    stopped: Literal["paused", "completed", "failed", "aborted"] | None = None
    pausing: bool = False
    error: dict[str, Any] | None = None
    reason: str | None = None
    phase: str | None = None
    entering: str | None = None
    round: Round = Round()
    calls: CallTable = CallTable()
    questions: Questions = Questions()
    asked_at: int = 0
    """No open question was asked before this position."""
    signals: Line[Any] = Line()
    signal_refused: bool = False
    """The session has failed over the oldest signal once already."""
    named_signals: PMap[str, Line[Any]] = pmap()
    """Those that no `receive` has taken yet."""
    messages: Messages = Messages()
    """Those sent to a chat that are not in its history yet."""
    places: PMap[str, Place] = pmap()
    """By its id, where each of the others is."""
    spenders: frozenset[str] = frozenset()
    """The steps and tools that have called `spend`. The budget is checked before them, as before a model."""
    abandoned: PVector[str] = pvector()
    """The unfinished children that nothing will ask for again."""
    crashes: int = 0
    """Since the last progress."""
    backoff: datetime | None = None
    """When the wait after the last of those crashes ends."""
    prompts: PMap[str, PromptText] = pmap()
    """Each agent's last prompt, which its next is logged as edits to."""
    summaries: tuple[Summary, ...] = ()
    """The latest ones, newest first, for later calls to use."""
    usage: Usage = Usage()

    @property
    def destination(self) -> str | None:
        """The phase whose code runs next."""
        return self.entering or self.round.route or self.phase

    @property
    def pending(self) -> list[InputRequest]:
        return self.questions.requests if self.questions and self.stopped in (None, "paused") else []

    @property
    def waiting(self) -> bool:
        """Only an answer, a signal, a message or a timer can move it on."""
        if self.backoff is not None or self.start_at is not None:
            return True
        if self.round.active:
            return not self.calls.free
        return self.listening or bool(self.questions) or (self.round.timer is not None and not self.round.slept)

    @property
    def listening(self) -> bool:
        """It is a chat with nothing to answer."""
        idle = not (self.messages or self.signals or self.entering or self.round.route)
        return self.style == "chat" and self.phase == LISTEN and idle

    @property
    def timer(self) -> datetime | None:
        """When the next sleep or backoff ends."""
        if self.backoff is not None:
            return self.backoff
        if self.round.timer is not None and not self.round.slept:
            return self.round.timer.wake_at
        return self.calls.next_sleep

    @property
    def awaited_signals(self) -> list[str]:
        return self.calls.awaited_signals

    @property
    def deadline(self) -> datetime | None:
        """When the next question times out. A child's questions are timed by the session at the top."""
        return self.questions.deadline if self.parent is None else None

    @property
    def wake_at(self) -> datetime | None:
        times = (self.timer, self.deadline, self.calls.next_sleep, self.calls.next_deadline)
        return self.backoff or self.start_at or min(filter(None, times), default=None)

    def family(self, call: Call) -> Iterator[Call]:
        """A call, and all the open calls below it."""
        yield call
        for id in call.below:
            if id in self.calls:
                yield from self.family(self.calls[id])

    def narrowed_to(self, call_ids: Collection[str]) -> Cursor:
        """For looking at those calls alone, open or finished. The outcomes are no longer at their slots."""
        slots = sorted({slot for id in call_ids if (slot := ids.slot_of(id)) < self.round.started})
        outcomes = pvector(self.round.outcomes[slot] for slot in slots)
        calls = CallTable.of({id: self.calls[id] for id in call_ids if id in self.calls})
        return replace(self, calls=calls, round=replace(self.round, outcomes=outcomes, failed=SortedMap()))

    @property
    def children(self) -> list[ChildCall]:
        """The calls whose child has not completed."""
        failed = (outcome.call for outcome in self.round.failures)
        return [call for call in (*self.calls.values(), *failed) if isinstance(call, ChildCall) and call.session_id]
