"""The event that starts a call, for the first time or again. Those of agents and their tools are in `turns.py`."""

from __future__ import annotations

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.work import resolve
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.values import store_value
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.open_calls import RECORDS, Call, ChildCall, StepCall

STARTS = (
    ev.StepStarted,
    ev.AgentStarted,
    ev.AgentContinued,
    ev.AgentChecking,
    ev.ToolCalled,
    ev.ChildStarted,
    ev.ChildResumed,
)
"""Once one of these is committed, its call is given a task."""


def start_slot(context: DecisionContext, slot: int) -> Decision:
    current_round, works = context.cursor.round, context.phase.works
    work = works[slot % len(works)]
    item = slot // current_round.fanout.width if current_round.fanout else None
    call = RECORDS[work.kind](id=ids.work(current_round.number, slot), name=work.name, item=item)
    return context.kinds[work.kind].start(context, call)


def restart(context: DecisionContext, call: Call) -> Decision:
    """For a call that is open and ready, and that no task is running."""
    return replace(context.kinds[call.kind].start(context, call), caused_by=call.event_id)


def start_step(context: DecisionContext, call: StepCall) -> Decision:
    return Decision(ev.StepStarted(call.id, call.name, call.item, call.failures + 1))


def start_child(context: DecisionContext, call: ChildCall) -> Decision:
    if call.session_id:
        return Decision(ev.ChildResumed(call.id))
    subflow, where = context.work(call), f"the input of {call.name!r}"
    try:
        given = context.callback(where, resolve, subflow.input, *context.arguments(call))
        data, shape = (None, None)
        if given is not None:
            data, shape = store_value(given, subflow.workflow.input, context.workflow.known_types, where)
    except ScaffoldError as error:
        return Decision(ev.ChildFailed(call.id, call.name, error.to_dict(), call.item), error=error)
    id = ids.child_session(context.session_id, context.cursor.origin, call.id)
    return Decision(ev.ChildStarted(call.id, call.name, id, data, shape, call.item))
