"""One AG-UI run: where the session stands, then its log as it grows, until it needs something from outside."""

from __future__ import annotations

from typing import Any

import msgspec
from ag_ui import core as ui

from open_scaffold import Event, InputRequest, SessionInfo
from open_scaffold import events as ev
from open_scaffold_server.agui.threads import Events, Thread
from open_scaffold_server.chats.replies import LISTEN


class Run:
    def __init__(self, posted: ui.RunAgentInput, is_chat: bool) -> None:
        self.thread = Thread(is_chat)
        self.position = 0
        """Of the next event to read."""
        self._posted = posted
        self._step: str | None = None
        self._askers: dict[str, str] = {}
        self._error: dict[str, Any] | None = None
        self._stopped = False

    def start(self, state: Any) -> Events:
        self.thread.live = True
        yield ui.RunStartedEvent(thread_id=self._posted.thread_id, run_id=self._posted.run_id)
        if state is not None:
            yield self._state(state)
        if _outline(self._posted.messages) != _outline(self.thread.messages()):
            yield from self.thread.snapshot()
        step, self._step = self._step, None
        yield from self._enter(step)

    def apply(self, event: Event) -> Events:
        self.position = event.position + 1
        yield from self.thread.apply(payload := event.payload)
        match payload:
            case ev.PhaseEntered():
                yield from self._enter(payload.phase)
            case ev.PhaseExited():
                yield from self._enter(None)
            case ev.StateUpdated():
                if payload.message is not None or not self.thread.is_chat:
                    self._error, self._stopped = None, False
                if self.thread.live:
                    yield from self._state_change(payload)
            case ev.InputRequested(call=str(call)):
                self._askers[payload.id] = call.partition("/")[0]
            case ev.AgentFailed() if self.thread.is_chat and self.thread.shows(payload.call):
                self._error = payload.error
            case ev.PhaseCancelled():
                self._stopped = self.thread.is_chat
            case ev.Emitted():
                yield ui.CustomEvent(name=event.name, value=payload.data)
            case ev.Progress():
                yield ui.CustomEvent(name=event.name, value={"fraction": payload.fraction, "message": payload.message})

    def finish(self, info: SessionInfo) -> Events:
        yield from self.thread.close()
        if self.thread.is_chat:
            self.thread.mark_answered()
            yield from self.thread.snapshot()
        yield from self._enter(None)
        outcome: Any = ui.RunFinishedSuccessOutcome()
        if error := info.error if info.status == "failed" else self._error:
            yield ui.RunErrorEvent(message=error["message"], code=error["code"])
            return
        if info.pending:
            outcome = ui.RunFinishedInterruptOutcome(interrupts=[*map(self._interrupt, info.pending)])
        elif self._stopped or info.status in ("aborted", "paused"):
            outcome = ui.RunFinishedCancelledOutcome()
        yield ui.RunFinishedEvent(thread_id=self._posted.thread_id, run_id=self._posted.run_id, outcome=outcome)

    def _enter(self, phase: str | None) -> Events:
        if self.thread.is_chat and phase == LISTEN:
            phase = None
        left, self._step = self._step, phase
        if self.thread.live and left is not None:
            yield ui.StepFinishedEvent(step_name=left)
        if self.thread.live and phase is not None:
            yield ui.StepStartedEvent(step_name=phase)

    def _state(self, state: Any) -> ui.BaseEvent:
        """A chat's messages are left out: the front end has them already, and posts its state back with each run."""
        if self.thread.is_chat:
            state = {name: value for name, value in state.items() if name != "messages"}
        return ui.StateSnapshotEvent(snapshot=state)

    def _state_change(self, update: ev.StateUpdated) -> Events:
        if update.state is not msgspec.UNSET:
            yield self._state(update.state)
        patches = [
            patch
            for patch in update.patches or ()
            if not (self.thread.is_chat and f"{patch['path']}/".startswith("/messages/"))
        ]
        if patches:
            yield ui.StateDeltaEvent.model_validate({"delta": patches})

    def _interrupt(self, question: InputRequest) -> ui.Interrupt:
        asker = self._askers.get(question.id)
        is_tool = question.type == "approval" and question.schema is not None
        schemas: dict[str, dict[str, Any] | None] = {
            "approval": {"type": "boolean"},
            "choice": {"enum": question.options},
            "freeform": {"type": "string"},
            "form": question.schema,
        }
        return ui.Interrupt(
            id=question.id,
            reason="tool_call" if is_tool else "confirmation" if question.type == "approval" else "input_required",
            message=question.prompt,
            tool_call_id=asker if asker in self.thread.open_tools else None,
            response_schema=schemas[question.type],
            expires_at=question.deadline.isoformat() if question.deadline else None,
            metadata={"question": msgspec.to_builtins(question)},
        )


def _outline(messages: list[Any]) -> list[tuple[Any, ...]]:
    """Only the last one's metadata counts: there, a stale mark would turn a rejoin into a regeneration."""
    said = [(each.id, each.content or "", getattr(each, "tool_calls", None)) for each in messages]
    return [*said, *((each.metadata,) for each in messages[-1:])]
