"""The spans of one run, named after OpenTelemetry's GenAI conventions. Imported only when tracing is on.

    invoke_workflow > phase > step
                            > invoke_agent > chat, execute_tool
                            > invoke_workflow (a child)

A durable call's span is under that of the step or tool that made it.
A run that takes up a stored session opens the spans of its phase and agents afresh.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import msgspec
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context, use_span

from open_scaffold.domain import events as ev
from open_scaffold.domain.messages import Message, ModelRequest, Text
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.open_calls import AgentCall, Call, ChildCall, ToolRun

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OPTIONS = ("temperature", "top_p", "top_k", "max_tokens", "seed", "frequency_penalty", "presence_penalty")


@contextmanager
def tracing(session: Session, tracer: Tracer) -> Iterator[Callable[[Call], AbstractContextManager[object]]]:
    trace = Trace(session, tracer)
    session.listeners.append(trace.note)
    session.on_request = trace.sending
    raised = None
    try:
        with _current(trace.root):
            yield trace.attempt
    except Exception as error:
        raised = {"code": getattr(error, "code", type(error).__name__), "message": str(error)}
        raise
    finally:
        session.listeners.remove(trace.note)
        trace.close(raised or session.cursor.error)


class Trace:
    def __init__(self, session: Session, tracer: Tracer) -> None:
        self._session = session
        self._tracer = tracer
        self._captures = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        self._phase: Span | None = None
        self._agents: dict[str, Span] = {}
        self._attempts: dict[str, Span] = {}
        name = session.workflow.name
        self.root = self._operation("invoke_workflow", name, None, {"gen_ai.workflow.name": name})

    def attempt(self, call: Call) -> AbstractContextManager[object]:
        """The span ends with the event that says how the attempt went."""
        if isinstance(call, ChildCall):
            return _current(self._span_above(call))
        own = {"open_scaffold.call": call.id, "open_scaffold.item": call.item}
        own["open_scaffold.attempt"] = call.failures + 1
        if isinstance(call, AgentCall):
            provider, _, model = (call.model or "").partition(":")
            own |= {"gen_ai.provider.name": provider, "gen_ai.request.model": model or provider}
            span = self._operation("chat", model or provider, self._agent_span(call), own, SpanKind.CLIENT)
        elif isinstance(call, ToolRun):
            own |= {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.request.id}
            own["gen_ai.tool.type"] = "function"
            span = self._operation("execute_tool", call.name, self._agent_span(self._calls[call.owner]), own)
            self._capture(span, "gen_ai.tool.call.arguments", call.arguments)
        elif call.of_agent:
            span = self._start(f"check {call.name}", self._agent_span(self._calls[call.owner or ""]), own)
        else:
            span = self._start(f"step {call.name}", self._span_above(call), own)
        self._attempts[call.id] = span
        return _current(span)

    def sending(self, call: AgentCall, request: ModelRequest) -> None:
        span = self._attempts[call.id]
        span.set_attribute("gen_ai.output.type", "text" if request.output_schema is None else "json")
        for option in _OPTIONS:
            if isinstance(value := request.options.get(option), int | float):
                span.set_attribute(f"gen_ai.request.{option}", value)
        if self._captures:
            self._capture(span, "gen_ai.input.messages", [_message(each) for each in request.messages])
            if request.system:
                self._capture(span, "gen_ai.system_instructions", [{"type": "text", "content": request.system}])

    def note(self, event: ev.Event, before: Cursor) -> None:
        match payload := event.payload:
            case ev.PhaseEntered() if not self._session.workflow.phases[payload.phase].is_terminal:
                self._phase_span()
            case ev.PhaseExited():
                self._end(self._phase)
                self._phase = None
            case ev.PhaseCancelled():
                for spans in (self._attempts, self._agents):
                    while spans:
                        self._end(spans.popitem()[1])
            case ev.StepCancelled():
                for call in before.family(before.calls[payload.call]):
                    self._end(self._attempts.pop(call.id, None))
                    self._end(self._agents.pop(call.id, None))
            case ev.StepCompleted() | ev.StepWaiting() | ev.AgentChecked():
                self._end(self._attempts.pop(payload.call, None))
            case ev.AgentCompacted() if span := self._attempts.pop(payload.call, None):
                span.set_attributes(_given({**_usage(payload.usage), "open_scaffold.summary": True}))
                self._end(span)
            case ev.StepRetried() | ev.StepFailed() | ev.ToolRetried():
                self._end(self._attempts.pop(payload.call, None), payload.error)
            case ev.ToolResult() if span := self._attempts.pop(payload.call, None):
                self._capture(span, "gen_ai.tool.call.result", payload.content)
                self._end(span, {"code": "TOOL_FAILED"} if payload.is_error else None)
            case ev.AgentReplied() | ev.AgentCompleted() | ev.AgentRetried() | ev.AgentFailed():
                self._end_turn(payload)

    def close(self, error: Mapping[str, Any] | None) -> None:
        for span in (*self._attempts.values(), *self._agents.values()):
            self._end(span)
        self._end(self._phase, error)
        self.root.set_attribute("open_scaffold.status", self._session.journal.info.status)
        self._end(self.root, error)

    @property
    def _calls(self) -> Mapping[str, Call]:
        return self._session.cursor.calls

    def _end_turn(self, turn: ev.AgentReplied | ev.AgentCompleted | ev.AgentRetried | ev.AgentFailed) -> None:
        error = turn.error if isinstance(turn, ev.AgentRetried | ev.AgentFailed) else None
        if span := self._attempts.pop(turn.call, None):
            span.set_attributes(_given(_usage(turn.usage)))
            if isinstance(turn, ev.AgentReplied | ev.AgentCompleted):
                calls = turn.tool_calls if isinstance(turn, ev.AgentReplied) else []
                reason = "tool_call" if calls else "stop"
                span.set_attribute("gen_ai.response.finish_reasons", [reason])
                text = turn.text if turn.text is not None else getattr(turn, "output", "")
                said = _message(Message("assistant", text, calls))
                self._capture(span, "gen_ai.output.messages", [{**said, "finish_reason": reason}])
            self._end(span, error)
        if isinstance(turn, ev.AgentCompleted | ev.AgentFailed):
            self._end(self._agents.pop(turn.call, None), error)

    def _span_above(self, call: Call) -> Span:
        return self._attempts.get(call.owner or "") or self._phase_span()

    def _phase_span(self) -> Span:
        if self._phase is None:
            name = self._session.cursor.phase
            self._phase = self._start(f"phase {name}", self.root, {"open_scaffold.phase": name})
        return self._phase

    def _agent_span(self, call: Call) -> Span:
        if call.id not in self._agents:
            own = {"gen_ai.agent.name": call.name, "open_scaffold.call": call.id, "open_scaffold.item": call.item}
            own["gen_ai.provider.name"] = (getattr(call, "model", None) or "").partition(":")[0] or None
            self._agents[call.id] = self._operation("invoke_agent", call.name, self._span_above(call), own)
        return self._agents[call.id]

    def _operation(
        self, name: str, subject: str, parent: Span | None, own: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        return self._start(f"{name} {subject}", parent, {"gen_ai.operation.name": name, **own}, kind)

    def _start(
        self, name: str, parent: Span | None, own: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        context = None if parent is None else set_span_in_context(parent)
        return self._tracer.start_span(name, context, kind, {"gen_ai.conversation.id": self._session.id, **_given(own)})

    def _end(self, span: Span | None, error: Mapping[str, Any] | None = None) -> None:
        if span is None:
            return
        if error is not None:
            span.set_attribute("error.type", str(error["code"]))
            # An error's message may quote a prompt or a reply.
            span.set_status(StatusCode.ERROR, error.get("message") if self._captures else None)
        span.end()

    def _capture(self, span: Span, attribute: str, content: Any) -> None:
        if self._captures:
            span.set_attribute(
                attribute, content if isinstance(content, str) else msgspec.json.encode(content).decode()
            )


def _current(span: Span) -> AbstractContextManager[Span]:
    return use_span(span, record_exception=False, set_status_on_exception=False)


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _usage(usage: Usage | None) -> dict[str, Any]:
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "open_scaffold.usage.usd": usage.usd,
    }


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": list(_parts(message))}


def _parts(message: Message) -> Iterable[dict[str, Any]]:
    if message.role == "tool":
        yield {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        return
    for part in [Text(message.content)] if isinstance(message.content, str) else message.content:
        if not isinstance(part, Text):
            yield {"type": part.__struct_config__.tag}
        elif part.text:
            yield {"type": "text", "content": part.text}
    for call in message.tool_calls:
        yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
