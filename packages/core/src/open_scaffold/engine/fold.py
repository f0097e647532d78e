"""cursor + event → cursor. Pure, and blind to the workflow's code.

A running session folds each event as it is emitted, and a resume, fork or verify folds the stored ones. That one
function serves both is why every prefix of a log is a valid session.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace
from pyrsistent import pmap

from open_scaffold.domain import events as ev
from open_scaffold.domain.answers import decision_of
from open_scaffold.domain.edits import apply_edits
from open_scaffold.domain.errors import BudgetExceeded
from open_scaffold.domain.messages import Message
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.cursor import AgentCall, Call, ChildCall, Cursor, Outcome, Round, StepCall, ToolRun, slot_of

Rule = Callable[[Cursor, Any, str], Cursor]
R = TypeVar("R", bound=Rule)
C = TypeVar("C", bound=Call)
_RULES: dict[type[ev.Payload], Rule] = {}
_PROGRESS = (
    *(ev.StepCompleted, ev.StepRetried, ev.StepFailed, ev.ToolResult, ev.ToolRetried, ev.InputRequested),
    *(ev.AgentReplied, ev.AgentCompleted, ev.AgentRetried, ev.AgentFailed, ev.PhaseEntered, ev.PhaseRepeated),
    *(ev.ChildProgressed, ev.ChildWaiting, ev.ChildCompleted, ev.ChildFailed, ev.TimerStarted),
)
"""The events that a session which crashes its process over and over cannot keep logging."""


def fold(cursor: Cursor, event: ev.Event) -> Cursor:
    if rule := _RULES.get(type(event.payload)):
        cursor = rule(cursor, event.payload, event.id)
    if cursor.crashes and isinstance(event.payload, _PROGRESS) and not getattr(event.payload, "external", False):
        cursor = replace(cursor, crashes=0)
    return replace(cursor, length=event.position + 1, last_id=event.id)


def _on(*payloads: type[ev.Payload]) -> Callable[[R], R]:
    def register(rule: R) -> R:
        _RULES.update(dict.fromkeys(payloads, rule))
        return rule

    return register


# The session


@_on(ev.WorkflowStarted)
def _started(cursor: Cursor, started: ev.WorkflowStarted, event_id: str) -> Cursor:
    return replace(cursor, origin=event_id.partition("-")[0], parent=started.parent)


@_on(ev.WorkflowConfigured)
def _configured(cursor: Cursor, config: ev.WorkflowConfigured, _: str) -> Cursor:
    cursor = replace(cursor, version=config.version, budget=config.budget, granted=config.granted, fields=config.fields)
    if cursor.state_version is not None:
        cursor = replace(cursor, state_version=config.version)
    if cursor.entering or cursor.phase is None:
        return replace(cursor, entering=config.phase)
    if cursor.round.route:
        return _with_round(cursor, route=config.phase)
    return replace(cursor, phase=config.phase)


@_on(ev.WorkflowPausing)
def _pausing(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, pausing=True)


@_on(ev.WorkflowPaused)
def _paused(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, stopped="paused", pausing=False)


@_on(ev.WorkflowResumed)
def _resumed(cursor: Cursor, resumed: ev.WorkflowResumed, _: str) -> Cursor:
    return replace(cursor, stopped=None, pausing=False, error=None, crashes=resumed.crashes, backoff=None)


@_on(ev.WorkflowCrashed)
def _crashed(cursor: Cursor, crashed: ev.WorkflowCrashed, _: str) -> Cursor:
    return replace(cursor, crashes=crashed.crashes, backoff=crashed.wake_at)


@_on(ev.WorkflowCompleted)
def _completed(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, stopped="completed")


@_on(ev.WorkflowAborted)
def _aborted(cursor: Cursor, aborted: ev.WorkflowAborted, _: str) -> Cursor:
    return replace(cursor, stopped="aborted", reason=aborted.reason, pausing=False)


@_on(ev.WorkflowFailed)
def _failed(cursor: Cursor, failed: ev.WorkflowFailed, _: str) -> Cursor:
    """The calls that it failed over open again, with their finished turns and fresh attempts, for a resume to run."""
    at = cursor.round
    between_rounds = not (at.active or at.unapplied) and (at.question is None or at.answered)
    if cursor.signals and between_rounds and cursor.entering is None and failed.error.get("code") != "CRASH_LOOP":
        cursor = replace(cursor, signal_refused=True)
    for slot in map(slot_of, failed.unfinished):
        now = cursor.round
        call = replace(now.outcome(slot).call, failures=0, wake_at=None)
        if isinstance(call, AgentCall):
            call = _without_prompt(replace(call, repairs=0, model=None))
        cursor = _with_round(
            _with_call(cursor, call),
            outcomes=now.outcomes.set(slot, None),
            unapplied=now.unapplied - 1,
            active=now.active + 1,
            applied=min(now.applied, slot),
            failed=tuple(other for other in now.failed if other != slot),
            over_budget=False,
        )
    return replace(cursor, stopped="failed", error=failed.error, pausing=False)


@_on(ev.WorkflowForked)
def _forked(cursor: Cursor, forked: ev.WorkflowForked, _: str) -> Cursor:
    for call in cursor.children:
        own = replace(call, session_id=forked.children.get(call.id, call.session_id))
        if call.id in cursor.calls:
            cursor = _with_call(cursor, own)
        else:
            now = cursor.round
            cursor = _with_round(
                cursor, outcomes=now.outcomes.set(call.slot, replace(now.outcome(call.slot), call=own))
            )
    return replace(cursor, parent=forked.parent, stopped="paused", pausing=False, error=None, reason=None)


# Phases and rounds


@_on(ev.PhaseEntered, ev.PhaseRepeated)
def _next_round(cursor: Cursor, entered: ev.PhaseEntered | ev.PhaseRepeated, _: str) -> Cursor:
    return replace(cursor, phase=entered.phase, entering=None, round=Round(cursor.round.number + 1))


@_on(ev.PhaseExited)
def _exited(cursor: Cursor, exited: ev.PhaseExited, _: str) -> Cursor:
    return replace(cursor, entering=exited.next, round=Round(cursor.round.number))


@_on(ev.FanoutStarted)
def _fanned_out(cursor: Cursor, fanout: ev.FanoutStarted, _: str) -> Cursor:
    return _with_round(cursor, fanout=fanout)


@_on(ev.TimerStarted)
def _timer_started(cursor: Cursor, timer: ev.TimerStarted, _: str) -> Cursor:
    return _with_round(cursor, timer=timer)


@_on(ev.TimerFired)
def _timer_fired(cursor: Cursor, *_: object) -> Cursor:
    return _with_round(cursor, slept=True)


@_on(ev.SignalReceived)
def _signalled(cursor: Cursor, signal: ev.SignalReceived, _: str) -> Cursor:
    return replace(cursor, signals=(*cursor.signals, signal.value))


@_on(ev.SignalDropped)
def _without_signal(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, signals=cursor.signals[1:], signal_refused=False)


@_on(ev.StateUpdated)
def _state_updated(cursor: Cursor, update: ev.StateUpdated, _: str) -> Cursor:
    """An update that does not name its source, as in a log of whole states, settles what is owed next."""
    now = cursor.round
    if cursor.state_version is None:
        return replace(cursor, state_version=cursor.version or 1)
    match update.source:
        case "signal":
            return _without_signal(cursor)
        case "error":
            return _with_round(cursor, route=update.next)
        case "fork" | "deploy":
            calls = {id: _without_prompt(call) for id, call in cursor.calls.items()}
            return replace(cursor, calls=pmap(calls), state_version=update.version or cursor.state_version)
    if now.response is not None and not now.answered:
        return _with_round(cursor, answered=True)
    if not now.unapplied:
        return _without_signal(cursor)
    slot = slot_of(update.call) if update.call else now.next_outcome.call.slot
    if now.outcomes[slot] is None:
        raise LookupError(f"call {update.call} has no result to apply")
    return _with_round(cursor, outcomes=now.outcomes.set(slot, None), unapplied=now.unapplied - 1, applied=slot + 1)


# Questions


@_on(ev.InputRequested)
def _asked(cursor: Cursor, question: ev.InputRequested, _: str) -> Cursor:
    asked_at = cursor.asked_at if cursor.questions else cursor.length
    cursor = replace(cursor, questions=(*cursor.questions, question), asked_at=asked_at)
    if question.call is None:
        return _with_round(cursor, question=question, response=None)
    if question.child_position is not None:
        return _passed_up(cursor, question, "")
    return _with_call(cursor, replace(cursor.calls[question.call], asked=True))


@_on(ev.InputResponse)
def _answered(cursor: Cursor, response: ev.InputResponse, _: str) -> Cursor:
    (question,) = (each for each in cursor.questions if each.id == response.id)
    cursor = replace(cursor, questions=tuple(each for each in cursor.questions if each is not question))
    if question.call is None:
        return _with_round(cursor, response=response)
    call = cursor.calls[_own(question.call)]
    if isinstance(call, ChildCall):
        return _with_call(
            cursor, replace(call, answers=(*call.answers, response), waits_for_answer=False, wake_at=None)
        )
    return _with_call(cursor, replace(call, decision=decision_of(response.answer)))


# Steps, and what all calls share


@_on(ev.StepStarted)
def _step_started(cursor: Cursor, started: ev.StepStarted, event_id: str) -> Cursor:
    return _begun(cursor, StepCall(id=started.call, name=started.step, event_id=event_id, item=started.item))


@_on(ev.StepCompleted)
def _step_completed(cursor: Cursor, completed: ev.StepCompleted, event_id: str) -> Cursor:
    return _finished(cursor, Outcome(cursor.calls[completed.call], event_id, completed.output, completed.shape))


@_on(ev.StepRetried, ev.AgentRetried, ev.ToolRetried)
def _retried(cursor: Cursor, retried: ev.StepRetried | ev.AgentRetried | ev.ToolRetried, _: str) -> Cursor:
    call = cursor.calls[retried.call]
    cursor = _with_call(cursor, replace(call, failures=call.failures + 1, wake_at=retried.wake_at))
    return _spent(cursor, getattr(retried, "usage", None))


@_on(ev.StepFailed, ev.AgentFailed, ev.ChildFailed)
def _call_failed(cursor: Cursor, failed: ev.StepFailed | ev.AgentFailed | ev.ChildFailed, event_id: str) -> Cursor:
    if failed.call not in cursor.calls:  # its prompt or input could not be made
        cursor = _begun(cursor, _unstarted(failed, event_id))
    call = cursor.calls[failed.call]
    if isinstance(failed, ev.ChildFailed) and failed.child_position is not None:
        call = replace(call, position=failed.child_position)
    cursor = _finished(_spent(cursor, getattr(failed, "usage", None)), Outcome(call, event_id, error=failed.error))
    cursor = replace(cursor, questions=tuple(each for each in cursor.questions if _own(each.call or "") != call.id))
    over_budget = cursor.round.over_budget or failed.error["code"] == BudgetExceeded.code
    return _with_round(cursor, failed=(*cursor.round.failed, call.slot), over_budget=over_budget)


# Agents and their tools


@_on(ev.AgentStarted)
def _agent_started(cursor: Cursor, started: ev.AgentStarted, event_id: str) -> Cursor:
    cursor = _begun(cursor, AgentCall(id=started.call, name=started.agent, event_id=event_id, item=started.item))
    call = _agent(cursor, started.call)
    if started.prompt is not None:
        prompt = msgspec.json.encode(started.prompt).decode()
    elif started.edits is not None:
        prompt = apply_edits(cursor.prompts[started.agent], started.edits)
    else:
        return _with_call(cursor, replace(call, model=started.model, starts=started.attempt))
    call = replace(call, model=started.model, starts=started.attempt, prompt=prompt)
    return replace(cursor, calls=cursor.calls.set(call.id, call), prompts=cursor.prompts.set(started.agent, prompt))


@_on(ev.AgentContinued)
def _agent_continued(cursor: Cursor, continued: ev.AgentContinued, event_id: str) -> Cursor:
    call = cursor.calls[continued.call]
    call = replace(call, event_id=event_id, wake_at=None, model=continued.model, starts=continued.attempt)
    return _with_call(cursor, call)


@_on(ev.AgentReplied)
def _agent_replied(cursor: Cursor, reply: ev.AgentReplied, event_id: str) -> Cursor:
    before = _agent(cursor, reply.call)
    said = Message("assistant", reply.text, reply.tool_calls, provider_data=reply.provider_data)
    call = replace(_after_turn(before, said, reply), turn=before.turn + 1, starts=0, failures=0)
    cursor = _spent(cursor, reply.usage)
    if reply.feedback is not None:
        messages = call.messages.append(Message("user", reply.feedback))
        return _with_call(cursor, replace(call, messages=messages, repairs=call.repairs + 1))
    schemas = {approval.index: approval.schema for approval in reply.approvals}
    for index, request in enumerate(reply.tool_calls):
        run = ToolRun(
            id=f"{call.id}.{before.turn}.{index}",
            name=request.name,
            event_id=event_id,
            item=call.item,
            owner=call.id,
            request=request,
            message=len(call.messages) + index,
            approval_schema=schemas.get(index),
        )
        cursor = _with_call(cursor, run)
    # Results finish in any order, so each has its place kept.
    messages = call.messages.extend(Message("tool", "", tool_call_id=request.id) for request in reply.tool_calls)
    call = replace(call, messages=messages, open_tools=len(reply.tool_calls), tool_turns=call.tool_turns + 1)
    return _with_call(cursor, call)


@_on(ev.AgentCompleted)
def _agent_completed(cursor: Cursor, completed: ev.AgentCompleted, event_id: str) -> Cursor:
    text = completed.output if completed.text is None else completed.text
    said = Message("assistant", text, provider_data=completed.provider_data)
    call = replace(_after_turn(_agent(cursor, completed.call), said, completed), prompt=None)
    return _finished(_spent(cursor, completed.usage), Outcome(call, event_id, completed.output, completed.shape))


@_on(ev.ToolCalled)
def _tool_called(cursor: Cursor, called: ev.ToolCalled, event_id: str) -> Cursor:
    if called.external:
        return cursor
    return _with_call(cursor, replace(cursor.calls[called.call], event_id=event_id, wake_at=None))


@_on(ev.ToolResult)
def _tool_finished(cursor: Cursor, result: ev.ToolResult, _: str) -> Cursor:
    if result.external:
        return cursor
    run = cursor.calls[result.call]
    assert isinstance(run, ToolRun)
    owner = _agent(cursor, run.owner)
    message = Message("tool", result.content, tool_call_id=run.request.id, is_error=result.is_error)
    owner = replace(owner, messages=owner.messages.set(run.message, message), open_tools=owner.open_tools - 1)
    return replace(cursor, calls=cursor.calls.remove(run.id).set(owner.id, owner))


# Children


@_on(ev.ChildStarted)
def _child_started(cursor: Cursor, started: ev.ChildStarted, event_id: str) -> Cursor:
    call = ChildCall(
        id=started.call,
        name=started.workflow,
        event_id=event_id,
        item=started.item,
        session_id=started.session_id,
        input=started.input,
        shape=started.shape,
    )
    return _with_call(_begun(cursor, call), call)


@_on(ev.ChildResumed)
def _child_resumed(cursor: Cursor, resumed: ev.ChildResumed, event_id: str) -> Cursor:
    call = cursor.calls[resumed.call]
    return _with_call(cursor, replace(call, event_id=event_id, wake_at=None, waits_for_answer=False))


@_on(ev.ChildWaiting)
def _child_waiting(cursor: Cursor, waiting: ev.ChildWaiting, _: str) -> Cursor:
    call = cursor.calls[waiting.call]
    assert isinstance(call, ChildCall)
    if not waiting.pending and waiting.wake_at is None:
        return cursor  # It only wound down, so the parent may not have heard it take its answers yet.
    if untaken := tuple(answer for answer in call.answers if answer.id in waiting.pending):
        return _with_call(cursor, replace(call, answers=untaken))
    return _with_call(
        cursor, replace(call, answers=(), waits_for_answer=bool(waiting.pending), wake_at=waiting.wake_at)
    )


@_on(ev.ChildProgressed, ev.TextDelta, ev.ThinkingDelta, ev.Progress, ev.Emitted)
def _passed_up(cursor: Cursor, passed: Any, _: str) -> Cursor:
    if passed.child_position is None:
        return cursor
    call = replace(cursor.calls[_own(passed.call)], position=passed.child_position)
    return _spent(_with_call(cursor, call), getattr(passed, "usage", None))


@_on(ev.ChildCompleted)
def _child_completed(cursor: Cursor, completed: ev.ChildCompleted, event_id: str) -> Cursor:
    call = cursor.calls[completed.call]
    return _finished(cursor, Outcome(call, event_id, completed.state, version=completed.version))


@_on(ev.ChildMigrated)
def _child_migrated(cursor: Cursor, migrated: ev.ChildMigrated, _: str) -> Cursor:
    now, slot = cursor.round, slot_of(migrated.call)
    outcome = replace(now.outcome(slot), output=migrated.state, version=migrated.version)
    return _with_round(cursor, outcomes=now.outcomes.set(slot, outcome))


def _begun(cursor: Cursor, call: Call) -> Cursor:
    now = cursor.round
    if now.active and call.id in cursor.calls:
        return _with_call(cursor, replace(cursor.calls[call.id], event_id=call.event_id, wake_at=None))
    if slot_of(call.id) != now.started:
        raise LookupError(f"call {call.id} is not the next to start")
    now = replace(now, started=now.started + 1, active=now.active + 1, outcomes=now.outcomes.append(None))
    return replace(cursor, calls=cursor.calls.set(call.id, call), round=now)


def _unstarted(failed: ev.StepFailed | ev.AgentFailed | ev.ChildFailed, event_id: str) -> Call:
    if isinstance(failed, ev.ChildFailed):
        return ChildCall(id=failed.call, name=failed.workflow, event_id=event_id, item=failed.item, session_id="")
    if isinstance(failed, ev.AgentFailed):
        return AgentCall(id=failed.call, name=failed.agent, event_id=event_id, item=failed.item)
    return StepCall(id=failed.call, name=failed.step, event_id=event_id, item=failed.item)


def _finished(cursor: Cursor, outcome: Outcome) -> Cursor:
    now = cursor.round
    outcomes = now.outcomes.set(outcome.call.slot, outcome)
    now = replace(now, active=now.active - 1, outcomes=outcomes, unapplied=now.unapplied + 1)
    # An emptied map would keep the buckets of the widest fan-out, and every later round would walk them.
    calls = cursor.calls.remove(outcome.call.id) if len(cursor.calls) > 1 else pmap()
    return replace(cursor, calls=calls, round=now)


def _after_turn(call: AgentCall, said: Message, turn: ev.AgentReplied | ev.AgentCompleted) -> AgentCall:
    usage = call.usage + turn.usage if turn.usage else call.usage
    return replace(
        call, messages=call.messages.append(said), usage=usage, duration_ms=call.duration_ms + turn.duration_ms
    )


def _without_prompt(call: C) -> C:
    """Once the code or the state has changed, a call that has no reply yet asks for its prompt afresh."""
    return replace(call, prompt=None, model=None) if isinstance(call, AgentCall) and call.turn == 1 else call


def _agent(cursor: Cursor, call_id: str) -> AgentCall:
    call = cursor.calls[call_id]
    assert isinstance(call, AgentCall)
    return call


def _own(call_id: str) -> str:
    """This session's call, out of one that a child passed up."""
    return call_id.partition("/")[0]


def _spent(cursor: Cursor, usage: Usage | None) -> Cursor:
    return replace(cursor, usage=cursor.usage + usage) if usage else cursor


def _with_call(cursor: Cursor, call: Call) -> Cursor:
    return replace(cursor, calls=cursor.calls.set(call.id, call))


def _with_round(cursor: Cursor, **changes: Any) -> Cursor:
    return replace(cursor, round=replace(cursor.round, **changes))
