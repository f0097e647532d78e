"""cursor + event → cursor. It is pure, and blind to the workflow's code.

Theory of operation
-------------------
A session is its log. The cursor (`cursor.py`) is what that log says so far: the phase, the round, the calls that have
begun and have no result, the results that are not in the state yet, and the open questions. The state itself is folded
apart, from the `state:updated` events alone.

Only this function moves the cursor. A running session folds each event as it emits it. A resume, a fork, an import and
`verify` fold the stored ones. So whatever the engine knew when it wrote an event, it knows again after reading that
event, and that is why every prefix of a log is a valid session. Two things follow for every rule:

- It may use only the cursor and the event: no clock, no callback, no store.
- The cursor must make sense just before the event and just after it, as a log can be cut or forked between any two.

A rule raises `LookupError` for an event that does not follow from those before it, which is how an import finds a
damaged file. Events of the user's own, from `context().emit`, all have the one payload type `Emitted`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.rules import (
    agents,
    chats,
    children,
    functions,
    questions,
    rounds,
    sessions,
    signals,
    steps,
)

RULES: dict[type[ev.Payload], Callable[[Cursor, Any, str], Cursor]] = {
    ev.WorkflowStarted: sessions.on_started,
    ev.WorkflowConfigured: sessions.on_configured,
    ev.WorkflowPausing: sessions.on_pausing,
    ev.WorkflowPaused: sessions.on_paused,
    ev.WorkflowResumed: sessions.on_resumed,
    ev.WorkflowCrashed: sessions.on_crashed,
    ev.WorkflowCompleted: sessions.on_completed,
    ev.WorkflowAborted: sessions.on_aborted,
    ev.WorkflowFailed: sessions.on_failed,
    ev.WorkflowDeparted: lambda cursor, *_: cursor,
    ev.WorkflowForked: sessions.on_forked,
    ev.PhaseEntered: rounds.on_next_round,
    ev.PhaseRepeated: rounds.on_next_round,
    ev.PhaseExited: rounds.on_exited,
    ev.PhaseCancelled: chats.on_round_cancelled,
    ev.InputMessage: chats.on_message,
    ev.AgentJoined: chats.on_joined,
    ev.FanoutStarted: rounds.on_fanned_out,
    ev.TimerStarted: rounds.on_timer_started,
    ev.TimerFired: rounds.on_timer_fired,
    ev.SignalReceived: signals.on_received,
    ev.SignalAwaited: signals.on_awaited,
    ev.SignalDropped: signals.without_oldest_signal,
    ev.StateUpdated: rounds.on_state_updated,
    ev.InputRequested: questions.on_asked,
    ev.InputResponse: questions.on_answered,
    ev.InputWithdrawn: questions.on_withdrawn,
    ev.StepCalled: functions.on_called,
    ev.StepWaiting: functions.on_waiting,
    ev.StepCancelled: functions.on_cancelled,
    ev.StepSpent: functions.on_spent,
    ev.StepStarted: steps.on_step_started,
    ev.StepCompleted: steps.on_step_completed,
    ev.StepRetried: steps.on_retried,
    ev.AgentRetried: agents.on_agent_retried,
    ev.ToolRetried: steps.on_retried,
    ev.StepFailed: steps.on_call_failed,
    ev.AgentFailed: steps.on_call_failed,
    ev.ChildFailed: steps.on_call_failed,
    ev.AgentStarted: agents.on_agent_started,
    ev.AgentContinued: agents.on_agent_continued,
    ev.AgentReplied: agents.on_agent_replied,
    ev.AgentCompleted: agents.on_agent_completed,
    ev.AgentCompacted: agents.on_agent_compacted,
    ev.AgentChecking: agents.on_checking,
    ev.AgentChecked: agents.on_checked,
    ev.ToolCalled: agents.on_tool_called,
    ev.ToolResult: agents.on_tool_finished,
    ev.ChildStarted: children.on_child_started,
    ev.ChildResumed: children.on_child_resumed,
    ev.ChildWaiting: children.on_child_waiting,
    ev.ChildSignalled: children.on_child_signalled,
    ev.ChildProgressed: children.on_passed_up,
    ev.TextDelta: agents.on_text,
    ev.ThinkingDelta: children.on_passed_up,
    ev.Progress: children.on_passed_up,
    ev.Emitted: children.on_passed_up,
    ev.ChildCompleted: children.on_child_completed,
    ev.ChildMigrated: children.on_child_migrated,
}
"""Each rule is given the cursor, the payload and the event's id."""

_PROGRESS = (
    *(ev.StepCompleted, ev.StepRetried, ev.StepFailed, ev.ToolResult, ev.ToolRetried, ev.InputRequested),
    *(ev.AgentReplied, ev.AgentCompleted, ev.AgentRetried, ev.AgentFailed, ev.PhaseEntered, ev.PhaseRepeated),
    *(ev.ChildProgressed, ev.ChildWaiting, ev.ChildCompleted, ev.ChildFailed, ev.TimerStarted, ev.SignalAwaited),
    *(ev.AgentCompacted, ev.AgentChecked),
)
"""The events that a session which crashes its process over and over cannot keep logging."""


def fold(cursor: Cursor, event: ev.Event) -> Cursor:
    payload = event.payload
    if (rule := RULES.get(type(payload))) is None:
        raise NotImplementedError(f"The fold has no rule for {type(payload).__name__}. Add one to RULES.")
    cursor = rule(cursor, payload, event.id)
    if cursor.crashes and isinstance(payload, _PROGRESS) and not getattr(payload, "external", False):
        cursor = replace(cursor, crashes=0)
    return replace(cursor, length=event.position + 1, last_id=event.id)
