"""The messages that a front end should show, folded from the log, and the events that keep it in step.

AG-UI cannot take text back, so whatever voids a message is followed by a snapshot of them all.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import attrs
import msgspec
from ag_ui import core as ui

from open_scaffold import events as ev
from open_scaffold_server.agui.parts import to_ui
from open_scaffold_server.chats.messages import browser_id

ANSWERED = "answered"
"""In the metadata of a user's message, once the front end has been sent the whole reply."""
_NO_RESULT = "The reply ended before this call gave a result."

Events = Iterator[ui.BaseEvent]


@attrs.define
class _Turn:
    id: str
    reply: ui.AssistantMessage
    reasoning: ui.ReasoningMessage
    attempt: int = 1


class Thread:
    def __init__(self, is_chat: bool) -> None:
        self.is_chat = is_chat
        self.live = False
        """Until it is set, nobody reads the events, so the costly ones are not made."""
        self.sent: set[str] = set()
        """The id of every message that the chat was ever sent."""
        self._waiting: dict[str, ev.InputMessage] = {}
        self._messages: dict[str, Any] = {}
        self._turns: dict[str, _Turn] = {}
        """Each agent call's latest turn."""
        self._streaming: dict[str, ui.AssistantMessage | ui.ReasoningMessage] = {}
        self.open_tools: dict[str, None] = {}

    def messages(self) -> list[Any]:
        shown = dict(self._messages)
        for message in self._waiting.values():
            _place(shown, message)
        return [*shown.values()]

    def snapshot(self) -> Events:
        if self.live:
            yield from self.close()
            yield ui.MessagesSnapshotEvent(messages=self.messages())

    def mark_answered(self) -> None:
        for message in self._messages.values():
            if message.role == "user":
                message.metadata = {ANSWERED: True}

    def close(self, *ids: str) -> Events:
        """End those messages' streams, or all of them. More text for one starts its stream again."""
        for id in ids or [*self._streaming]:
            match self._streaming.pop(id, None):
                case ui.AssistantMessage():
                    yield ui.TextMessageEndEvent(message_id=id)
                case ui.ReasoningMessage():
                    yield ui.ReasoningMessageEndEvent(message_id=id)
                    yield ui.ReasoningEndEvent(message_id=id)

    def apply(self, event: ev.Payload) -> Events:
        turn: _Turn | None
        match event:
            case ev.TextDelta() | ev.ThinkingDelta() if self.shows(event.call):
                turn = yield from self._turn(event.call, event.turn, event.agent, event.attempt)
                yield from self._write(turn, event.delta, is_thought=isinstance(event, ev.ThinkingDelta))
            case ev.AgentStarted() | ev.AgentContinued() if self.shows(event.call):
                turn = yield from self._turn(event.call, getattr(event, "turn", 1), event.agent, event.attempt)
                yield from self._void(turn)  # It has text only if a crash or a failure cut it short.
            case ev.AgentRetried() | ev.AgentFailed() if event.call in self._turns:
                if not self._turns[event.call].reply.tool_calls:
                    yield from self._void(self._turns[event.call])
            case ev.AgentChecked(rejected=str()) if turn := self._turn_above(event.call):
                yield from self._void(turn)
            case ev.AgentReplied() if turn := self._turns.get(event.call):
                yield from self._void(turn) if event.feedback else self._settle(turn, event.text)
                for index, asked in enumerate(event.tool_calls):
                    yield from self._call_tool(turn, f"{turn.id}.{index}", asked.name, asked.arguments)
            case ev.AgentCompleted(after=None) if turn := self._turns.get(event.call):
                text = event.text or event.output
                yield from self._settle(turn, text if isinstance(text, str) else msgspec.json.encode(text).decode())
            case ev.ToolCalled(external=True) if turn := self._turn_above(event.call):
                yield from self._call_tool(turn, event.call, event.tool, event.arguments)
            case ev.ToolResult() if event.call in self.open_tools:
                yield self._result(event.call, to_ui(event.content), event.is_error)
            case ev.PhaseExited() | ev.PhaseRepeated() | ev.PhaseCancelled() | ev.WorkflowAborted():
                self._turns.clear()
                yield from self.close()
                yield from [self._result(id, _NO_RESULT, True) for id in [*self.open_tools]]
            case ev.WorkflowStarted(input=str(text)) if not self.is_chat:
                self._messages["input"] = ui.UserMessage(id="input", content=text)
            case ev.InputMessage():
                self.sent.add(event.id)
                self._waiting[event.id] = event
                yield from self.snapshot()
            case ev.StateUpdated(message=str(id)) | ev.AgentJoined(id=id) if id in self._waiting:
                _place(self._messages, message := self._waiting.pop(id))
                if message.replace is not None:
                    yield from self.snapshot()

    def shows(self, call: str) -> bool:
        """A chat shows who speaks in it, and not the agents that its tools run."""
        return not self.is_chat or call.count(".") == 1

    def _turn(self, call: str, number: int, agent: str, attempt: int) -> Generator[ui.BaseEvent, None, _Turn]:
        id, turn = f"{call}.{number}", self._turns.get(call)
        if turn is None or turn.id != id:
            reply = ui.AssistantMessage(id=f"reply-{id}", name=agent, content="")
            turn = _Turn(id, reply, ui.ReasoningMessage(id=f"reasoning-{id}", content=""))
            self._turns[call] = turn
        elif turn.attempt != attempt:  # A child passes up its text, but not its retries.
            yield from self._void(turn)
        turn.attempt = attempt
        return turn

    def _turn_above(self, call: str) -> _Turn | None:
        return next((turn for turn in reversed(self._turns.values()) if call.startswith(f"{turn.id}.")), None)

    def _write(self, turn: _Turn, delta: str, is_thought: bool = False) -> Events:
        if not delta:
            return
        message = turn.reasoning if is_thought else turn.reply
        id = message.id
        self._messages[id] = message
        message.content = (message.content or "") + delta
        if not self.live:
            return
        is_new, self._streaming[id] = id not in self._streaming, message
        if is_thought:
            if is_new:
                yield ui.ReasoningStartEvent(message_id=id)
                yield ui.ReasoningMessageStartEvent(message_id=id)
            yield ui.ReasoningMessageContentEvent(message_id=id, delta=delta)
        else:
            yield from self.close(turn.reasoning.id)
            if is_new:
                yield ui.TextMessageStartEvent(message_id=id, role="assistant", name=turn.reply.name)
            yield ui.TextMessageContentEvent(message_id=id, delta=delta)

    def _settle(self, turn: _Turn, text: str) -> Events:
        """A model that does not stream, or a recording, gives its text only now."""
        if text.startswith(streamed := turn.reply.content or ""):
            yield from self._write(turn, text[len(streamed) :])
        yield from self.close(turn.reasoning.id, turn.reply.id)

    def _void(self, turn: _Turn) -> Events:
        if not (turn.reply.content or turn.reply.tool_calls or turn.reasoning.content):
            return
        for call in turn.reply.tool_calls or ():
            self.open_tools.pop(call.id, None)
            self._messages.pop(f"result-{call.id}", None)
        self._messages.pop(turn.reply.id, None)
        # The reasoning stays, emptied: a client keeps its own where a snapshot has none.
        turn.reply.content, turn.reply.tool_calls, turn.reasoning.content = "", None, ""
        yield from self.snapshot()

    def _call_tool(self, turn: _Turn, id: str, name: str, arguments: dict[str, Any] | str) -> Events:
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        call = ui.ToolCall(id=id, function=ui.FunctionCall(name=name, arguments=text))
        turn.reply.tool_calls = [*(turn.reply.tool_calls or ()), call]
        self._messages[turn.reply.id], self.open_tools[id] = turn.reply, None
        if self.live:
            yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=name, parent_message_id=turn.reply.id)
            yield ui.ToolCallArgsEvent(tool_call_id=id, delta=text)
            yield ui.ToolCallEndEvent(tool_call_id=id)

    def _result(self, call: str, content: str | list[Any], is_error: bool) -> ui.BaseEvent:
        del self.open_tools[call]
        id, error = f"result-{call}", content if is_error and isinstance(content, str) else None
        self._messages[id] = ui.ToolMessage(id=id, tool_call_id=call, content=content, error=error)
        return ui.ToolCallResultEvent(message_id=id, tool_call_id=call, content=content, role="tool")


def _place(messages: dict[str, Any], sent: ev.InputMessage) -> None:
    while sent.replace in messages:
        messages.popitem()
    messages[sent.id] = ui.UserMessage(id=browser_id(sent.id), content=to_ui(sent.content))
