"""One row of the timeline, and how each of its events changes it."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

import msgspec

from open_scaffold import Event, Usage
from open_scaffold import events as ev

_PREVIEW = 160

SpanKind = Literal["agent", "step", "tool", "child", "question", "timer", "signal"]
SpanStatus = Literal["running", "waiting", "retrying", "completed", "failed", "stopped", "cancelled", "withdrawn"]
WAITS = ("question", "timer", "signal")
"""The kinds of span in which nothing is at work."""


class Period(msgspec.Struct):
    """A time in which a call was at work, or a question or timer was waited for."""

    start: datetime
    end: datetime | None = None


class Span(msgspec.Struct, rename="camel"):
    """A call or a wait. Its events lie from `start` up to `stop`; `preview` is a little of its output."""

    key: str
    kind: SpanKind
    name: str
    phase: str | None
    round: int
    start: int
    stop: int
    periods: list[Period] = []
    status: SpanStatus = "running"
    ended_at: int | None = None
    """The position of the event that ended it."""
    item: int | None = None
    attempts: int = 1
    usage: Usage | None = None
    preview: str = ""
    child: str | None = None
    """The id of the session that a child's call runs. A fork has children of its own."""
    inherited: bool = False
    """The child had ended before this session was forked, so it is still the original's."""
    arguments: str | None = None
    """Those of a durable call, for people to read."""
    lineage: list[int] = []
    """The `start` of each span that it lies within, outermost first."""
    fallback: str | None = None
    """The model that an agent's latest turn went to, where that is not its first choice."""
    rejections: int = 0
    summaries: int = 0

    def begin_period(self, time: datetime) -> None:
        if self.periods:  # one that is still open was cut short by a crash, at an unknown time
            self.end_period(self.periods[-1].start)
        self.periods.append(Period(time))

    def end_period(self, time: datetime) -> None:
        if self.periods and self.periods[-1].end is None:
            self.periods[-1].end = time

    def end(self, event: Event, status: SpanStatus, preview: str = "") -> None:
        self.status, self.preview, self.ended_at, self.stop = status, preview, event.position, event.position + 1
        self.end_period(event.timestamp)


def span_key(event: Event) -> str | None:
    """Which span an event belongs to. What a child passes up belongs to the child's call."""
    payload = event.payload
    if isinstance(payload, ev.InputRequested | ev.InputResponse | ev.InputWithdrawn):
        return question_key(payload.id)
    if isinstance(payload, ev.TimerStarted | ev.TimerFired):
        return payload.call or "timer"
    if isinstance(payload, ev.SignalDropped):
        return f"dropped:{event.position}"
    if isinstance(payload, ev.AgentChecking | ev.AgentChecked):  # A verdict is read beside the reply that it is about.
        return payload.call.rsplit(".", 2)[0]
    call: str | None = getattr(payload, "call", None)
    return call and call.partition("/")[0]


def question_key(request_id: str) -> str:
    return f"question:{request_id}"


def opened_by(payload: object) -> tuple[SpanKind, str] | None:
    """The kind and name of the span that this can be the first event of."""
    match payload:
        case ev.StepCalled(kind=kind, name=name) if kind != "question":  # A question's span opens when it is put.
            return "child" if kind == "subflow" else kind, name
        case ev.SignalDropped():
            return "signal", "dropped signal"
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


def advance(span: Span, event: Event) -> None:
    payload = event.payload
    span.stop = event.position + 1
    if usage := getattr(payload, "usage", None):
        span.usage = usage if span.usage is None else span.usage + usage
    if isinstance(payload, ev.AgentStarted | ev.AgentContinued):
        span.fallback = payload.model if payload.models and payload.model != payload.models[0] else None
    elif isinstance(payload, ev.AgentReplied | ev.AgentCompleted):
        span.fallback = payload.model or span.fallback
    match payload:
        case ev.StepCalled(arguments=arguments):
            span.status, span.ended_at, span.arguments = "running", None, _brief(arguments)
            if span.kind in WAITS and span.periods:  # It was cancelled, and its wait now goes on.
                span.status = "waiting"
                span.begin_period(event.timestamp)
        case ev.AgentStarted() | ev.AgentContinued() | ev.StepStarted() | ev.ToolCalled() | ev.ChildResumed():
            span.status, span.ended_at, span.preview = "running", None, ""
            span.attempts = max(span.attempts, getattr(payload, "attempt", 1))
            span.begin_period(event.timestamp)
        case ev.ChildStarted(session_id=child):
            span.status, span.ended_at, span.child = "running", None, child
            span.begin_period(event.timestamp)
        case ev.InputRequested() | ev.TimerStarted() | ev.SignalAwaited():
            span.status = "waiting"
            span.begin_period(event.timestamp)
        case ev.ChildWaiting() | ev.StepWaiting():
            span.status = "waiting"
            span.end_period(event.timestamp)
        case ev.AgentReplied():  # its tools have spans of their own
            span.end_period(event.timestamp)
        case ev.AgentChecking():
            span.status, span.ended_at, span.preview = "running", None, "being checked"
            span.begin_period(event.timestamp)
        case ev.AgentChecked(rejected=rejected):
            span.preview = _brief(rejected or "")
            span.rejections += rejected is not None
            span.end_period(event.timestamp)
        case ev.AgentCompacted():
            span.summaries += 1
            span.end_period(event.timestamp)
        case ev.TextDelta(delta=delta):
            span.preview = (span.preview + delta)[-_PREVIEW:]
        case ev.Progress(fraction=fraction, message=message):
            span.preview = f"{fraction:.0%} {_brief(message)}"
        case ev.AgentRetried(error=error) | ev.StepRetried(error=error) | ev.ToolRetried(error=error):
            span.status, span.preview = "retrying", _brief(error.get("message"))
            span.end_period(event.timestamp)
        case ev.AgentFailed(error=error) | ev.StepFailed(error=error) | ev.ChildFailed(error=error):
            span.end(event, "failed", _brief(error.get("message")))
        case ev.SignalDropped(error=error):
            span.end(event, "failed", _brief(error.get("message")))
        case ev.StepCancelled():
            span.end(event, "cancelled")
        case ev.InputWithdrawn():
            span.end(event, "withdrawn")
        case ev.StepCompleted(shape={"timedOut": True}) if span.kind == "signal":
            span.end(event, "completed", "timed out, so the default")
        case ev.ToolResult(content=content, is_error=is_error):
            span.end(event, "failed" if is_error else "completed", _brief(content))
        case ev.AgentCompleted(output=output):
            span.end(event, "completed", _brief(output))
        case ev.StepCompleted(output=value) | ev.InputResponse(answer=value) | ev.ChildCompleted(state=value):
            span.end(event, "completed", _brief(_json(value)))
        case ev.TimerFired():
            span.end(event, "completed")


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else _json(value)
    return text if len(text) <= _PREVIEW else f"{text[:_PREVIEW]}…"
