"""A stored session under today's code: it is migrated, or refused with nothing changed. No I/O."""

from __future__ import annotations

from typing import Any

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import CannotResume, ScaffoldError, StateError, describe, suggest
from open_scaffold.domain.state import diff, dump_state, field_names, load_state
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.user_code import CallbackFault, callback


def configuration(workflow: Workflow[Any], phase: str, granted: Budget | None) -> ev.WorkflowConfigured:
    fields = list(workflow.initial_state) if field_names(workflow.state_type) is None else []
    return ev.WorkflowConfigured(workflow.version, phase, workflow.budget, granted, fields, workflow.style)


def upgraded_state(workflow: Workflow[Any], cursor: Cursor, stored: Any) -> tuple[Any, ev.StateUpdated | None]:
    """The typed state, and the event to log if `migrate` or new fields changed it."""
    version = cursor.state_version or 1
    if version > workflow.version:
        raise CannotResume(
            f"The session is at version {version} of {workflow.name!r}, but this code is version {workflow.version}. "
            "Run it with the newer code."
        )
    data = stored
    try:
        if version < workflow.version and workflow.migrate is not None:
            data = dump_state(stored)  # a copy, which migrate may change
            migrated = callback("migrate", workflow.migrate, data, version)
            data = dump_state(data if migrated is None else migrated)
        elif version == workflow.version:
            _check_keys(workflow, cursor, stored)
        state = load_state(_with_new_fields(workflow, cursor, data), workflow.state_type)
    except Exception as raised:
        error = (raised.__cause__ if isinstance(raised, CallbackFault) else None) or raised
        fix = (
            "Mend migrate." if version < workflow.version and workflow.migrate else "Raise version, and give a migrate."
        )
        problem = "does not fit today's code" if isinstance(error, ScaffoldError) else "could not be migrated"
        raise CannotResume(f"The session's state, of version {version}, {problem}: {describe(error)} {fix}") from error
    patches = diff(stored, dump_state(state))
    if not patches and version == workflow.version:
        return state, None
    return state, ev.StateUpdated(patches=patches, source="deploy", version=workflow.version)


def continuation(workflow: Workflow[Any], cursor: Cursor, budget: Budget | None) -> ev.WorkflowConfigured | None:
    """Check that the session can go on from where it is. Gives the event to log if the code has changed."""
    stored = cursor.destination or workflow.start_phase
    phase = current_name(workflow, cursor, stored)
    if phase not in workflow.phases:
        raise CannotResume(
            f"The session is in phase {phase!r}, which {workflow.name!r} no longer has. "
            f"{suggest(phase, workflow.phases)} If it was renamed, add renamed={{{phase!r}: 'new name'}}."
        )
    if cursor.entering is None and cursor.round.route is None:
        _check_round(workflow, phase, cursor)
    today = configuration(workflow, phase, budget or cursor.granted)
    logged = ev.WorkflowConfigured(
        cursor.version or 1, stored, cursor.budget, cursor.granted, cursor.fields, cursor.style
    )
    return None if today == logged else today


def current_name(workflow: Workflow[Any], cursor: Cursor, phase: str) -> str:
    """Today's name for a logged phase. A name that is still in use is renamed only for an older version."""
    if phase not in workflow.phases or (cursor.version or 1) < workflow.version:
        return workflow.renamed.get(phase, phase)
    return phase


def _check_keys(workflow: Workflow[Any], cursor: Cursor, stored: Any) -> None:
    """A record refuses a field that it lacks, but a dict would run on with a renamed key's data left behind."""
    if field_names(workflow.state_type) is None:
        gone = [name for name in cursor.fields if name in stored and name not in workflow.initial_state]
        new = [name for name in workflow.initial_state if name not in stored and name not in cursor.fields]
        if gone and new:
            raise StateError(f"its key {gone[0]!r} seems to have been renamed to {new[0]!r}.")


def _with_new_fields(workflow: Workflow[Any], cursor: Cursor, data: Any) -> Any:
    """A field that the stored state lacks starts as it would in a new session."""
    initial = dump_state(workflow.initial_state)
    return {
        **data,
        **{name: value for name, value in initial.items() if name not in data and name not in cursor.fields},
    }


def _check_round(workflow: Workflow[Any], name: str, cursor: Cursor) -> None:
    """A result must never reach another work's update, nor an answer another question's `on_response`."""
    phase, current_round = workflow.phases[name], cursor.round

    def refuse(change: str) -> CannotResume:
        return CannotResume(
            f"The session is partway through phase {name!r}, but {change}. "
            "Finish it with the old code, or fork it from before this round."
        )

    if (
        current_round.question is not None
        and not current_round.answered
        and (phase.human and phase.human.type) != current_round.question.type
    ):
        raise refuse(f"that phase no longer asks the {current_round.question.type} question that it is at")
    if current_round.question is not None or current_round.timer is not None or current_round.untouched:
        return
    if (current_round.fanout and current_round.fanout.width) != (phase.for_each and len(phase.works)):
        raise refuse("its for_each, or how many works that runs, has changed")
    for call in (*cursor.calls.values(), *(outcome.call for outcome in current_round.outcomes if outcome)):
        if call.owner is None:
            index = call.slot % current_round.fanout.width if current_round.fanout else call.slot
            work = phase.works[index] if index < len(phase.works) else None
            if work is None or work.name != call.name or work.kind != call.kind:
                raise refuse(f"{call.name!r} is no longer its work number {index + 1}")
