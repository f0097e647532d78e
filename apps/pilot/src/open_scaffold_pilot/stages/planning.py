"""Plan: from a goal, and what is still failing, to tasks that the guards accept."""

from __future__ import annotations

import anyio.to_thread
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from open_scaffold import InvalidInput, ScaffoldError, agent, context, phase, step, workflow
from open_scaffold_pilot.goals import Goal
from open_scaffold_pilot.guards.findings import Verdict
from open_scaffold_pilot.guards.impact import impact_lines, impact_of
from open_scaffold_pilot.guards.preflight import scope_problems
from open_scaffold_pilot.guards.scope import Scope
from open_scaffold_pilot.guards.verification import verify_plan
from open_scaffold_pilot.knowledge.failures import failures_in
from open_scaffold_pilot.measures import Measurement
from open_scaffold_pilot.overlays import Overlay
from open_scaffold_pilot.plans import Plan, Task, schedule
from open_scaffold_pilot.project import open_project
from open_scaffold_pilot.stages.common import (
    NO_GOAL,
    TURN_SECONDS,
    UNMEASURED,
    Stage,
    is_models_fault,
    model_of,
    read_only_options,
    still_failing,
    take_fields,
)
from open_scaffold_pilot.stages.tools import reading_tools
from open_scaffold_pilot.words import clipped, section

MAX_ATTEMPTS = 3
_SYSTEM = (
    "You plan one round of changes to a project. Other agents carry the tasks out: they can read and edit files, but "
    "cannot run commands, and the goal is measured after them. Use as few tasks as will do. Group a large change as "
    "objectives, their steps and their actions. Each task that has no children must name every file that it may "
    "touch, inside the scope. Tasks run side by side unless one depends on another. Do not repeat what was rolled back."
)


class Planning(Stage, Struct, kw_only=True):
    """Give `goal`, `measurement` and the `history` of earlier rounds. The result is `plan`, or else `problems`."""

    goal: Goal = NO_GOAL
    measurement: Measurement = UNMEASURED
    history: list[str] = []
    briefing: str = ""
    attempts: int = 0
    tasks: list[Task] = []
    problems: list[str] = []
    plan: Plan | None = None


class Tasks(Struct):
    tasks: list[Task]


class _Recalled(Struct):
    briefing: str


class _Verified(Struct):
    plan: Plan | None
    problems: list[str]


async def _recall(state: Planning) -> _Recalled:
    project = await open_project(state.root)
    await project.update_index()
    current = failures_in(state.measurement.scores, project.root)
    topic = " ".join([state.goal.describe(), *(f"{each.message} {each.place}" for each in current.values())])
    return _Recalled(await project.briefing(topic, state.knowledge_tokens, current))


def _prompt(state: Planning) -> str:
    rejected = clipped(msgspec.json.encode(state.tasks).decode(), 4000) if state.tasks else ""
    return (
        section("The goal", state.goal.describe())
        + state.briefing
        + section("Earlier rounds", state.history)
        + still_failing(state.measurement)
        + section("Your last plan", rejected)
        + section("Why it was sent back", state.problems[:20])
        + "Give the tasks for this round."
    )


def _note_tasks(reply: Tasks, state: Planning) -> None:
    state.tasks, state.attempts = reply.tasks, state.attempts + 1


def _note_failure(error: ScaffoldError, state: Planning) -> str | None:
    state.tasks, state.problems, state.attempts = [], [error.message], state.attempts + 1
    return _onward(state) if is_models_fault(error) else None


async def _verify(state: Planning) -> _Verified:
    project, emit = await open_project(state.root), context().emit
    index, scope = await project.index(), Scope(project.root, state.goal.globs)
    try:
        plan = schedule(state.tasks)
    except InvalidInput as error:
        verdict = Verdict(error.details["problems"], [])
    else:
        verdict = await anyio.to_thread.run_sync(verify_plan, plan, Overlay(project, index, {}), scope)
        verdict = verdict._replace(problems=verdict.problems or await scope_problems(project, scope, plan.paths))
    emit("verification:check", {"plan": state.round, **verdict.as_event()})
    if verdict.problems:
        return _Verified(None, verdict.problems)
    plan = replace(plan, impact=await anyio.to_thread.run_sync(impact_of, plan.paths, index))
    emit("plan:made", {"groups": [[task.id for task in group] for group in plan.groups], "minutes": plan.minutes})
    emit("impact:check", impact_lines(plan.impact))
    return _Verified(plan, [])


def _onward(state: Planning) -> str:
    return "done" if state.plan or state.attempts >= MAX_ATTEMPTS else "draft"


_planner = agent(
    "planner",
    state=Planning,
    model=model_of,
    system=_SYSTEM,
    prompt=_prompt,
    tools=reading_tools,
    options=read_only_options,
    output=Tasks,
    max_turns=20,
    timeout=TURN_SECONDS,
    update=_note_tasks,
)

planning = workflow(
    "pilot-plan",
    initial_state=Planning(),
    input=Planning,
    start=take_fields,
    phases={
        "recall": phase(run=step("recall", run=_recall, update=take_fields), next="draft"),
        "draft": phase(run=_planner, on_error=_note_failure, next="verify"),
        "verify": phase(run=step("verify", run=_verify, update=take_fields), next=_onward),
        "done": phase.terminal(),
    },
)
"""The workflow that plans tasks for what is still failing. Its state and input are a `Planning`."""
