"""A session's calls and path, indexed so that the inspector can show any part of a long log without loading it."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, OrderedDict
from datetime import datetime
from operator import attrgetter, itemgetter
from typing import Any, Literal

import anyio
import msgspec

from open_scaffold import Event, SessionInfo, Sessions, Usage
from open_scaffold import events as ev

_KEPT = 16
_PAGE = 1_000
_PREVIEW = 160

SpanKind = Literal["agent", "step", "tool", "child", "question", "timer"]
SpanStatus = Literal["running", "waiting", "retrying", "completed", "failed", "stopped"]


class Span(msgspec.Struct, rename="camel"):
    """A call, question or timer. Its events lie from `start` up to `stop`; `preview` is a little of its output."""

    key: str
    kind: SpanKind
    name: str
    phase: str | None
    round: int
    start: int
    stop: int
    started_at: datetime
    status: SpanStatus = "running"
    ended_at: datetime | None = None
    item: int | None = None
    attempts: int = 1
    usage: Usage | None = None
    preview: str = ""


class Passage(msgspec.Struct):
    """How often the session went from one phase to another. Its first phase has no `source`."""

    source: str | None
    target: str
    count: int


class Outline(msgspec.Struct, rename="camel"):
    """A session at `position`. `spans` are those nearest to it, and `earlier` and `later` count the rest.

    `changedAt` is the position of the last `state:updated` before it, between `previousChange` and `nextChange`.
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


def span_key(event: Event) -> str | None:
    """Which span an event belongs to. What a child passes up belongs to the child's call."""
    payload = event.payload
    if isinstance(payload, ev.InputRequested | ev.InputResponse):
        return f"question:{payload.id}"
    if isinstance(payload, ev.TimerStarted | ev.TimerFired):
        return "timer"
    call: str | None = getattr(payload, "call", None)
    return call and call.partition("/")[0]


class _Index:
    def __init__(self) -> None:
        self.length = 0
        self.lock = anyio.Lock()
        self._time: datetime | None = None
        self._spans: list[Span] = []
        self._by_key: dict[str, Span] = {}
        self._passages: list[tuple[int, str | None, str]] = []
        self._changes: list[int] = []

    def outline(self, position: int, limit: int) -> Outline:
        passed = self._passages[: bisect_left(self._passages, position, key=itemgetter(0))]
        begun = bisect_left(self._spans, position, key=attrgetter("start"))
        # The window moves by whole strides, so that rows stay put while someone steps through the log.
        stride = max(limit // 2, 1)
        first = 0 if len(self._spans) <= limit else max((begun - 1 - stride // 2) // stride * stride, 0)
        spans = self._spans[first : first + limit]
        changes = bisect_left(self._changes, position)
        counts = Counter(map(itemgetter(1, 2), passed))
        return Outline(
            position=position,
            phase=passed[-1][2] if passed else None,
            path=[Passage(source, target, count) for (source, target), count in counts.items()],
            spans=spans,
            earlier=first,
            later=len(self._spans) - first - len(spans),
            previous_change=self._changes[changes - 2] if changes > 1 else None,
            changed_at=self._changes[changes - 1] if changes else None,
            next_change=self._changes[changes] if changes < len(self._changes) else None,
        )

    def add(self, event: Event) -> None:
        self.length, before, self._time = event.position + 1, self._time, event.timestamp
        match event.payload:
            case ev.PhaseEntered(phase=phase, previous=previous):
                self._passages.append((event.position, previous, phase))
            case ev.PhaseRepeated(phase=phase):
                self._passages.append((event.position, phase, phase))
            case ev.StateUpdated():
                self._changes.append(event.position)
                # So that choosing a call shows the change that it made, and not the one before.
                if (owner := self._by_key.get(span_key(event) or "")) and owner.stop == event.position:
                    owner.stop += 1
            case ev.WorkflowAborted() | ev.WorkflowFailed() | ev.WorkflowCompleted():
                for span in self._open_spans():
                    _end(span, event, "stopped")
            case ev.WorkflowForked() if before is not None:
                for span in self._open_spans():  # the time until someone forked is no part of a call
                    span.started_at += event.timestamp - before
            case _:
                if (key := span_key(event)) and (found := self._span(key, event)):
                    _advance(found, event)

    def _open_spans(self) -> list[Span]:
        return [span for span in self._spans if span.ended_at is None]

    def _span(self, key: str, event: Event) -> Span | None:
        payload = event.payload
        if key in self._by_key and not isinstance(payload, ev.TimerStarted):
            return self._by_key[key]
        if (opened := _opened_by(payload)) is None:
            return None
        span = self._by_key[key] = Span(
            key,
            *opened,
            phase=self._passages[-1][2] if self._passages else None,
            round=len(self._passages),
            start=event.position,
            stop=event.position + 1,
            started_at=event.timestamp,
            item=getattr(payload, "item", None),
        )
        self._spans.append(span)
        return span


def _opened_by(payload: object) -> tuple[SpanKind, str] | None:
    match payload:
        case ev.AgentStarted(agent=name) | ev.AgentFailed(agent=name):
            return "agent", name
        case ev.StepStarted(step=name) | ev.StepFailed(step=name):
            return "step", name
        case ev.ToolCalled(tool=name) | ev.ToolResult(tool=name):
            return "tool", name
        case ev.ChildStarted(workflow=name) | ev.ChildFailed(workflow=name):
            return "child", name
        case ev.InputRequested(prompt=prompt):
            return "question", _brief(prompt)
        case ev.TimerStarted():
            return "timer", "sleep"
    return None


def _advance(span: Span, event: Event) -> None:
    payload = event.payload
    span.stop = event.position + 1
    if usage := getattr(payload, "usage", None):
        span.usage = usage if span.usage is None else span.usage + usage
    match payload:
        case ev.AgentStarted() | ev.AgentContinued() | ev.StepStarted() | ev.ToolCalled() | ev.ChildResumed():
            span.status, span.ended_at, span.preview = "running", None, ""
            span.attempts = max(span.attempts, getattr(payload, "attempt", 1))
        case ev.InputRequested() | ev.TimerStarted() | ev.ChildWaiting():
            span.status = "waiting"
        case ev.TextDelta(delta=delta):
            span.preview = (span.preview + delta)[-_PREVIEW:]
        case ev.Progress(fraction=fraction, message=message):
            span.preview = f"{fraction:.0%} {_brief(message)}"
        case ev.AgentRetried(error=error) | ev.StepRetried(error=error) | ev.ToolRetried(error=error):
            span.status, span.preview = "retrying", _brief(error.get("message"))
        case ev.AgentFailed(error=error) | ev.StepFailed(error=error) | ev.ChildFailed(error=error):
            _end(span, event, "failed", error.get("message"))
        case ev.ToolResult(content=content, is_error=is_error):
            _end(span, event, "failed" if is_error else "completed", content)
        case ev.AgentCompleted(output=output) | ev.StepCompleted(output=output):
            _end(span, event, "completed", output)
        case ev.InputResponse(answer=output) | ev.ChildCompleted(state=output):
            _end(span, event, "completed", output)
        case ev.TimerFired():
            _end(span, event, "completed")


def _end(span: Span, event: Event, status: SpanStatus, output: Any = "") -> None:
    span.status, span.ended_at, span.preview = status, event.timestamp, _brief(output)
    span.stop = event.position + 1


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= _PREVIEW else f"{text[:_PREVIEW]}…"


class Outlines:
    """Keeps the indexes of the last few sessions looked at, and reads only what their logs have gained."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[tuple[str, datetime], _Index] = OrderedDict()

    async def at(self, sessions: Sessions, info: SessionInfo, position: int, limit: int) -> Outline:
        key = info.id, info.created_at  # an id can be used again once its session is deleted
        index = self._indexes.pop(key, None) or _Index()
        self._indexes[key] = index
        if len(self._indexes) > _KEPT:
            self._indexes.popitem(last=False)
        async with index.lock:
            for start in range(index.length, info.length, _PAGE):
                for event in await sessions.events(info.id, start, start + _PAGE):
                    index.add(event)
        return index.outline(position, limit)
