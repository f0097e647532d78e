"""A session's events as something to read: lines that are final, and a picture of the work in flight. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import UNSET, json
from msgspec.structs import replace
from rich.text import Text

from open_scaffold import Event, File, Image, InputRequest, Usage
from open_scaffold import events as ev
from open_scaffold_cli.answers import is_for_tool, is_numbered, label
from open_scaffold_cli.output import json_text, styled
from open_scaffold_cli.text import brief, count, duration, joined, local_time, usage_text

LISTED_ITEMS = 20
"""A larger fan-out gets its bar and its failures, and not a line for each item."""

YOU = "you \u203a "
_WITHIN = " \u203a "


class Quote(NamedTuple):
    """Text to be shown whole, set off from the lines around it."""

    text: str
    style: str = ""


Line = Text | Quote


@dataclass
class Call:
    """An agent, step, tool or child that has not finished."""

    name: str
    path: str = ""
    """What the names of its own durable calls begin with."""
    turn: tuple[int, int] = (1, 1)
    pieces: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    note: str = ""
    fraction: float | None = None
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    """The model that an agent's latest turn went to."""
    first_choice: str = ""
    tool: str | None = None


@dataclass
class Fanout:
    total: int
    width: int
    finished: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    @property
    def done(self) -> int:
        return len(self.finished | self.failed if self.failed else self.finished) // self.width


class Story:
    def __init__(self) -> None:
        self.phase = ""
        self.calls: dict[str, Call] = {}
        self.fanout: Fanout | None = None
        self.usage = Usage()
        self.pausing = False
        self.is_function = False
        """A `@durable` session. Its phases and its one step are not the user's own, so they get no lines."""
        self.is_chat = False
        """Its phases are not the user's own either, and each reply names its agent."""
        self._timers: dict[str | None, datetime] = {}
        self._asked: dict[str, tuple[ev.StepCalled, str]] = {}
        """The open durable calls, each with its owner's path."""
        self._questions: dict[str, InputRequest] = {}
        self._subagents: dict[str, str] = {}
        """For each sub-agent, the tool call that it is. The two are shown as one."""

    @property
    def in_flight(self) -> list[Call]:
        """A sub-agent's row gives way to those of the agents that speak within it."""
        spoken_for = {self._subagents.get(id.partition("/")[0]) for id in self.calls if "/" in id}
        return [call for id, call in self.calls.items() if id not in spoken_for]

    @property
    def wake_at(self) -> datetime | None:
        return min(self._timers.values(), default=None)

    def tell(self, event: Event) -> list[Line]:
        """Take the next event, and give the lines that it makes final."""
        payload = event.payload
        if used := getattr(payload, "usage", None):
            self.usage += used
            if call := self.calls.get(self._subagents.get(payload.call, payload.call)):
                call.usage += used
        return [*self._of_work(event), *self._of_agent(event), *self._of_session(event)]

    def _of_session(self, event: Event) -> Iterator[Line]:
        match payload := event.payload:
            case ev.WorkflowConfigured(style=style):
                self.is_function, self.is_chat = style == "function", style == "chat"
            case ev.InputMessage():
                yield user_line(payload.content, is_edit=payload.replace is not None)
            case ev.PhaseCancelled():
                for call in self.in_flight if self._lists_items else ():
                    if call.pieces:
                        yield _line("·", "dim", call.name)
                        yield Quote("".join(call.pieces))
                self.calls.clear()
                self._timers.clear()
                yield _line("■", "yellow", "stopped")
            case ev.PhaseEntered(phase):
                self.phase = phase
                if not (self.is_function or self.is_chat):
                    yield phase_line(phase)
            case ev.PhaseExited() | ev.PhaseRepeated():
                yield from self._end_fanout()
                self.calls.clear()
                self._asked.clear()
                self._subagents.clear()
            case ev.FanoutStarted():
                self.fanout = Fanout(len(payload.items), payload.width)
            case ev.TimerStarted(wake_at):
                self._timers[payload.call] = wake_at
                seconds = (wake_at - event.timestamp).total_seconds()
                if seconds >= 1 and (payload.call is None or self._lists_items):
                    yield _line("·", "dim", "sleeping", joined(duration(seconds), f"until {local_time(wake_at)}"))
            case ev.TimerFired():
                self._timers.pop(payload.call, None)
                self._asked.pop(payload.call or "", None)
            case ev.InputRequested():
                self._questions[payload.id] = payload.request
                yield from self._end_fanout() if payload.call is None else self._said_within(payload.call)
                yield from question_lines(payload.request)
            case ev.InputResponse():
                source = "timed out, so the default" if payload.timed_out else f"by {payload.by}" if payload.by else ""
                yield _line("→", "yellow", _answer_text(self._questions.pop(payload.id, None), payload.answer), source)
            case ev.InputWithdrawn():
                request = self._questions.pop(payload.id, None)
                yield _line("·", "dim", "question withdrawn", brief(request.prompt) if request else "")
            case ev.SignalAwaited(name=name, deadline=deadline) if self._lists_items:
                yield _line(
                    "·", "dim", f"waiting for signal {name}", f"until {local_time(deadline)}" if deadline else ""
                )
            case ev.SignalReceived(value, name):
                yield _line("→", "yellow", f"signal {name or ''}", brief(value))
            case ev.SignalDropped():
                yield _line("✗", "red", "signal dropped", dropped_text(payload))
            case ev.WorkflowCrashed():
                self.calls.clear()
                yield _line("↻", "red", "crashed", crash_text(payload))
            case ev.WorkflowPausing():
                self.pausing = True
            case ev.WorkflowPaused() | ev.WorkflowResumed() | ev.WorkflowFailed() | ev.WorkflowAborted():
                self.pausing = False
                self.calls.clear()
            case ev.WorkflowForked(source):
                yield _line("·", "dim", "forked", f"from {source} at {event.position}")
            case ev.Emitted(data=data):
                yield _line("·", "dim", event.name, "" if data is None else brief(data))

    def _of_work(self, event: Event) -> Iterator[Line]:
        match payload := event.payload:
            case ev.StepCalled(id):
                owner = self.calls.get(payload.owner)
                self._asked[id] = payload, owner.path if owner else ""
                if owner and is_subagent(payload, owner.tool):
                    self._subagents[id] = payload.owner
            case ev.ChildStarted(id) | ev.ChildCompleted(id) | ev.ChildFailed(id) if id in self._subagents:
                self._forget(id)  # Its tool's line says how it ended.
            case ev.StepWaiting(id) if id in self.calls:
                self.calls[id].note = "waiting"
            case ev.StepCancelled(id):
                self._timers.pop(id, None)
                is_listed = id in self._asked and self._asked[id][0].kind != "question" and self._lists_items
                if is_listed:
                    yield _line("·", "dim", self._call(payload).name, "cancelled")
                self._forget(id)
            case ev.StepCompleted(id) if id in self._asked and self._asked[id][0].kind == "question":
                self._forget(id)  # Its answer has had a line.
            case ev.StepCompleted(id) if self.is_function and id not in self._asked:
                self._forget(id)  # Its output is printed whole, at the end.
            case ev.StepCompleted() if has_timed_out(payload):
                call = self._finish(payload)
                if self._lists_items:
                    yield _line("→", "yellow", call.name, "timed out, so the default")
            case ev.StepStarted() | ev.ChildStarted():
                call = self._call(payload)
                call.note, call.pieces, call.thinking = "", [], []
            case ev.Delta():
                call = self._call(payload)
                if call.turn != (turn := (payload.turn, payload.attempt)):
                    call.turn, call.pieces, call.thinking = turn, [], []
                (call.pieces if isinstance(payload, ev.TextDelta) else call.thinking).append(payload.delta)
            case ev.Progress():
                if owner := self.calls.get(payload.call) or self.calls.get(payload.call.partition("/")[0]):
                    owner.fraction, owner.note = payload.fraction, payload.message
            case ev.AgentRetried() | ev.StepRetried() | ev.ToolRetried():
                call = self._call(payload)
                call.note, call.pieces, call.thinking = "waiting to try again", [], []
                yield _line("↻", "yellow", call.name, _retry_text(call, payload))
            case ev.AgentFailed() | ev.StepFailed() | ev.ChildFailed():
                call = self._finish(payload, failed=True)
                yield _line("✗", "red", call.name, cause_text(payload.error))
            case ev.StepCompleted():
                call = self._finish(payload)
                if self._lists_items:
                    yield from completion_lines(call.name, payload, call.usage)
            case ev.ChildCompleted():
                yield from self._said_within(payload.call)
                call = self._finish(payload)
                if self._lists_items:
                    yield _line("✓", "green", call.name, usage_text(call.usage))
            case ev.ToolCalled():
                # Only an agent that is itself a durable call is named before its tools.
                agent = self._asked.get(payload.call.rsplit(".", 2)[0])
                path = f"{agent[1]}{agent[0].name}{_WITHIN}" if agent else ""
                name = f"{path}{payload.tool}({_arguments(payload.arguments)})"
                self.calls[payload.call] = Call(name, f"{path}{payload.tool}{_WITHIN}", tool=payload.tool)
            case ev.ToolResult():
                call = self.calls.pop(payload.call, Call(payload.tool))
                result = brief(payload.content, 70) if isinstance(payload.content, str) else "text and images"
                if payload.is_error or self._lists_items:
                    yield _line(
                        "⚙",
                        "red" if payload.is_error else "blue",
                        call.name,
                        joined(f"→ {result}", usage_text(call.usage)),
                    )

    def _of_agent(self, event: Event) -> Iterator[Line]:
        match payload := event.payload:
            case ev.AgentStarted() | ev.AgentContinued():
                call = self._call(payload)
                call.model, call.first_choice = payload.model, next(iter(payload.models), payload.model)
                call.note, call.pieces, call.thinking = _stand_in(call, None), [], []
            case ev.AgentReplied():
                call = self._call(payload)
                call.pieces, call.thinking = [], []
                if payload.feedback:
                    yield _line("↻", "yellow", call.name, f"output sent back: {brief(payload.feedback)}")
                # An output that has yet to pass its check is shown only once it has.
                elif payload.output is UNSET and payload.text.strip() and self._lists_items:
                    yield _line("·", "dim", call.name, _stand_in(call, payload.model))
                    yield Quote(payload.text)
                call.model = payload.model or call.model
            case ev.AgentChecking(owner=owner):
                call = self._call(replace(payload, call=owner))
                call.note = ""
                self.calls[payload.call] = Call(f"{call.path}check", f"{call.path}check{_WITHIN}")
            case ev.AgentChecked(rejected=rejected):
                name = self.calls.get(payload.call, Call(f"{payload.agent}{_WITHIN}check")).name
                self._forget(payload.call)
                if rejected is not None:
                    yield _line("↻", "yellow", name, brief(rejected, 160))
                elif payload.error is None and self._lists_items:  # An error gets its line when the agent fails.
                    yield _line("✓", "green", name, "passed")
            case ev.AgentCompacted() if self._lists_items:
                summary = f"{count(payload.count, 'message')} summed up by {brief(payload.model)}"
                yield _line("·", "dim", self._call(payload).name, joined(summary, usage_text(payload.usage)))
            case ev.AgentCompleted(after="tool") if self.is_chat and str(payload.output).startswith("Transferred to "):
                self._finish(payload)  # The handoff's own line has said it.
            case ev.AgentCompleted():
                call = self._finish(payload)
                if self._lists_items:
                    yield from completion_lines(call.name, payload, call.usage, _stand_in(call, payload.model))

    @property
    def _lists_items(self) -> bool:
        return self.fanout is None or self.fanout.total <= LISTED_ITEMS

    def _call(self, payload: Any) -> Call:
        if payload.call not in self.calls:
            if payload.call in self._asked:
                called, path = self._asked[payload.call]
                call = Call(path + called_name(called), f"{path}{called.name}{_WITHIN}")
            elif tool := self.calls.get(self._subagents.get(payload.call.partition("/")[0], "")):
                call = Call(f"{tool.name}{_WITHIN}{work_name(payload)}")
            else:
                name = work_name(payload)
                call = Call(name, "" if self.is_function else name + _WITHIN)
            self.calls[payload.call] = call
        return self.calls[payload.call]

    def _forget(self, call_id: str) -> None:
        """Take a call off the picture, with all that ran within it."""
        self._asked.pop(call_id, None)
        for id in [id for id in self.calls if id == call_id or id.startswith((f"{call_id}/", f"{call_id}."))]:
            del self.calls[id]

    def _finish(self, payload: Any, failed: bool = False) -> Call:
        call, is_item = self._call(payload), payload.call not in self._asked
        self._forget(payload.call)
        if self.fanout is not None and is_item:
            self.fanout.failed.discard(payload.call)
            (self.fanout.failed if failed else self.fanout.finished).add(payload.call)
        return call

    def _said_within(self, call_id: str) -> Iterator[Line]:
        """A child passes up only its text, so that is final once the child asks or ends."""
        child = call_id.partition("/")[0]
        for id in [id for id in self.calls if id.startswith(f"{child}/")]:
            call = self.calls.pop(id)
            if call.pieces and self._lists_items:
                yield _line("·", "dim", call.name)
                yield Quote("".join(call.pieces))

    def _end_fanout(self) -> Iterator[Line]:
        if self.fanout is not None and not self._lists_items:
            failures = f"{len(self.fanout.failed):,} failed" if self.fanout.failed else ""
            yield _line("✓", "green", count(self.fanout.done, "item"), failures)
        self.fanout = None


def phase_line(phase: str) -> Text:
    return styled(("● ", "cyan"), (brief(phase), "bold"))


def user_line(content: str | Sequence[Any], is_edit: bool = False) -> Text:
    note = "  in place of an earlier message, and all after it" if is_edit else ""
    text = content_text(content).strip().replace("\n", "\n" + " " * len(YOU))
    return styled("\n", (YOU, "bold cyan"), text, (note, "dim"))


def tool_line(name: str, arguments: Mapping[str, Any] | str, result: str | Sequence[Any], is_error: bool) -> Text:
    called = f"{name}({_arguments(arguments)})"
    return _line("⚙", "red" if is_error else "blue", called, f"→ {brief(content_text(result), 70)}")


def content_text(content: str | Sequence[Any]) -> str:
    """A message's text, with a word in place of each image and file."""
    return content if isinstance(content, str) else " ".join(map(_part_text, content))


def _part_text(part: Any) -> str:
    if isinstance(part, File):
        return f"[{part.name or part.media_type}]"
    return "[image]" if isinstance(part, Image) else str(part.text)


def work_name(payload: Any) -> str:
    name = next(getattr(payload, kind) for kind in ("agent", "step", "workflow", "tool") if hasattr(payload, kind))
    item = getattr(payload, "item", None)
    return str(name) if item is None else f"{name}[{item}]"


def called_name(called: ev.StepCalled) -> str:
    return f"{called.name}({brief(called.arguments, 50)})"


def is_subagent(called: ev.StepCalled, tool: str | None) -> bool:
    """Whether the tool that makes this call is itself the child. Such a call is keyed by the tool's name."""
    return called.kind == "subflow" and called.arguments == f'key="{tool}"'


def has_timed_out(completed: ev.StepCompleted) -> bool:
    """Whether this is a `receive` that gave its default."""
    return bool(completed.shape == {"timedOut": True})


def crash_text(crashed: ev.WorkflowCrashed) -> str:
    deaths = f"its worker died {count(crashed.crashes, 'time')} in a row"
    return f"{deaths}, so it waits until {local_time(crashed.wake_at)} and then runs apart from the others"


def dropped_text(dropped: ev.SignalDropped) -> str:
    return f"{brief(dropped.value, 60)}: {brief(dropped.error.get('message', ''), 160)}"


def _stand_in(call: Call, answered: str | None) -> str:
    """A model is named only where it is not the agent's first choice."""
    model = answered or call.model
    return "" if model == call.first_choice else f"by {brief(model)}"


def _retry_text(call: Call, retried: ev.AgentRetried | ev.StepRetried | ev.ToolRetried) -> str:
    cause = cause_text(retried.error)
    match retried:
        case ev.AgentRetried(fallback=True):
            return f"{brief(call.model) or 'its model'} failed, so the next model takes the turn: {cause}"
        case ev.AgentRetried(window=int(window)):
            return f"the request was too long, so it is compacted to {count(window, 'token')}"
    return f"attempt {retried.attempt} failed: {cause}"


def completion_lines(
    name: str, payload: ev.AgentCompleted | ev.StepCompleted, usage: Usage | None, source: str = ""
) -> Iterator[Line]:
    cost = joined(source, duration(payload.duration_ms / 1000) if payload.duration_ms else "", usage_text(usage))
    if isinstance(payload, ev.AgentCompleted) and isinstance(payload.output, str):
        yield _line("✓", "green", name, cost)
        yield Quote(payload.output)
    else:
        output = "" if payload.output is None else f"  {brief(payload.output, 70)}"
        yield styled("  ", ("✓ ", "green"), brief(name, 200), (output, "cyan"), (f"  {cost}" if cost else "", "dim"))


def question_lines(request: InputRequest) -> Iterator[Line]:
    """All of a question. Nothing in it is cut short, as that is what a person agrees to."""
    first, _, rest = request.prompt.strip().partition("\n")
    yield styled("  ", ("? ", "bold yellow"), (first, "bold"))
    if rest.strip():
        yield Quote(rest)
    if is_for_tool(request) and json.encode(request.data["arguments"]).decode() not in request.prompt:
        yield Quote(json_text(request.data["arguments"]), "cyan")
    numbered = is_numbered(request.options or [])
    for number, option in enumerate(request.options or [], 1):
        yield styled("    ", (f"{number}." if numbered else "-", "cyan"), " ", label(option))
    if request.type == "form":
        if fields := (request.schema or {}).get("properties"):
            yield styled((f"    Its fields: {', '.join(fields)}.", "dim"))
        if request.data is not None:
            yield Quote(json_text(request.data), "cyan")
    if request.deadline is not None:
        yield styled((f"    It takes its default at {local_time(request.deadline)}.", "dim"))


def _line(mark: str, style: str, name: str, detail: str = "") -> Text:
    return styled("  ", (f"{mark} ", style), brief(name, 200), (f"  {detail}" if detail else "", "dim"))


def cause_text(error: Mapping[str, Any]) -> str:
    """The line already names the work, which is how its error begins."""
    return brief(re.sub(r"^\w+ '.*?' failed( on item \d+)?: ", "", error.get("message", "")), 160)


def _arguments(arguments: Mapping[str, Any] | str) -> str:
    if isinstance(arguments, str):
        return brief(arguments, 60)
    return brief(", ".join(f"{name}={json_text(value, None)}" for name, value in arguments.items()), 60)


def _answer_text(request: InputRequest | None, answer: Any) -> str:
    if isinstance(answer, bool) and (request is None or request.type == "approval"):
        return "yes" if answer else "no"
    match answer:
        case {"decision": "deny"} if request is None or is_for_tool(request):
            return f"no: {answer.get('reason', '')}".removesuffix(": ")
        case {"decision": "approve", "arguments": dict(arguments)} if request is None or is_for_tool(request):
            return f"yes, with {_arguments(arguments)}"
    return brief(answer, 200) or '""'
