"""Today's code against a stored session: `decide` is asked at each of the log's decisions, and must agree."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.tools import Tool, as_tools
from open_scaffold.domain.definitions.work import Agent, Subflow, resolve
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import CannotResume, InvalidInput, ScaffoldError, SessionNotFound
from open_scaffold.domain.prompt_text import PromptText
from open_scaffold.domain.session import ENDED, FINAL, SessionInfo
from open_scaffold.domain.state import dump_state
from open_scaffold.engine.calls.kinds import KINDS
from open_scaffold.engine.live.opening import check_children, check_resumable, first_state
from open_scaffold.engine.live.resources import Resources
from open_scaffold.engine.log.history import next_state
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decide import decide
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.deploys import current_name, upgraded_state
from open_scaffold.engine.machine.fold import fold
from open_scaffold.engine.machine.open_calls import ToolRun
from open_scaffold.engine.machine.starts import restart, start_slot
from open_scaffold.engine.verify.differences import gist, json_lines, prompt_lines, unified

_FIRST_STARTS = (ev.StepStarted, ev.AgentStarted, ev.ChildStarted)
_VERDICTS = (
    ev.PhaseEntered,
    ev.PhaseRepeated,
    ev.PhaseExited,
    ev.FanoutStarted,
    ev.TimerStarted,
    ev.TimerFired,
    ev.SignalDropped,
    ev.WorkflowCompleted,
    ev.WorkflowFailed,
)
_DATA: dict[type, tuple[str, tuple[str, ...]]] = {
    ev.FanoutStarted: ("The items differ.", ("items",)),
    ev.InputRequested: ("The question differs.", ("prompt", "options", "schema", "data")),
    ev.ChildStarted: ("The child's input differs.", ("input",)),
}


class VerifyReport(msgspec.Struct, frozen=True, rename="camel"):
    """What `verify()` found out about a stored session."""

    session_id: str
    resumable: bool
    """Whether today's code could continue the session. This is what a deploy needs."""
    ok: bool
    """Whether it is resumable, and today's code makes every prompt, patch and route that its log holds."""
    position: int | None = None
    """Where the first differing event is. For a difference inside a child, this is its `child:started`."""
    difference: str | None = None
    """How that event differs."""
    note: str | None = None
    """What could not be checked."""


async def verify_session(resources: Resources, workflow: Workflow[Any], session_id: str) -> VerifyReport:
    if not isinstance(workflow, Workflow):
        raise InvalidInput(f"That is not a workflow, as made by workflow(): {workflow!r:.80}")
    info = await resources.sessions.get(session_id)
    if info.workflow != workflow.name:
        return VerifyReport(info.id, False, False, 0, f"The session runs {info.workflow!r}, not {workflow.name!r}.")
    refusal = await _refusal(resources, workflow, info)
    functions = {workflow.name} if workflow.style == "function" else set()
    subagents: dict[str, Workflow[Any]] = {}
    found = await _first_difference(resources, workflow, info, (), functions, subagents)
    position, difference = found or (info.length, None)
    if refusal is None and info.status not in FINAL:
        refusal = await _subagent_refusal(resources, subagents)
    names = ", ".join(map(repr, sorted(functions)))
    note = f"verify runs no function, so the durable calls of {names} were not checked." if functions else None
    if refusal is None and difference is None:
        return VerifyReport(info.id, True, True, note=note)
    told = "\n".join(dict.fromkeys(filter(None, (refusal, difference))))
    return VerifyReport(info.id, refusal is None, False, position, told, note)


async def _refusal(resources: Resources, workflow: Workflow[Any], info: SessionInfo) -> str | None:
    """What a resume would be refused with."""
    try:
        await check_resumable(resources, workflow, info)
        if info.status not in FINAL:
            await check_children(resources, workflow, info, thorough=True)
    except CannotResume as error:
        return error.message
    return None


async def _subagent_refusal(resources: Resources, subagents: dict[str, Workflow[Any]]) -> str | None:
    for id, workflow in subagents.items():
        info = await resources.sessions.get(id)
        if info.status not in ENDED and (refusal := await _refusal(resources, workflow, info)):
            return f"In child {workflow.name!r} ({id}): {refusal}"
    return None


async def _first_difference(
    resources: Resources,
    workflow: Workflow[Any],
    info: SessionInfo,
    inherited: tuple[type, ...],
    functions: set[str],
    subagents: dict[str, Workflow[Any]],
) -> tuple[int, str] | None:
    """On its way it adds to `functions`, and to `subagents` the code of each such child, by its id."""
    replay = _Replay(workflow, info, (*inherited, *workflow.known_types), functions)
    start = 0
    while page := await resources.log.history.page(info.id, start, min(start + 500, info.length)):
        start = page.stop
        for event in page.events:
            if difference := replay.check(event):
                return event.position, difference
            for call_id, child_id in _children_begun(event.payload).items():
                if (child := replay.child_workflow(event, call_id)) is not None:
                    with suppress(SessionNotFound):
                        child_info = await resources.sessions.get(child_id)
                        if ids.depth_of(call_id) > 1:
                            subagents[child_id] = child
                        found = await _first_difference(
                            resources, child, child_info, replay.known, functions, subagents
                        )
                        if found:
                            place = f"In child {child.name!r} ({child_id}), at its position {found[0]}"
                            return event.position, f"{place}: {found[1]}"
    return None


def _children_begun(payload: ev.Payload) -> dict[str, str]:
    if isinstance(payload, ev.ChildStarted):
        return {payload.call: payload.session_id}
    return payload.children if isinstance(payload, ev.WorkflowForked) else {}


class _Replay:
    def __init__(
        self, workflow: Workflow[Any], info: SessionInfo, known: tuple[type, ...], functions: set[str]
    ) -> None:
        self.cursor = Cursor()
        self.known = known
        self.functions: set[str] = functions
        """Those that made durable calls."""
        self._workflow = workflow
        self._info = info
        self._started = ev.WorkflowStarted(workflow.name)
        self._logged: Any = None
        """The state in JSON form, as the log has it."""
        self._state: Any = None
        """The typed state, as today's code has it."""

    def check(self, event: ev.Event) -> str | None:
        """Move past an event, and say how today's code differs there."""
        before, payload = self.cursor, event.payload
        self.cursor = fold(before, event)
        if isinstance(payload, ev.StateUpdated):
            self._logged = next_state(self._logged, event)
        try:
            if isinstance(payload, ev.WorkflowStarted):
                self._started = payload
            elif isinstance(payload, ev.StateUpdated) and before.state_version is None:
                return self._compare_start(before, event)
            elif isinstance(payload, ev.StateUpdated) and self._is_given(before, payload):
                self._state = self._logged_state()
            elif self._is_decision(before, event):
                return self._compare(before, event)
        except ScaffoldError as error:
            return error.message
        return None

    def child_workflow(self, event: ev.Event, call_id: str) -> Workflow[Any] | None:
        """That of a phase's child, or of its agent's sub-agent. Only a function has the code of any other."""
        if ids.depth_of(call_id) > 1:
            call = self.cursor.calls.get(call_id)
            return self._subagent(self.cursor, event, call.owner or "") if call else None
        work = self._work(self.cursor, call_id)
        return work.workflow if isinstance(work, Subflow) else None

    def _work(self, cursor: Cursor, call_id: str) -> object:
        phase = self._workflow.phases.get(self._name(cursor.phase))
        return phase.works[ids.slot_of(call_id) % len(phase.works)] if phase and phase.works else None

    def _subagent(self, cursor: Cursor, event: ev.Event, call_id: str) -> Workflow[Any] | None:
        run, agent = cursor.calls.get(call_id), self._work(cursor, call_id)
        if not (isinstance(run, ToolRun) and ids.depth_of(run.owner) == 1 and isinstance(agent, Agent)):
            return None
        context = self._context(cursor, event)
        with suppress(ScaffoldError):  # The note then says that it was not checked.
            offered = context.callback(
                "tools", lambda: as_tools("tools", resolve(agent.tools, *context.arguments(run)))
            )
            return next((each.child for each in offered if isinstance(each, Tool) and each.name == run.name), None)
        return None

    def _is_given(self, before: Cursor, update: ev.StateUpdated) -> bool:
        """Whether it is none of the phases' doing. The code of an agent that a function runs is out of reach."""
        call = before.calls.get(update.call or "")
        return update.source in ("fork", "deploy") or (call is not None and call.owner is not None)

    def _is_decision(self, before: Cursor, event: ev.Event) -> bool:
        payload = event.payload
        if isinstance(payload, ev.WorkflowFailed):  # one that was resumed from is over, and perhaps mended
            last = event.position == self._info.length - 1
            decided = not before.round.active and payload.error.get("code") != "CRASH_LOOP"
            return before.state_version is not None and last and decided
        if (call := before.calls.get(getattr(payload, "call", None) or "")) and call.owner is not None:
            if not (call.of_agent or (call.kind == "subflow" and self._subagent(before, event, call.owner))):
                self.functions.add(before.calls[call.owner].name)
            return False
        if isinstance(payload, (*_FIRST_STARTS, ev.AgentFailed, ev.ChildFailed)):
            new_prompt = isinstance(payload, ev.AgentStarted) and (payload.prompt or payload.edits) is not None
            return payload.call not in before.calls or new_prompt
        if isinstance(payload, ev.InputRequested):
            return payload.call is None
        return isinstance(payload, (*_VERDICTS, ev.StateUpdated))

    def _compare_start(self, before: Cursor, event: ev.Event) -> str | None:
        self._state = self._logged_state()
        if event.payload.source != "start":
            return None
        if (logged := self._name(before.entering)) not in (None, self._workflow.start_phase):
            return f"The log starts in phase {logged!r}, but today's code starts in {self._workflow.start_phase!r}."
        return self._compare_state(first_state(self._context(before, event), self._started, self.known))

    def _compare(self, before: Cursor, event: ev.Event) -> str | None:
        context, logged = self._context(before, event), event.payload
        if (name := context.cursor.destination) not in self._workflow.phases:
            return f"The log is in phase {name!r}, which today's code does not have."
        decision = self._decision(context, logged)
        today = decision.payload if decision else None
        if isinstance(logged, ev.PhaseEntered):
            logged = replace(logged, phase=self._name(logged.phase))
        elif isinstance(logged, ev.PhaseExited | ev.StateUpdated):
            logged = replace(logged, next=self._name(logged.next))
        unnamed = isinstance(logged, ev.StateUpdated) and logged.state is not UNSET and type(today) is type(logged)
        if decision is None or today is None or (gist(logged) != gist(today) and not unnamed):
            why = f" {decision.error.message}" if decision and decision.error else ""
            return f"In phase {name!r}, the log {gist(logged)}, but today's code {gist(today)}.{why}"
        if isinstance(today, ev.StateUpdated):
            self._state = self._state if decision.state is None else decision.state
            return None if today.patches == logged.patches else self._compare_state(self._state)
        if isinstance(today, ev.AgentStarted):
            return self._compare_prompt(before, event, today)
        title, fields = _DATA.get(type(today), ("", ()))
        was, now = ({field: getattr(each, field) for field in fields} for each in (logged, today))
        return None if was == now else unified(title, json_lines(was), json_lines(now))

    def _decision(self, context: DecisionContext, logged: ev.Payload) -> Decision | None:
        if isinstance(logged, ev.StateUpdated) and logged.call in context.cursor.calls:  # It is a tool's update.
            return restart(context, context.cursor.calls[logged.call or ""])
        if not isinstance(logged, _FIRST_STARTS):
            return decide(context)
        if (earlier := context.cursor.calls.get(logged.call)) is not None:
            return restart(context, earlier)
        # A lower `parallel` would wait here, which changes no result.
        unstarted = len(context.phase.works) * (len(fanout.items) if (fanout := context.cursor.round.fanout) else 1)
        slot = ids.slot_of(logged.call)
        return decide(context) or (start_slot(context, slot) if slot < unstarted else None)

    def _compare_prompt(self, before: Cursor, event: ev.Event, today: ev.AgentStarted) -> str | None:
        was = self.cursor.prompts.get(today.agent)
        now = fold(before, replace(event, payload=today)).prompts[today.agent]
        if was is None or was == now or PromptText.of(was.decoded()) == PromptText.of(now.decoded()):
            return None
        title = f"The prompt of agent {today.agent!r} differs."
        return unified(title, prompt_lines(was.decoded()), prompt_lines(now.decoded()))

    def _compare_state(self, state: Any) -> str | None:
        """The logged state is migrated first, so that a new or renamed field is no difference."""
        was, now = dump_state(self._logged_state()), dump_state(state)
        return None if was == now else unified("The state differs.", json_lines(was), json_lines(now))

    def _logged_state(self) -> Any:
        return upgraded_state(self._workflow, self.cursor, self._logged)[0]

    def _name(self, phase: Any) -> Any:
        return phase and current_name(self._workflow, self.cursor, phase)

    def _context(self, cursor: Cursor, event: ev.Event) -> DecisionContext:
        now = replace(cursor.round, route=self._name(cursor.round.route))
        cursor = replace(cursor, phase=self._name(cursor.phase), entering=self._name(cursor.entering), round=now)
        time = max(event.timestamp, now.timer.wake_at) if now.timer else event.timestamp
        return DecisionContext(self._workflow, KINDS, self._info.id, cursor, self._state, lambda: time, {})
