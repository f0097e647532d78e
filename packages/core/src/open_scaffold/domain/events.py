"""The log's vocabulary: one payload type for each event name.

A `call` is "ROUND.SLOT" for an agent, step or child, "AGENT_CALL.TURN.N" for a tool, and "OWNER.N" for a durable call.
What a child passes up to its parent is "PARENT_CALL/CHILD_CALL". An `item` is an index into the round's items. A
`shape` says which declared types a JSON value stands for; `shapes` has one for each value of a list, or one for all.
User data is held in JSON form.
"""

from __future__ import annotations

from datetime import datetime
from typing import Any, ClassVar, Generic, Literal

import msgspec
from msgspec import UNSET, UnsetType
from typing_extensions import TypeVar

from open_scaffold.domain.messages import Part, Prompt, ToolCall
from open_scaffold.domain.questions import InputRequest, QuestionType
from open_scaffold.domain.usage import Budget, Usage

Style = Literal["phases", "function", "chat"]
"""What a workflow was made by: `workflow`, `@durable` or `chat`."""

PAYLOADS: dict[str, type[Payload]] = {}


class Payload(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    """The base of every event's payload. `event_name` is the name of the events that carry it."""

    event_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "event_name" in vars(cls):
            PAYLOADS[cls.event_name] = cls


P = TypeVar("P", default=Any, covariant=True)


class Event(msgspec.Struct, Generic[P], frozen=True, gc=False, rename="camel"):
    """One entry of a session's log. `caused_by` is the id of the event that led to it."""

    id: str
    session_id: str
    position: int
    name: str
    payload: P
    timestamp: datetime
    caused_by: str | None = None


def payload_type(name: str) -> type[Payload]:
    """A name that the runtime does not use is one of the user's own, from `context().emit`."""
    return PAYLOADS.get(name, Emitted)


_raw_event = msgspec.json.Decoder(Event[msgspec.Raw])


def decode_event(data: bytes | str) -> Event:
    """Read an event from its JSON on the wire or in an export. Raises `msgspec.DecodeError`."""
    event = _raw_event.decode(data)
    return msgspec.structs.replace(event, payload=msgspec.json.decode(event.payload, type=payload_type(event.name)))


class WorkflowStarted(Payload, frozen=True):
    """The first event of every log. `parent` is the id of the session whose child this is."""

    event_name = "workflow:started"
    workflow: str
    input: Any = None
    shape: Any = None
    metadata: dict[str, Any] = {}
    parent: str | None = None
    style: Style = "phases"
    """It is "chat" where `sessions.send` started the session, which no other kind of workflow may then run."""
    trial_of: str | None = None
    """For a backtest's trial, its baseline's id. Only a backtest may run it, as nothing else would guard its effects.
    """
    priority: int = 0
    start_at: datetime | None = None


class WorkflowConfigured(Payload, frozen=True):
    """What the code brings to a session: logged when it first runs, and again when a deploy or `budget=` changes it."""

    event_name = "workflow:configured"
    version: int
    phase: str
    budget: Budget | None = None
    granted: Budget | None = None
    """The `budget=` of a resume. It outranks the workflow's own from then on."""
    fields: list[str] = []
    """The keys of a dict's initial state, which tell a new key from one that the session deleted."""
    style: Style = "phases"


class WorkflowDeparted(Payload, frozen=True):
    """A backtest's trial, or a child of it, did what its baseline's log has no result for."""

    event_name = "workflow:departed"
    what: Literal["model", "ran", "assumed", "blocked", "unanswered"]
    reason: str
    call: str | None = None
    """This session's call or turn that it came from."""
    spent: Usage | None = None


class WorkflowCompleted(Payload, frozen=True):
    """The session has reached a terminal phase, and is over."""

    event_name = "workflow:completed"


class WorkflowFailed(Payload, frozen=True):
    """The session has failed with an error that no handler took. It can be resumed."""

    event_name = "workflow:failed"
    error: dict[str, Any]
    unfinished: list[str] = []
    """The failed calls that a resume runs again."""


class WorkflowPausing(Payload, frozen=True):
    """A pause was asked for; the work in flight finishes first."""

    event_name = "workflow:pausing"


class WorkflowPaused(Payload, frozen=True):
    """The work in flight has finished, and the session is paused."""

    event_name = "workflow:paused"


class WorkflowResumed(Payload, frozen=True):
    """A session that had stopped goes on."""

    event_name = "workflow:resumed"
    crashes: int = 0
    """How often in a row a worker has died under the session, with no progress between."""


class WorkflowCrashed(Payload, frozen=True):
    """Workers keep dying under the session. It waits until `wake_at`, and then runs apart from the others."""

    event_name = "workflow:crashed"
    crashes: int
    wake_at: datetime


class WorkflowAborted(Payload, frozen=True):
    """The session was ended for good."""

    event_name = "workflow:aborted"
    reason: str = ""
    unfinished: list[str] = []
    """The calls that were cut short; their streamed text is no whole reply."""


class WorkflowForked(Payload, frozen=True):
    """The first event that a fork has to itself. It leaves the session paused."""

    event_name = "workflow:forked"
    source: str
    parent: str | None = None
    children: dict[str, str] = {}
    """For each call with an unfinished child, this session's own fork of it."""


class PhaseEntered(Payload, frozen=True):
    """The session enters `phase`, coming from `previous`."""

    event_name = "phase:entered"
    phase: str
    previous: str | None = None


class PhaseRepeated(Payload, frozen=True):
    """`until` was false, and the next round begins."""

    event_name = "phase:repeated"
    phase: str


class PhaseExited(Payload, frozen=True):
    """The session leaves `phase` for `next`."""

    event_name = "phase:exited"
    phase: str
    next: str


class FanoutStarted(Payload, frozen=True):
    """`for_each` has given the round's items."""

    event_name = "fanout:started"
    items: list[Any]
    shapes: list[Any] = []
    width: int = 1
    """How many works each item goes through; slot = item * width + the work's index."""


class TimerStarted(Payload, frozen=True):
    """The phase sleeps until `wake_at`. With `repeat`, it then takes another round."""

    event_name = "timer:started"
    wake_at: datetime
    repeat: bool = False
    call: str | None = None
    """The `context().sleep` that waits; None for the phase's own sleep."""


class TimerFired(Payload, frozen=True):
    """The phase's sleep is over."""

    event_name = "timer:fired"
    call: str | None = None


class PhaseCancelled(Payload, frozen=True):
    """`cancel_round` has ended the round's work. The text that its agents had streamed stands."""

    event_name = "phase:cancelled"
    unfinished: list[str] = []


class Place(msgspec.Struct, frozen=True, array_like=True):
    """A sent message's index among a chat's `messages`, and the agent who had the conversation when it came."""

    index: int
    agent: str


class StateUpdated(Payload, frozen=True):
    """Holds a whole `state`, or `patches` to the one before."""

    event_name = "state:updated"
    state: Any = UNSET
    patches: list[dict[str, Any]] | UnsetType = UNSET
    source: Literal["start", "work", "answer", "signal", "error", "fork", "deploy", "tool", "cancel", "message"] = (
        "work"
    )
    call: str | None = None
    next: str | None = None
    """The phase that `on_error` or `on_cancel` chose. It is here because the patches and the choice come from one call.
    """
    version: int | None = None
    """The version that `migrate` brought the state to."""
    message: str | None = None
    """The id of the waiting message that went into a chat's history, at `place`."""
    place: Place | None = None


class SignalReceived(Payload, frozen=True):
    """A signal has arrived. `on_signal` gets it between rounds."""

    event_name = "signal:received"
    value: Any = None
    name: str | None = None
    """One with a name is kept for `context().receive`. One without goes to `on_signal`."""


class SignalAwaited(Payload, frozen=True):
    """A `context().receive` waits for the next signal of that name."""

    event_name = "signal:awaited"
    call: str
    name: str
    deadline: datetime | None = None


class SignalDropped(Payload, frozen=True):
    """`on_signal` refused the oldest signal a second time, so the session goes on without it."""

    event_name = "signal:dropped"
    value: Any
    error: dict[str, Any]


class InputRequested(Payload, frozen=True):
    """A question is put to a person."""

    event_name = "input:requested"
    id: str
    type: QuestionType
    prompt: str
    options: list[Any] | None = None
    schema: dict[str, Any] | None = None
    data: Any = None
    deadline: datetime | None = None
    default: Any = None
    shapes: list[Any] = []
    call: str | None = None
    """The tool, child or `context().ask` that asks; None for the phase's own question."""
    child_position: int | None = None

    @property
    def request(self) -> InputRequest:
        """The question, as an observer and `pending` show it."""
        return InputRequest(self.id, self.type, self.prompt, self.options, self.schema, self.data, self.deadline)


class InputResponse(Payload, frozen=True):
    """A question is answered. With `timed_out`, its deadline passed and the answer is its default."""

    event_name = "input:response"
    id: str
    answer: Any
    by: str | None = None
    timed_out: bool = False
    shape: Any = None


class InputMessage(Payload, frozen=True):
    """A message for a chat, from `sessions.send`. It waits until a `state:updated` or an `agent:joined` takes it."""

    event_name = "input:message"
    id: str
    content: str | list[Part]
    replace: str | None = None


class InputWithdrawn(Payload, frozen=True):
    """Whatever asked the question no longer waits for an answer."""

    event_name = "input:withdrawn"
    id: str
    call: str
    child_position: int | None = None


class StepCalled(Payload, frozen=True):
    """A step or tool, the `owner`, asks for a durable call. The events of that `kind` of work follow, under `call`."""

    event_name = "step:called"
    call: str
    owner: str
    kind: Literal["step", "agent", "subflow", "question", "timer", "signal"]
    name: str
    signature: str
    """A digest of the name and the arguments, or of the name and the key. A rerun finds the call by it."""
    arguments: str = ""
    """For people to read, and cut if long."""


class StepWaiting(Payload, frozen=True):
    """All that a step or tool awaits is waiting, so it was cancelled. It runs again from its top when one can go on."""

    event_name = "step:waiting"
    call: str


class StepCancelled(Payload, frozen=True):
    """Its owner no longer awaits a durable call. If it asks for the call again, that goes on from where it is."""

    event_name = "step:cancelled"
    call: str


class StepSpent(Payload, frozen=True):
    """A cost that arose outside the runtime, from `context().spend`."""

    event_name = "step:spent"
    call: str
    usage: Usage


class StepStarted(Payload, frozen=True):
    """An attempt at a step begins."""

    event_name = "step:started"
    call: str
    step: str
    item: int | None = None
    attempt: int = 1


class StepCompleted(Payload, frozen=True):
    """A step has returned `output`."""

    event_name = "step:completed"
    call: str
    step: str
    output: Any
    shape: Any = None
    item: int | None = None
    duration_ms: int = 0


class StepRetried(Payload, frozen=True):
    """An attempt at a step has failed, and the next begins at `wake_at`."""

    event_name = "step:retried"
    call: str
    step: str
    error: dict[str, Any]
    attempt: int
    wake_at: datetime
    item: int | None = None


class StepFailed(Payload, frozen=True):
    """A step has failed, and is not retried."""

    event_name = "step:failed"
    call: str
    step: str
    error: dict[str, Any]
    attempt: int
    item: int | None = None


class AgentStarted(Payload, frozen=True):
    """The first turn begins. It holds the `prompt`, or `edits` to this agent's last one, or neither on a retry."""

    event_name = "agent:started"
    call: str
    agent: str
    model: str
    prompt: Prompt | None = None
    edits: list[str | tuple[int, int]] | None = None
    item: int | None = None
    attempt: int = 1
    models: list[str] = []
    """The whole list, where the agent has several models."""
    compacts: bool = False
    """Its requests use the session's summaries."""


class AgentContinued(Payload, frozen=True):
    """A later turn begins."""

    event_name = "agent:continued"
    call: str
    agent: str
    model: str
    turn: int
    item: int | None = None
    attempt: int = 1
    models: list[str] = []
    compacts: bool = False


class Approval(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which of a reply's tool calls needs a person's approval, and the schema of its arguments."""

    index: int
    schema: dict[str, Any]
    timeout: float | None = None


class AgentReplied(Payload, frozen=True):
    """A turn that is not the last: the model asked for tools, its output is sent back with `feedback`, or that
    `output` has yet to pass the agent's check.
    """

    event_name = "agent:replied"
    call: str
    agent: str
    text: str = ""
    tool_calls: list[ToolCall] = []
    approvals: list[Approval] = []
    feedback: str | None = None
    provider_data: dict[str, Any] | None = None
    usage: Usage | None = None
    recording: str | None = None
    item: int | None = None
    duration_ms: int = 0
    model: str | None = None
    """The model that answered, where the provider said that it was not the one asked."""
    output: Any = UNSET
    shape: Any = None


class AgentJoined(Payload, frozen=True):
    """The oldest waiting message of a chat joins a tool loop, before its next turn."""

    event_name = "agent:joined"
    call: str
    id: str
    place: Place


class AgentChecking(Payload, frozen=True):
    """The agent's `check` begins, as a call of its own under the agent's."""

    event_name = "agent:checking"
    call: str
    owner: str
    agent: str


class AgentChecked(Payload, frozen=True):
    """The check's verdict: the output stands unless it was `rejected` with a reason, or the check raised an `error`."""

    event_name = "agent:checked"
    call: str
    agent: str
    rejected: str | None = None
    error: dict[str, Any] | None = None
    duration_ms: int = 0


class AgentCompacted(Payload, frozen=True):
    """In place of a turn, a model summed up the first `count` messages. Later requests hold the summary instead."""

    event_name = "agent:compacted"
    call: str
    agent: str
    model: str
    summary: str
    count: int
    digest: str
    """Of those messages. By it, a later call finds that it can use this summary."""
    usage: Usage | None = None
    recording: str | None = None
    item: int | None = None
    duration_ms: int = 0
    tokens: int | None = None
    """The size that its request was kept to. None if another call had made this summary, so nothing was sent."""
    replaces: str | None = None
    """The digest of a summary that later calls are unlikely to need, now that there is this one."""


class AgentCompleted(Payload, frozen=True):
    """The last turn. `usage` is this turn's alone; `text` is there when it differs from `output`."""

    event_name = "agent:completed"
    call: str
    agent: str
    output: Any
    text: str | None = None
    provider_data: dict[str, Any] | None = None
    usage: Usage | None = None
    recording: str | None = None
    turns: int = 1
    item: int | None = None
    duration_ms: int = 0
    shape: Any = None
    model: str | None = None
    """The model that answered, where the provider said that it was not the one asked."""
    after: Literal["check", "tool"] | None = None
    """With this there was no further turn: the output has passed its check, or is a final tool's result."""


class AgentRetried(Payload, frozen=True):
    """An attempt at a turn has failed, and the next begins at `wake_at`."""

    event_name = "agent:retried"
    call: str
    agent: str
    error: dict[str, Any]
    attempt: int
    wake_at: datetime
    usage: Usage | None = None
    item: int | None = None
    fallback: bool = False
    """The turn goes to the next model of the list, and no attempt is used up."""
    window: int | None = None
    """The request was too long. It is compacted to this many tokens, and no attempt is used up."""


class AgentFailed(Payload, frozen=True):
    """An agent's call has failed, and is not retried."""

    event_name = "agent:failed"
    call: str
    agent: str
    error: dict[str, Any]
    attempt: int
    usage: Usage | None = None
    item: int | None = None


class Delta(Payload, frozen=True):
    """Streamed text. When a call's `turn` comes again with a higher `attempt`, its earlier text is void."""

    call: str
    agent: str
    delta: str
    item: int | None = None
    turn: int = 1
    attempt: int = 1
    child_position: int | None = None


class TextDelta(Delta, frozen=True):
    """A piece of the text of a model's reply."""

    event_name = "text:delta"


class ThinkingDelta(Delta, frozen=True):
    """A piece of a model's thinking."""

    event_name = "thinking:delta"


class ToolCalled(Payload, frozen=True):
    """`external` marks a tool that the provider runs by itself: it is shown, but is no durable unit."""

    event_name = "tool:called"
    call: str
    tool: str
    arguments: dict[str, Any] | str
    attempt: int = 1
    external: bool = False


class ToolResult(Payload, frozen=True):
    """`content` is what the model is told."""

    event_name = "tool:result"
    call: str
    tool: str
    content: str | list[Part]
    is_error: bool = False
    duration_ms: int = 0
    external: bool = False
    update: tuple[Any, Any] | None = None
    """For a tool with an `update`: the result in JSON form, and its shape."""
    final: tuple[Any, Any] | None = None
    """For a final tool: the agent's output in JSON form, and its shape."""


class ToolRetried(Payload, frozen=True):
    """An attempt at a tool call has failed, and the next begins at `wake_at`."""

    event_name = "tool:retried"
    call: str
    tool: str
    error: dict[str, Any]
    attempt: int
    wake_at: datetime
    subagent: bool = False
    """The next attempt resumes the tool's child, where a function would be given the child's logged error."""


class ChildStarted(Payload, frozen=True):
    """A subflow begins, as the child session `session_id`."""

    event_name = "child:started"
    call: str
    workflow: str
    session_id: str
    input: Any = None
    shape: Any = None
    item: int | None = None


class ChildResumed(Payload, frozen=True):
    """A child that had stopped goes on."""

    event_name = "child:resumed"
    call: str


class ChildProgressed(Payload, frozen=True):
    """The child's log has reached `child_position`, using `usage` more. A fork here forks the child there."""

    event_name = "child:progressed"
    call: str
    child_position: int
    usage: Usage | None = None


class ChildWaiting(Payload, frozen=True):
    """A child waits for answers to the questions `pending`, or until `wake_at`."""

    event_name = "child:waiting"
    call: str
    pending: list[str] = []
    wake_at: datetime | None = None
    signals: list[str] = []


class ChildSignalled(Payload, frozen=True):
    """A named signal was sent to the child, or to one below it, so it may be able to go on."""

    event_name = "child:signalled"
    call: str


class ChildCompleted(Payload, frozen=True):
    """A child has completed, and `state` is its final state."""

    event_name = "child:completed"
    call: str
    workflow: str
    state: Any
    item: int | None = None
    version: int | None = None
    """Of the child's workflow. A log of format 1 does not say."""


class ChildMigrated(Payload, frozen=True):
    """A deploy came between a child's end and its parent's update. This is the child's state under the new code."""

    event_name = "child:migrated"
    call: str
    state: Any
    version: int


class ChildFailed(Payload, frozen=True):
    """A child has failed."""

    event_name = "child:failed"
    call: str
    workflow: str
    error: dict[str, Any]
    item: int | None = None
    child_position: int | None = None


class Progress(Payload, frozen=True):
    """A step or tool has reported its progress, through `context().progress`."""

    event_name = "progress:updated"
    call: str
    fraction: float
    message: str = ""
    child_position: int | None = None


class Emitted(Payload, frozen=True):
    """An event of the user's own. Its name is the one given to `context().emit`."""

    call: str
    data: Any = None
    child_position: int | None = None
