"""One reply's events, as the chunks of a UI message stream. A model's turn is a step."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

from open_scaffold import Text
from open_scaffold import events as ev

Chunk = dict[str, Any]


class ReplyChunks:
    """`chunks` is the reply as it stands: those of an attempt that came to nothing are taken out again."""

    def __init__(self, message_id: str) -> None:
        self.chunks: list[Chunk] = [{"type": "start", "messageId": f"{message_id}~reply"}]
        self.error: str | None = None
        self.asked: dict[str, str | None] = {}
        """For each question, the id of the tool part that shows it. Only an approval has one."""
        self._unsent = 0
        self._retracted = False
        self._step: int | None = None
        """Where the content of the open step begins in `chunks`."""
        self._turn = ""
        """The agent's call and its turn, with which the ids of that turn's tools begin."""
        self._streaming = False
        self._open_text: tuple[str, str] | None = None
        self._open_tools: dict[str, int] = {}
        """The calls that have no result yet, and where each is in `chunks`."""
        self._questions: dict[str, Chunk] = {}

    def unsent(self) -> tuple[bool, list[Chunk]]:
        """Whether some of the last step that was sent is void, and the chunks since then."""
        news = self._retracted, self.chunks[self._unsent :]
        self._retracted, self._unsent = False, len(self.chunks)
        return news

    def add(self, payload: ev.Payload) -> None:
        match payload:
            case ev.InputRequested():
                self._ask(payload)
            case ev.InputResponse() | ev.InputWithdrawn() if payload.id in self.asked:
                self._close_question(payload)
            case ev.ToolCalled(external=True) if payload.call.startswith(f"{self._turn}."):
                self._call_tool(payload.call, payload.tool, payload.arguments)
            case ev.ToolResult(is_error=True):
                self._end_tool(payload.call, "error", errorText=_text_of(payload))
            case ev.ToolResult():
                self._end_tool(payload.call, "available", output=_output_of(payload))
            case ev.PhaseCancelled() | ev.WorkflowAborted():
                self._end_text()
                for call in list(self._open_tools):
                    self._end_tool(call, "error", errorText="This call was stopped before it had a result.")
            case ev.WorkflowFailed():
                self.error = payload.error["message"]
            case ev.WorkflowResumed():
                self.error = None
            case ev.AgentChecked() if payload.rejected is not None and payload.call.startswith(f"{self._turn}."):
                self._retract()
            case _ if _is_speaker(getattr(payload, "call", None) or ""):
                self._add_turn(payload)

    def finish(self) -> None:
        self._end_step()

    def _add_turn(self, payload: ev.Payload) -> None:
        match payload:
            case ev.AgentStarted() | ev.AgentContinued():
                turn = f"{payload.call}.{payload.turn if isinstance(payload, ev.AgentContinued) else 1}"
                if turn == self._turn:  # After a crash, no event but this says that the last attempt is void.
                    self._retract()
                else:
                    self._start_step({"type": "message-metadata", "messageMetadata": {"agent": payload.agent}})
                self._turn = turn
            case ev.TextDelta():
                self._write("text", payload.delta)
            case ev.ThinkingDelta():
                self._write("reasoning", payload.delta)
            case ev.AgentRetried():
                self._retract()
            case ev.AgentFailed():
                self.error = payload.error["message"]
                if self._streaming:
                    self._retract()
            case ev.AgentReplied() if payload.feedback is not None:
                self._retract()
            case ev.AgentReplied():
                self._end_turn(payload.text)
                for index, call in enumerate(payload.tool_calls):
                    self._call_tool(f"{self._turn}.{index}", call.name, call.arguments)
            case ev.AgentCompleted(after=None):
                self._end_turn(payload.output if payload.text is None else payload.text)

    def _start_step(self, *before: Chunk) -> None:
        self._end_step()
        self.chunks += [*before, {"type": "start-step"}]
        self._step = len(self.chunks)

    def _end_step(self) -> None:
        self._end_text()
        if self._step is not None:
            self.chunks.append({"type": "finish-step"})
        self._step = None

    def _retract(self) -> None:
        if (step := self._step) is not None:
            del self.chunks[step:]
            self._retracted |= self._unsent > step
            self._unsent = min(self._unsent, step)
            self._open_tools = {call: index for call, index in self._open_tools.items() if index < step}
            self._open_text, self._streaming = None, False

    def _write(self, kind: str, delta: str) -> None:
        if self._open_text is None or self._open_text[0] != kind:
            self._end_text()
            self._open_text = kind, str(len(self.chunks))
            self.chunks.append({"type": f"{kind}-start", "id": self._open_text[1]})
        self.chunks.append({"type": f"{kind}-delta", "id": self._open_text[1], "delta": delta})
        self._streaming = True

    def _end_text(self) -> None:
        if self._open_text is not None:
            self.chunks.append({"type": f"{self._open_text[0]}-end", "id": self._open_text[1]})
        self._open_text = None

    def _end_turn(self, text: str) -> None:
        if text and not any(chunk["type"] == "text-start" for chunk in self.chunks[self._step :]):
            self._write("text", text)  # Not every provider streams.
        self._end_text()
        self._streaming = False

    def _call_tool(self, call: str, name: str, arguments: object) -> None:
        self._end_text()
        self._open_tools[call] = len(self.chunks)
        # Without `providerExecuted`, the browser takes the call for one that it should run.
        called = {"toolCallId": call, "toolName": name, "input": arguments, "providerExecuted": True}
        self.chunks.append({"type": "tool-input-available", **called})

    def _end_tool(self, call: str, outcome: str, **fields: object) -> None:
        if self._open_tools.pop(call, None) is not None:
            self.chunks.append({"type": f"tool-output-{outcome}", "toolCallId": call, **fields})

    def _ask(self, asked: ev.InputRequested) -> None:
        call = asked.call if asked.call in self._open_tools and asked.schema is not None else None
        if call is None:
            # It comes from inside a tool. The SDK sends answers only once no other call of the last step is open.
            self._start_step()
        if call is None and asked.type == "approval":
            call = asked.id
            if asked.schema is None:
                self._call_tool(call, "approval", {"prompt": asked.prompt})
            else:
                self._call_tool(call, asked.data["tool"], asked.data["arguments"])
        self.asked[asked.id] = call
        if call is None:
            self._questions[asked.id] = msgspec.to_builtins(asked.request)
            self._show_question(asked.id, open=True)
        else:
            self.chunks.append({"type": "tool-approval-request", "approvalId": asked.id, "toolCallId": call})

    def _close_question(self, closed: ev.InputResponse | ev.InputWithdrawn) -> None:
        if (call := self.asked[closed.id]) is None:
            self._show_question(closed.id, open=False)
        elif isinstance(closed, ev.InputWithdrawn) or not _approves(closed.answer):
            self._end_tool(call, "denied")
        elif call == closed.id:
            self._end_tool(call, "available", output="Approved.")

    def _show_question(self, id: str, *, open: bool) -> None:
        self.chunks.append({"type": "data-question", "id": id, "data": {**self._questions[id], "open": open}})


def _is_speaker(call: str) -> bool:
    """The call of a phase's own agent is "ROUND.SLOT". Those of the agents inside its tools are longer."""
    return call.count(".") == 1 and "/" not in call


def _approves(answer: object) -> bool:
    return answer is True or (isinstance(answer, dict) and answer.get("decision") == "approve")


def _text_of(result: ev.ToolResult) -> str:
    if isinstance(result.content, str):
        return result.content
    return "\n".join(part.text for part in result.content if isinstance(part, Text))


def _output_of(result: ev.ToolResult) -> object:
    """The model is told a record or a list as JSON text, and a page wants it as a value."""
    if isinstance(result.content, str):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(result.content, type=dict[str, Any] | list[Any])
    return result.content
