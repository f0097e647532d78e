"""A mission: settle on a goal, then plan, change and measure until it holds."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NoReturn

import anyio.to_thread
from msgspec import Struct
from msgspec.structs import replace

from open_scaffold import InvalidInput, Workflow, WorkflowError, assign, context, human, phase, step, subflow, workflow
from open_scaffold_pilot.blinks import Blink, history
from open_scaffold_pilot.errors import ConvergenceError
from open_scaffold_pilot.goals import Goal, valid
from open_scaffold_pilot.guards.impact import impact_lines, impact_of
from open_scaffold_pilot.guards.pruning import prune_snapshots
from open_scaffold_pilot.guards.rollback import roll_back
from open_scaffold_pilot.guards.scope import Scope
from open_scaffold_pilot.knowledge.failures import failures_in, record_failures
from open_scaffold_pilot.measures import Measurement
from open_scaffold_pilot.plans import Plan
from open_scaffold_pilot.project import open_project
from open_scaffold_pilot.stages.change import Change, change_workflow
from open_scaffold_pilot.stages.common import NO_GOAL, UNMEASURED, Stage, take_fields
from open_scaffold_pilot.stages.intent import Intent, Readings, Reflection, check_request, intent
from open_scaffold_pilot.stages.measure import Measuring, measure
from open_scaffold_pilot.stages.planning import Planning, planning
from open_scaffold_pilot.words import clipped, share_text

NAME = "pilot"
MAX_ROUNDS = 20
MAX_IDLE_ROUNDS = 3


class Mission(Stage, Struct, kw_only=True):
    """Give `model`, and a `request` or a `goal`. With `approved`, nobody is asked before commands run."""

    request: str = ""
    goal: Goal = NO_GOAL
    approved: bool = False
    readings: Readings | None = None
    reflections: list[Reflection] = []
    answers: dict[str, str] = {}
    impact: list[str] = []
    measurement: Measurement = UNMEASURED
    best: Measurement = UNMEASURED
    """As of the last round that made progress."""
    plans: dict[int, Plan] = {}
    blinks: list[Blink] = []

    @property
    def distance(self) -> float | None:
        """The distance of the current measurement, or None before the criteria have been measured."""
        return self.measurement.distance if self.measurement.criteria else None

    @property
    def best_round(self) -> int:
        """The last round that came closer to the goal, or 0 if none has."""
        return max((blink.round for blink in self.blinks if blink.closer), default=0)


class _Opened(Struct):
    root: str
    mission: str


class _Retreat(Struct):
    blinks: list[Blink]
    measurement: Measurement


def _start(given: Mission, state: Mission) -> None:
    if given.goal == NO_GOAL:
        check_request(given.request)
    else:
        valid(given.goal)
    take_fields(given, state)


async def _open(state: Mission) -> _Opened:
    project, call = await open_project(state.root), context()
    if pruned := await prune_snapshots(project, call.sessions, NAME):
        call.emit("snapshot:pruned", {"count": len(pruned)})
    return _Opened(str(project.root), call.session_id)


def _note_intent(found: Intent, state: Mission) -> None:
    state.goal = valid(found.goal or NO_GOAL)
    state.readings, state.reflections, state.answers = found.readings, found.reflections, found.answers


async def _assess(state: Mission) -> list[str]:
    project = await open_project(state.root)
    index, scope = await project.update_index(), Scope(project.root, state.goal.globs)
    inside = list(filter(scope.covers, index.paths))
    lines = impact_lines(await anyio.to_thread.run_sync(impact_of, inside, index))
    context().emit("impact:check", lines)
    return [f"files in the scope now: {len(inside):,}", *lines]


def _approval(state: Mission) -> str:
    impact = "\n".join(f"- {line}" for line in state.impact)
    return f"Run these commands, and change files in this scope?\n{state.goal.describe()}\nImpact:\n{impact}"


def _declined(_state: Mission) -> NoReturn:
    raise WorkflowError("The goal was not approved, so nothing was run or changed.", code="NOT_APPROVED")


def _note_baseline(measured: Measuring, state: Mission) -> None:
    state.measurement = state.best = measured.measurement


async def _review(state: Mission) -> str:
    """Gives the session's id, which in a fork is a new one."""
    project, call = await open_project(state.root), context()
    if not state.blinks:
        with project.stores.transaction() as db:
            record_failures(db, failures_in(state.measurement.scores, project.root).values(), call.session_id, 0)
    distance = float(share_text(state.measurement.distance, 4))
    call.emit("distance:measured", {"round": state.round, "distance": distance})
    return call.session_id


def _onward(state: Mission) -> str:
    if state.measurement.met:
        return "done"
    return "retreat" if state.round >= MAX_ROUNDS or state.round - state.best_round >= MAX_IDLE_ROUNDS else "plan"


def _planning_input(state: Mission) -> Planning:
    shared: dict[str, Any] = state.handed_down() | {"round": state.round + 1}
    return Planning(**shared, goal=state.goal, measurement=state.measurement, history=history(state.blinks))


def _note_plan(planned: Planning, state: Mission) -> None:
    state.round += 1
    if planned.plan:
        state.plans[state.round] = planned.plan
        return
    distance, reason = state.measurement.distance, f"No plan was usable: {clipped(' '.join(planned.problems), 1000)}"
    state.blinks.append(
        Blink(round=state.round, outcome="no change", distance_before=distance, distance_after=distance, reason=reason)
    )


def _change_input(state: Mission) -> Change:
    return Change(**state.handed_down(), goal=state.goal, plan=state.plans[state.round], measurement=state.measurement)


def _note_change(changed: Change, state: Mission) -> None:
    if changed.blink is None:
        raise WorkflowError("The change stage ended without a blink.")
    state.blinks.append(changed.blink)
    state.measurement = changed.measurement
    if changed.blink.closer:
        state.best = changed.measurement


async def _retreat(state: Mission) -> _Retreat:
    """Edits since the last progress led nowhere, so they are not left behind."""
    idle = [blink for blink in state.blinks if blink.round > state.best_round and blink.outcome == "kept"]
    if idle:
        with suppress(InvalidInput):  # someone has built on them since
            done = await roll_back(await open_project(state.root), idle, state.best_round, mission=state.mission)
            reason = "It made no progress, and the mission gave up."
            context().emit("rollback:done", {"reason": reason, "files": done.restored, "saved": done.saved})
            undone = {blink.round: replace(blink, outcome="rolled back", reason=reason) for blink in idle}
            return _Retreat([undone.get(blink.round, blink) for blink in state.blinks], state.best)
    return _Retreat(state.blinks, state.measurement)


def _give_up(state: Mission) -> NoReturn:
    stalled = state.round - state.best_round >= MAX_IDLE_ROUNDS
    why = f"{MAX_IDLE_ROUNDS} rounds made no progress" if stalled else f"{MAX_ROUNDS} rounds were not enough"
    unmet = [str(score) for score in state.measurement.unmet]
    lines = [f"The goal was not met: {why}. The distance is {share_text(state.measurement.distance)}.", "Still unmet:"]
    lines += [f"- {line}" for line in unmet]
    lines += [
        "The last rounds:",
        *(f"- {blink.summary().splitlines()[0]}" for blink in state.blinks[-MAX_IDLE_ROUNDS:]),
    ]
    raise ConvergenceError(
        "\n".join(lines), details={"distance": state.distance, "rounds": state.round, "unmet": unmet}
    )


def mission_workflow(
    *,
    intent: Workflow[Intent] = intent,
    planning: Workflow[Planning] = planning,
    change: Workflow[Change] | None = None,
    measure: Workflow[Measuring] = measure,
) -> Workflow[Mission]:
    """A mission, with any stage replaced by a workflow of your own that has the same state and input."""
    return workflow(
        NAME,
        initial_state=Mission(),
        input=Mission,
        start=_start,
        phases={
            "open": phase(
                run=step("open", run=_open, update=take_fields),
                next=lambda state: "assess" if state.goal.criteria else "intent",
            ),
            "intent": phase(
                run=subflow(
                    intent,
                    input=lambda state: Intent(**state.handed_down(), request=state.request),
                    update=_note_intent,
                ),
                next="assess",
            ),
            "assess": phase(
                run=step("assess", run=_assess, update=assign("impact")),
                next=lambda state: "measure" if state.approved else "approve",
            ),
            "approve": phase(
                human=human.approval(_approval),
                on_response=assign("approved"),
                next=lambda state: "measure" if state.approved else "declined",
            ),
            "measure": phase(
                run=subflow(
                    measure,
                    input=lambda state: Measuring(**state.handed_down(), goal=state.goal),
                    update=_note_baseline,
                ),
                next="converge",
            ),
            "converge": phase(run=step("review", run=_review, update=assign("mission")), next=_onward),
            "plan": phase(
                run=subflow(planning, input=_planning_input, update=_note_plan),
                next=lambda state: "change" if state.round in state.plans else "converge",
            ),
            "change": phase(
                run=subflow(change or change_workflow(measure), input=_change_input, update=_note_change),
                next="converge",
            ),
            "retreat": phase(run=step("retreat", run=_retreat, update=take_fields), next="unreachable"),
            "declined": phase(next=_declined),
            "unreachable": phase(next=_give_up),
            "done": phase.terminal(),
        },
    )


mission = mission_workflow()
"""The workflow that changes a repository in rounds until a goal holds. Its state and input are a `Mission`."""
change = change_workflow(measure)
"""The workflow that carries out a plan and measures the result. Its state and input are a `Change`."""
