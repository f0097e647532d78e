"""A baseline's results, keyed by what was asked for."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Literal

import attrs
import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import (
    CannotResume,
)
from open_scaffold.domain.session import ENDED
from open_scaffold.domain.state import dump_state
from open_scaffold.domain.text import shortened
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.backtest.logs import StoredLog, state_after
from open_scaffold.engine.backtest.races import Race, function_name, signature_of, standing
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.deploys import upgraded_state
from open_scaffold.engine.machine.fold import fold
from open_scaffold.engine.machine.open_calls import (
    AgentCall,
    Call,
    ChildCall,
    QuestionCall,
    SignalCall,
    StepCall,
    ToolRun,
)
from open_scaffold.engine.machine.summaries import conversation_of
from open_scaffold.engine.machine.turns import OVERTAKEN

Key = tuple[str, ...]
Place = tuple[str, ...]
"""The calls that lead from the session at the top to a call or turn."""
Progress = tuple[int, ...]

_encode = msgspec.json.Encoder(order="sorted").encode


@attrs.frozen
class Unfinished:
    """The baseline began this and has no result: its round was cancelled, it ended there, or its function moved on."""

    why: Literal["cancelled", "ended", "abandoned"]
    streamed: str = ""


@attrs.define
class Entry:
    result: Any
    """The payload that ended the call, a signal's value in a tuple, or `Unfinished`."""
    name: str
    shown: str = ""
    usage: Usage | None = None
    """What the calls that it made used, as those are not made again when its result is reused."""
    inside: Collection[tuple[str, str]] = ()
    """The kind and name of each of those calls."""
    used: bool = False


@attrs.frozen
class Arrival:
    """A signal or a message, and the point at which the baseline took it."""

    payload: ev.Payload
    round: int
    at_start: bool
    turn: int | None = None
    """For a message that joined a tool loop."""


@attrs.frozen
class ForkPatch:
    """What somebody changed in the state when they forked the baseline."""

    patches: list[dict[str, Any]]
    at: Progress


def progress_of(cursor: Cursor) -> Progress:
    """How far a session has come, in terms that do not depend on the order in which its calls end."""
    now = cursor.round
    if cursor.entering is not None or now.route is not None:
        return now.number, True
    fresh = sum(call.owner is None and not call.has_progress for call in cursor.calls.values())
    work = (now.fanout is not None, now.started - fresh, now.started - now.active - now.unapplied)
    return (
        now.number,
        False,
        *work,
        now.question is not None,
        now.response is not None,
        now.answered,
        now.timer is not None,
    )


def digest(*values: Any) -> str:
    return hashlib.blake2b(_encode(values), digest_size=12).hexdigest()


def conversation_key(cursor: Cursor, call: AgentCall) -> Key:
    """For a request whose own key is not in the log, as it was cut short, or failed in a log of format 1."""
    conversation = conversation_of(cursor, call)
    return "conversation", digest(call.model, conversation.system, conversation.sent)


def next_turn_key(call: AgentCall) -> Key:
    """For the turn that would have followed some tools, had they all ended."""
    return "next turn", digest(call.model, call.prompt, [each for each in call.messages if each.role != "tool"])


def step_key(cursor: Cursor, call: Call, state: Callable[[], str]) -> Key:
    if signature := signature_of(cursor, call):
        return "call", signature
    fanout = cursor.round.fanout
    return "step", call.name, state(), digest(fanout.items[call.item] if fanout and call.item is not None else None)


def tool_key(run: ToolRun) -> Key:
    return "tool", run.name, digest(run.arguments)


def question_key(question: ev.InputRequested, state: str) -> Key:
    return "question", question_name(question), digest(question.prompt, question.options, question.data), state


def question_name(question: ev.InputRequested) -> str:
    """What `answers="reuse"` finds an answer by: an approval's tool, or else the type."""
    is_tools = question.type == "approval" and question.schema is not None
    return f"approval of {question.data['tool']}" if is_tools else question.type


def provider_of(model: str) -> str:
    return model.partition(":")[0]


def shown(cursor: Cursor, call: Call) -> str:
    if isinstance(call, ToolRun):
        given = call.arguments
        text = (
            given
            if isinstance(given, str)
            else ", ".join(f"{name}={_encode(each).decode()}" for name, each in given.items())
        )
        return f"{call.name}({shortened(text, 300)})"
    if call.owner is not None:
        return f"{call.name}({cursor.calls[call.owner].inner[ids.index_of(call.id)].arguments})"
    return f"step {call.name!r}"


class Memory:
    """It holds the sessions of one workflow, out of a baseline's family."""

    def __init__(self, workflow: Workflow[Any], family: Iterable[StoredLog]) -> None:
        self.entries: defaultdict[Key, dict[Place, Entry]] = defaultdict(dict)
        self.by_name: defaultdict[str, dict[Place, Entry]] = defaultdict(dict)
        self.arrivals: defaultdict[Place, list[Arrival]] = defaultdict(list)
        self.patches: defaultdict[Place, list[ForkPatch]] = defaultdict(list)
        self.cut_off: dict[Place, tuple[str | None, Progress]] = {}
        """The phase and point of each session whose log stops early, with no call or question open."""
        self.open_children: dict[Place, Unfinished] = {}
        self.children: defaultdict[Place, list[str]] = defaultdict(list)
        """By a session's path and a signature, the ids of its durable calls that are children."""
        self.races: defaultdict[Place, Race] = defaultdict(Race)
        self.acting: set[str] = set()
        """The providers that ran tools by themselves."""
        self.has_conversations = False
        for stored in family:
            if stored.info.workflow == workflow.name:
                _Reading(self, workflow, stored.path).read(stored.events)

    def find(self, key: Key, place: Place) -> Entry | None:
        return _choose(self.entries.get(key), place)

    def unfinished(self, key: Key, place: Place) -> Entry | None:
        entries = self.entries.get(key, {})
        return _choose({at: each for at, each in entries.items() if isinstance(each.result, Unfinished)}, place)

    def find_by_name(self, name: str, place: Place) -> Entry | None:
        """Whatever was asked. Once all have been used, the last stands for the rest."""
        finished = {
            at: each for at, each in self.by_name.get(name, {}).items() if not isinstance(each.result, Unfinished)
        }
        return _choose(finished, place) or next(reversed(finished.values()), None)


def _choose(entries: dict[Place, Entry] | None, place: Place) -> Entry | None:
    """Of equal requests, the one at the same place. One that is asked more often than in the baseline is new."""
    if not entries:
        return None
    unused = (each for each in entries.values() if not (each.used or isinstance(each.result, Unfinished)))
    # A function's branches may number their calls otherwise than the baseline's did.
    left = (
        each
        for at, each in entries.items()
        if not each.used and isinstance(each.result, Unfinished) and _work_of(at) == _work_of(place)
    )
    if entry := entries.get(place) or next(unused, None) or next(left, None):
        entry.used = True
    return entry


def _work_of(place: Place) -> list[str]:
    return ids.lineage(place[0])[-2:]


class _Reading:
    def __init__(self, memory: Memory, workflow: Workflow[Any], path: Place) -> None:
        self._memory, self._workflow, self._path = memory, workflow, path
        self._cursor = Cursor()
        self._state: Any = None
        self._digest: str | None = None
        self._before_fork: str | None = None
        """The state's digest, for the rest of a round in which a fork patched it."""
        self._asked: dict[str, Key] = {}
        self._inside: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        self._usage: dict[str, Usage] = {}

    def read(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._note(event.payload)
            self._note_fork(event.payload)
            self._note_race(event.payload)
            self._cursor = fold(self._cursor, event)
            if isinstance(event.payload, ev.StateUpdated):
                self._state, self._digest = state_after(self._state, event), None
        cursor = self._cursor
        if cursor.stopped not in ENDED:
            self._leave_unfinished(cursor.calls.values(), cursor.questions, "ended")
        if cursor.stopped not in ("completed", "failed") and not (cursor.calls or cursor.questions):
            self._memory.cut_off[self._path] = (cursor.phase, progress_of(cursor))

    def _note_fork(self, payload: ev.Payload) -> None:
        if isinstance(payload, ev.PhaseEntered | ev.PhaseRepeated):
            self._before_fork = None
        elif isinstance(payload, ev.StateUpdated) and payload.source == "fork" and payload.patches:
            self._memory.patches[self._path].append(ForkPatch(payload.patches, progress_of(self._cursor)))
            self._before_fork = self._before_fork or self._state_digest()

    def _note_race(self, payload: ev.Payload) -> None:
        cursor, races = self._cursor, self._memory.races
        if isinstance(payload, ev.StepCalled):
            races[*self._path, function_name(cursor, payload.owner)].asked.add(payload.signature)
            if payload.kind == "subflow":
                self._memory.children[*self._path, payload.signature].append(payload.call)
        elif isinstance(payload, ev.StepFailed | ev.AgentFailed | ev.ChildFailed):
            call = cursor.calls.get(payload.call)
            if call and call.owner and (signature := signature_of(cursor, call)):
                race = races[*self._path, function_name(cursor, call.owner)]
                race.failed.setdefault(signature, standing(cursor.calls[call.owner]))
        if isinstance(payload, ev.ChildCompleted | ev.ChildFailed):  # Its function has asked for it again.
            self._memory.open_children.pop((*self._path, payload.call), None)

    def _states(self) -> Iterator[Callable[[], str]]:
        """A trial may take a fork's patch a little later, so it may meet that round's work on either state."""
        yield self._state_digest
        if (before := self._before_fork) is not None:
            yield lambda: before

    def _state_digest(self) -> str:
        """Of the state as today's code has it, so that a new field or a migration is no difference."""
        if self._digest is None:
            state = self._state
            if self._cursor.state_version != self._workflow.version or state.keys() != self._fields:
                with suppress(CannotResume):
                    state = dump_state(upgraded_state(self._workflow, self._cursor, state)[0])
            self._digest = digest(state)
        return self._digest

    @cached_property
    def _fields(self) -> Any:
        return dump_state(self._workflow.initial_state).keys()

    def _add(self, key: Key, at: str, result: Any, name: str, call: Call | None = None) -> None:
        place, text = (*self._path, at), shown(self._cursor, call) if call else ""
        entry = Entry(result, name, text, self._usage.get(at) if call else None, self._inside.get(at, ()))
        self._memory.entries[key][place] = self._memory.by_name[name][place] = entry
        self._memory.has_conversations |= key[0] in ("conversation", "next turn")

    def _note(self, payload: Any) -> None:
        """Called before the event is folded."""
        cursor = self._cursor
        call = cursor.calls.get(getattr(payload, "call", None) or "")
        if call is not None and (usage := getattr(payload, "usage", None)):
            above: Call | None = call
            while above is not None:
                self._usage[above.id] = self._usage.get(above.id, Usage()) + usage
                above = cursor.calls.get(above.owner or "")
        if isinstance(payload, ev.StepCalled | ev.ToolCalled):
            inner = (payload.kind, payload.name) if isinstance(payload, ev.StepCalled) else ("tool", payload.tool)
            for owner in ids.lineage(payload.call)[1:]:
                self._inside[owner].add(inner)
        match payload, call:
            case ev.AgentReplied() | ev.AgentCompleted() | ev.AgentCompacted(), AgentCall() if payload.recording:
                self._add(("turn", payload.recording), ids.turn(call.id, call.turn), payload, "")
            case ev.AgentRetried() | ev.AgentFailed(), AgentCall() if _is_models_fault(payload.error):
                request = payload.error.get("details", {}).get("request")
                key = ("failure", request) if request else conversation_key(cursor, call)
                self._add(key, ids.turn(call.id, call.turn), payload, "")
            case ev.ToolCalled(external=True), _:
                agents = (each for each in cursor.calls.values() if isinstance(each, AgentCall))
                self._memory.acting.update(
                    provider_of(each.model or "") for each in agents if payload.call.startswith(f"{each.id}.")
                )
            case ev.ToolResult(), ToolRun(has_begun=True):
                self._add(tool_key(call), call.id, payload, call.name, call)
            case ev.ToolResult(), ToolRun(decision=None, approval_schema=dict()):  # A waiting message overtook it.
                self._add(
                    ("overtaken", *tool_key(call)), call.id, ev.InputResponse("", msgspec.to_builtins(OVERTAKEN)), ""
                )
            case ev.StepCompleted() | ev.StepFailed(), StepCall():
                for key in {step_key(cursor, call, state) for state in self._states()}:
                    self._add(key, call.id, payload, call.name, call)
            case ev.StepCompleted() | ev.StepFailed(), SignalCall(awaited=str(name)):
                self._add(("signal", name), call.id, call.received, "")
            case ev.InputRequested(child_position=None), _:
                self._asked[payload.id] = question_key(payload, self._state_digest())
            case ev.InputResponse(), _ if payload.id in self._asked:
                (question,) = (each for each in cursor.questions if each.id == payload.id)
                for key in {self._asked[payload.id], question_key(question, self._state_digest())}:
                    self._add(key, asked_at(cursor, question), payload, question_name(question))
            case _:
                self._note_interruption(payload, call)

    def _note_interruption(self, payload: ev.Payload, call: Call | None) -> None:
        cursor, arrivals = self._cursor, self._memory.arrivals[self._path]
        arrival = partial(Arrival, round=cursor.round.number, at_start=cursor.round.untouched)
        match payload:
            case ev.StateUpdated(source="signal") | ev.SignalDropped() if cursor.signals:
                arrivals.append(arrival(ev.SignalReceived(cursor.signals[0])))
            case ev.StateUpdated(source="message"):
                if not is_start_input(cursor, cursor.messages[0]):
                    arrivals.append(arrival(cursor.messages[0]))
            case ev.AgentJoined() if isinstance(call, AgentCall):
                arrivals.append(arrival(cursor.messages[0], turn=call.turn))
            case ev.InputWithdrawn(child_position=None):
                self._leave_unfinished((), [each for each in cursor.questions if each.id == payload.id], "abandoned")
            case ev.StepCancelled() if call is not None:
                self._leave_unfinished(cursor.family(call), (), "abandoned")
            case ev.PhaseCancelled():
                self._leave_unfinished(cursor.calls.values(), (), "cancelled")
                arrivals.append(arrival(payload))
            case ev.WorkflowAborted():
                self._leave_unfinished(cursor.calls.values(), cursor.questions, "ended")

    def _leave_unfinished(self, calls: Iterable[Call], questions: Iterable[ev.InputRequested], why: Any) -> None:
        cursor = self._cursor
        for call in calls:
            if isinstance(call, AgentCall) and call.prompt is not None and not call.tools:
                self._add(
                    conversation_key(cursor, call), ids.turn(call.id, call.turn), Unfinished(why, call.streamed), ""
                )
            elif isinstance(call, AgentCall) and call.tools:
                self._add(next_turn_key(call), ids.turn(call.id, call.turn), Unfinished(why), "")
            elif isinstance(call, AgentCall | QuestionCall) and _is_unbegun(call) and call.owner is not None:
                self._add(step_key(cursor, call, self._state_digest), call.id, Unfinished(why), "")
            elif isinstance(call, ToolRun) and not call.parked:
                self._add(tool_key(call), call.id, Unfinished(why), call.name, call)
            elif isinstance(call, StepCall) and not call.parked:
                self._add(step_key(cursor, call, self._state_digest), call.id, Unfinished(why), call.name, call)
            elif isinstance(call, ChildCall):
                self._memory.open_children[*self._path, call.id] = Unfinished(why)
            elif isinstance(call, SignalCall) and call.awaited:
                self._add(("signal", call.awaited), call.id, Unfinished(why), "")
        for question in questions:
            if question.id in self._asked:
                for key in {self._asked[question.id], question_key(question, self._state_digest())}:
                    self._add(key, asked_at(cursor, question), Unfinished(why), question_name(question))


def _is_unbegun(call: AgentCall | QuestionCall) -> bool:
    return call.question is None if isinstance(call, QuestionCall) else call.prompt is None and call.turn == 1


def is_start_input(cursor: Cursor, payload: ev.Payload) -> bool:
    """A chat's input is its first message, which a trial makes for itself."""
    return cursor.input is not None and isinstance(payload, ev.InputMessage) and payload.id == "input"


def asked_at(cursor: Cursor, question: ev.InputRequested) -> str:
    return question.call or str(cursor.round.number)


def _is_models_fault(error: Mapping[str, Any]) -> bool:
    return error.get("category") == "integration" and error.get("code") != "TOOLS_UNAVAILABLE"
