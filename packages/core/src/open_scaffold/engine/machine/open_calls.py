"""The cursor's record of each kind of call that has begun and has no result yet."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar, Self, get_args

import msgspec
from msgspec.structs import replace
from pyrsistent import PVector, pvector

from open_scaffold.domain.answers import decision_of
from open_scaffold.domain.events import InputRequested, InputResponse
from open_scaffold.domain.messages import Message, ToolCall
from open_scaffold.domain.prompt_text import PromptText
from open_scaffold.domain.questions import Approve, Deny
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.machine import ids


class InnerCall(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A durable call, as the step or tool that made it remembers it. A rerun is given its result."""

    name: str
    signature: str
    arguments: str
    began_at: int
    ended_at: int | None = None
    """Like `began_at`, a position in the log."""
    output: Any = None
    shape: Any = None
    error: dict[str, Any] | None = None
    version: int | None = None


class _Call(msgspec.Struct, frozen=True, kw_only=True, tag=True, gc=False):
    kind: ClassVar[str]
    """Its row in the table of the kinds of work."""
    of_agent: ClassVar[bool] = False
    """Its owner is an agent, whose definition holds its code."""
    id: str
    name: str
    event_id: str = ""
    """The event that last started it."""
    item: int | None = None
    owner: str | None = None
    """For a tool call or a check its agent, and for a durable call the step or tool that made it. None for a phase's
    work.
    """
    failures: int = 0
    wake_at: datetime | None = None
    parked: bool = False
    """Its owner does not await it. It keeps what it has done, in case the owner asks for it again."""
    inner: PVector[InnerCall] = pvector()
    """The durable calls that its function has made."""
    suspended: bool = False
    """Its function was cancelled to wait. It runs again when one of those calls can go on."""
    spends: int = 0

    @property
    def slot(self) -> int:
        return ids.slot_of(self.id)

    @property
    def held(self) -> bool:
        """It cannot go on until something else happens."""
        return self.parked or self.suspended or self.blocked

    @property
    def blocked(self) -> bool:
        """Held for a reason of its own kind."""
        return False

    @property
    def signals(self) -> Iterable[str]:
        """The names of those that it waits for. Its `wake_at` is then a deadline, and no sleep."""
        return ()

    @property
    def below(self) -> Iterable[str]:
        """The ids of the calls that it owns, open or not."""
        return (ids.inner(self.id, index) for index in range(len(self.inner)))

    @property
    def has_progress(self) -> bool:
        """Whether starting it afresh would repeat finished work."""
        return len(self.inner) > 0

    def reopened(self) -> Self:
        """After it has failed the session, for a resume to run with fresh attempts."""
        return replace(self, failures=0, wake_at=None)

    def with_question(self, question: InputRequested | None) -> Self:
        """None means that its question was withdrawn."""
        raise LookupError(f"call {self.id} asks no questions")

    def with_answer(self, response: InputResponse) -> Self:
        raise LookupError(f"call {self.id} asks no questions")


class StepCall(_Call, frozen=True, kw_only=True):
    kind = "step"


class ToolUpdate(msgspec.Struct, frozen=True, gc=False):
    """A tool's result that its `update` has not been given yet."""

    message: int
    """The place of that result among the agent's messages, which is the order of the calls."""
    tool: str
    output: Any
    shape: Any


class Proposal(msgspec.Struct, frozen=True, gc=False):
    """The output that an agent's call will end with, with no further turn, unless its check rejects it."""

    message: int
    output: Any
    shape: Any
    text: str | None = None
    """The model's own words. It is None for a final tool's result."""
    passed: bool = False
    error: dict[str, Any] | None = None


class Summary(msgspec.Struct, frozen=True, gc=False):
    """It stands for the first `count` messages of a history."""

    count: int
    digest: str
    text: str
    number: int = 0
    """Counts up through the session."""
    replaced: bool = False


class AgentCall(_Call, frozen=True, kw_only=True):
    kind = "agent"
    model: str | None = None
    """The one that this turn was last sent to."""
    models: tuple[str, ...] = ()
    fallbacks: int = 0
    """How far down that list this turn has gone."""
    passing_fault: dict[str, Any] | None = None
    """A retryable error on the way down, which makes the list worth trying again."""
    prompt: PromptText | None = None
    messages: PVector[Message] = pvector()
    """What the finished turns and their tools have added."""
    turn: int = 1
    starts: int = 0
    """How often this turn has begun."""
    streamed: str = ""
    """The text of the turn that is under way, which stands if the round is cancelled."""
    tool_turns: int = 0
    repairs: int = 0
    tools: tuple[str, ...] = ()
    """The last turn's tool calls that have no result yet, or its check."""
    updates: tuple[ToolUpdate, ...] = ()
    proposal: Proposal | None = None
    rejections: int = 0
    failed_check: str | None = None
    """A check that raised stays parked, so that a resume finds the durable calls that it had finished."""
    compacts: bool = False
    summary: Summary | None = None
    summaries_seen: int = 0
    """The number of the session's latest summary when this turn began. What a turn sends is settled by then."""
    window: int | None = None
    """The tokens that a request is kept to, once the model has found one too long."""
    usage: Usage = Usage()
    duration_ms: int = 0

    @property
    def blocked(self) -> bool:
        return bool(self.tools)

    @property
    def below(self) -> Iterable[str]:
        return self.tools if self.failed_check is None else (self.failed_check,)

    @property
    def has_progress(self) -> bool:
        return self.turn > 1

    def reopened(self) -> Self:
        proposal = self.proposal and replace(self.proposal, error=None)
        call = replace(self, failures=0, wake_at=None, repairs=0, rejections=0, proposal=proposal, window=None)
        return replace(call, models=(), fallbacks=0, passing_fault=None).without_prompt()

    def without_prompt(self) -> Self:
        """Once the code or the state has changed, a call that has no reply yet asks for its prompt afresh."""
        return replace(self, prompt=None, models=(), fallbacks=0, summary=None) if self.turn == 1 else self


class ToolRun(_Call, frozen=True, kw_only=True):
    kind = "tool"
    of_agent = True
    owner: str
    request: ToolCall
    message: int
    """Where among the owner's messages its result goes."""
    approval_schema: dict[str, Any] | None = None
    approval_timeout: float | None = None
    asked: bool = False
    has_begun: bool = False
    decision: Approve | Deny | None = None

    @property
    def blocked(self) -> bool:
        return self.asked and self.decision is None

    @property
    def arguments(self) -> dict[str, Any] | str:
        edited = self.decision.arguments if isinstance(self.decision, Approve) else None
        given = self.request.arguments
        return {**given, **edited} if edited and isinstance(given, dict) else given

    def with_question(self, question: InputRequested | None) -> Self:
        return replace(self, asked=question is not None)

    def with_answer(self, response: InputResponse) -> Self:
        return replace(self, decision=decision_of(response.answer))


class CheckCall(_Call, frozen=True, kw_only=True):
    kind = "check"
    of_agent = True
    owner: str


class ChildCall(_Call, frozen=True, kw_only=True):
    kind = "subflow"
    session_id: str = ""
    """Empty until its input has been made."""
    input: Any = None
    shape: Any = None
    position: int = 0
    """How much of the child's log has been passed up."""
    waits: bool = False
    """For an answer or a signal."""
    awaited_signals: tuple[str, ...] = ()
    signalled: bool = False
    """A signal was sent to it since it was last started, which that run may have missed."""
    answers: tuple[InputResponse, ...] = ()
    """Taken here, and perhaps not yet by the child."""

    @property
    def blocked(self) -> bool:
        return self.waits and self.wake_at is None

    @property
    def signals(self) -> Iterable[str]:
        return self.awaited_signals

    @property
    def has_progress(self) -> bool:
        return bool(self.session_id)

    def woken(self, **changes: Any) -> Self:
        return replace(self, waits=False, wake_at=None, awaited_signals=(), **changes)

    def with_question(self, question: InputRequested | None) -> Self:
        return self.woken()

    def with_answer(self, response: InputResponse) -> Self:
        return self.woken(answers=(*self.answers, response))


class QuestionCall(_Call, frozen=True, kw_only=True):
    kind = "question"
    question: InputRequested | None = None
    response: InputResponse | None = None

    @property
    def blocked(self) -> bool:
        return self.question is not None and self.response is None

    def with_question(self, question: InputRequested | None) -> Self:
        return replace(self, question=question, response=None)

    def with_answer(self, response: InputResponse) -> Self:
        return replace(self, response=response)


class TimerCall(_Call, frozen=True, kw_only=True):
    kind = "timer"


class SignalCall(_Call, frozen=True, kw_only=True):
    kind = "signal"
    awaited: str | None = None
    received: tuple[Any, ...] = ()
    """The signal's value, once there is one."""

    @property
    def blocked(self) -> bool:
        return bool(self.signals) and self.wake_at is None

    @property
    def signals(self) -> Iterable[str]:
        return () if self.awaited is None or self.received else (self.awaited,)


Call = StepCall | AgentCall | ToolRun | CheckCall | ChildCall | QuestionCall | TimerCall | SignalCall

RECORDS: dict[str, Any] = {record.kind: record for record in get_args(Call)}
