"""A session's calls and path, indexed so that the inspector can show any part of a long log without loading it."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from datetime import datetime
from itertools import takewhile
from operator import attrgetter, itemgetter

import anyio
import msgspec

from open_scaffold import Event, SessionInfo, Sessions
from open_scaffold import events as ev
from open_scaffold_server.inspecting.spans import WAITS, Span, advance, opened_by, span_key

_KEPT = 64
"""More than the sessions on a page of the inbox, each of whose cards reads an index."""
_PAGE = 1_000


class Passage(msgspec.Struct):
    """How often the session went from one phase to another. Its first phase has no `source`."""

    source: str | None
    target: str
    count: int


class Awaited(msgspec.Struct):
    """A signal that the session waits for, or that its `child` does."""

    name: str
    child: str | None


class Outline(msgspec.Struct, rename="camel"):
    """A session at `position`. `spans` are those nearest to it, and `earlier` and `later` count the rest.

    `changedAt` is the position of the last `state:updated` before it, between `previousChange` and `nextChange`.
    The rest is about the end of the log. With `pausing`, a pause was asked for and work is still in flight. With
    `crashed`, the session is held back because its workers keep dying.
    """

    position: int
    phase: str | None
    path: list[Passage]
    spans: list[Span]
    earlier: int
    later: int
    previous_change: int | None
    changed_at: int | None
    next_change: int | None
    pausing: bool
    crashed: ev.WorkflowCrashed | None
    awaited: list[Awaited]
    style: str


class Index:
    def __init__(self) -> None:
        self.length = 0
        self.lock = anyio.Lock()
        self.spans: list[Span] = []
        self.by_key: dict[str, Span] = {}
        self.completed_in: str | None = None
        """The phase in which the session completed."""
        self.edited_at = -1
        """The position of the last edit that a fork made to the state."""
        self.messages: list[int] = []
        """The positions of the messages that were sent to a chat."""
        self._pausing = False
        self._crashed: ev.WorkflowCrashed | None = None
        self._awaited: dict[str, list[str]] = {}
        """The names of the signals that each call last waited for."""
        self._streams: dict[str, tuple[str, int, int]] = {}
        """The call, turn and attempt whose text each span last showed."""
        self._style = "phases"
        self._time: datetime | None = None
        self._passages: list[tuple[int, str | None, str]] = []
        self._changes: list[int] = []

    @property
    def first_state(self) -> int:
        """The first position that has a state."""
        return self._changes[0] + 1 if self._changes else self.length

    def round_at(self, position: int) -> tuple[str | None, int, int]:
        """The phase at a position, and the stretch of the log that its round takes. Before any, it is the first."""
        if not self._passages:
            return None, position, position
        passed = bisect_left(self._passages, position, key=itemgetter(0))
        if not passed:
            return self._passages[0][2], position, position
        entered, _, phase = self._passages[passed - 1]
        return phase, entered + 1, self._passages[passed][0] if passed < len(self._passages) else self.length

    def outline(self, position: int, limit: int) -> Outline:
        passed = self._passages[: bisect_left(self._passages, position, key=itemgetter(0))]
        begun = bisect_left(self.spans, position, key=attrgetter("start"))
        # The window moves by whole strides, so that rows stay put while someone steps through the log.
        stride = max(limit // 2, 1)
        first = 0 if len(self.spans) <= limit else max((begun - 1 - stride // 2) // stride * stride, 0)
        spans = self.spans[first : first + limit]
        changes = bisect_left(self._changes, position)
        counts = Counter(map(itemgetter(1, 2), passed))
        return Outline(
            position=position,
            phase=passed[-1][2] if passed else None,
            path=[Passage(source, target, count) for (source, target), count in counts.items()],
            spans=spans,
            earlier=first,
            later=len(self.spans) - first - len(spans),
            previous_change=self._changes[changes - 2] if changes > 1 else None,
            changed_at=self._changes[changes - 1] if changes else None,
            next_change=self._changes[changes] if changes < len(self._changes) else None,
            pausing=self._pausing,
            crashed=self._crashed,
            awaited=[
                Awaited(name, span.child)
                for key, names in self._awaited.items()
                if (span := self.by_key[key]).status in ("waiting", "stopped")
                for name in names
            ],
            style=self._style,
        )

    def add(self, event: Event) -> None:
        self.length, before, self._time = event.position + 1, self._time, event.timestamp
        if event.name.startswith("workflow:"):
            self._crashed = event.payload if isinstance(event.payload, ev.WorkflowCrashed) else None
        match event.payload:
            case ev.WorkflowConfigured(style=style):
                self._style = style
            case ev.PhaseEntered(phase=phase, previous=previous):
                self._passages.append((event.position, previous, phase))
            case ev.PhaseRepeated(phase=phase):
                self._passages.append((event.position, phase, phase))
            case ev.StateUpdated(source=source):
                self._changes.append(event.position)
                if source == "fork":
                    self.edited_at = event.position
                # So that choosing a call shows the change that it made, and not the one before.
                if (owner := self.by_key.get(span_key(event) or "")) and owner.stop == event.position:
                    owner.stop += 1
            case ev.WorkflowPausing() | ev.WorkflowPaused() | ev.WorkflowResumed():
                self._pausing = isinstance(event.payload, ev.WorkflowPausing)
            case ev.WorkflowAborted() | ev.WorkflowFailed() | ev.WorkflowCompleted():
                self._pausing = False
                if isinstance(event.payload, ev.WorkflowCompleted):
                    self.completed_in = self.round_at(event.position)[0]
                for span in self.spans:
                    if span.ended_at is None:
                        span.end(event, "stopped")
            case ev.InputMessage():
                self.messages.append(event.position)
            case ev.PhaseCancelled():
                for span in takewhile(lambda each: each.round == len(self._passages), reversed(self.spans)):
                    if span.ended_at is None:
                        span.end(event, "cancelled", span.preview)
            case ev.WorkflowForked() if before is not None:
                self._pausing = False
                self._fork(event, before)
            case _:
                if (key := span_key(event)) and (found := self._span(key, event)):
                    advance(found, event)
                    self._follow_call(found, event)

    def _follow_call(self, span: Span, event: Event) -> None:
        match event.payload:
            case ev.SignalAwaited(name=name):
                self._awaited[span.key] = [name]
            case ev.ChildWaiting(signals=names):
                self._awaited[span.key] = names
            case ev.StepCalled(kind="subflow", owner=owner, arguments=arguments) if owner in self.by_key:
                if arguments == f'key="{self.by_key[owner].name}"':  # A sub-agent's arguments are its tool's.
                    span.arguments = None
            case ev.AgentChecking(call=call):
                self.by_key[call] = span  # What a check spends or waits for is its agent's.
            case ev.TextDelta() as text:
                # A child passes up only its text, so nothing else says that an earlier reply is over or void.
                if self._streams.get(span.key) != (stream := (text.call, text.turn, text.attempt)):
                    self._streams[span.key], span.preview = stream, span.preview[-len(text.delta) :]
            case ev.StepCancelled():
                for later in self.spans[bisect_left(self.spans, span.start, key=attrgetter("start")) :]:
                    if later.ended_at is None and span.start in later.lineage:
                        later.end(event, "cancelled")

    def _lineage(self, event: Event, key: str) -> list[int]:
        """A call's id begins with its owner's. A question lies within the call that asks it."""
        call = (getattr(event.payload, "call", None) or "").partition("/")[0]
        while call:
            if call != key and (owner := self.by_key.get(call)):
                return [*owner.lineage, owner.start]
            call = call.rpartition(".")[0]
        return []

    def _fork(self, event: Event[ev.WorkflowForked], before: datetime) -> None:
        children = event.payload.children
        for span in self.spans:
            span.end_period(before)  # the time until someone forked is no part of a call
            if span.kind in WAITS and span.ended_at is None:
                span.begin_period(event.timestamp)
            if span.child is not None:
                span.child, span.inherited = children.get(span.key, span.child), span.key not in children

    def _span(self, key: str, event: Event) -> Span | None:
        payload = event.payload
        if key in self.by_key and not (isinstance(payload, ev.TimerStarted) and payload.call is None):
            return self.by_key[key]
        if (opened := opened_by(payload)) is None:
            return None
        span = self.by_key[key] = Span(
            key,
            *opened,
            phase=self._passages[-1][2] if self._passages else None,
            round=len(self._passages),
            start=event.position,
            stop=event.position + 1,
            item=getattr(payload, "item", None),
            lineage=self._lineage(event, key),
        )
        self.spans.append(span)
        return span


class Outlines:
    """Keeps the indexes of the last few sessions looked at, and reads only what their logs have gained."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[tuple[str, datetime], Index] = OrderedDict()

    async def index(self, sessions: Sessions, info: SessionInfo) -> Index:
        key = info.id, info.created_at  # an id can be used again once its session is deleted
        index = self._indexes.pop(key, None) or Index()
        self._indexes[key] = index
        if len(self._indexes) > _KEPT:
            self._indexes.popitem(last=False)
        async with index.lock:
            async for event in read_events(sessions, info.id, index.length, info.length):
                index.add(event)
        return index


async def read_events(sessions: Sessions, session_id: str, start: int, stop: int) -> AsyncIterator[Event]:
    for first in range(start, stop, _PAGE):
        for event in await sessions.events(session_id, first, min(first + _PAGE, stop)):
            yield event
