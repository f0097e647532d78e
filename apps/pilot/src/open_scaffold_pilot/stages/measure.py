"""Measure: how far the world is from a goal."""

from __future__ import annotations

import re
from typing import Annotated

from msgspec import Meta, Struct

from open_scaffold import agent, assign, context, phase, step, workflow
from open_scaffold_pilot.files import list_files, read_file
from open_scaffold_pilot.goals import Check, Goal, valid
from open_scaffold_pilot.guards.startup import require_started
from open_scaffold_pilot.measures import Measurement, Score, tally
from open_scaffold_pilot.project import Project, open_project
from open_scaffold_pilot.stages.common import (
    NO_GOAL,
    TURN_SECONDS,
    UNMEASURED,
    Stage,
    model_of,
    read_only_options,
    take_fields,
)
from open_scaffold_pilot.stages.tools import reading_tools
from open_scaffold_pilot.words import clipped, hint, section, share_text
from open_scaffold_workspace import CommandResult, run_command

_READ_OUTPUT = 4_000_000
_KEPT_OUTPUT = 8000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Python would reuse the bytecode of a file that is rewritten at the same size within a second.
_COMMAND_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1", "NO_COLOR": "1"}


class Measuring(Stage, Struct, kw_only=True):
    """Give `goal`, and the `previous` measurement if there is one. The result is `measurement`."""

    goal: Goal = NO_GOAL
    previous: Measurement = UNMEASURED
    snapshot: str = ""
    briefing: str = ""
    scores: dict[int, Score] = {}
    touched: list[str] = []
    measurement: Measurement = UNMEASURED


class _Looked(Struct):
    snapshot: str
    briefing: str


class _Checked(Struct):
    score: Score
    touched: list[str]


class Judgement(Struct):
    reason: str
    score: Annotated[float, Meta(ge=0, le=1, description="1 if it is wholly so, 0 if not at all.")]


async def _look(state: Measuring) -> _Looked:
    project, checks = await open_project(state.root), valid(state.goal).checks
    if any(check.kind in ("symbol", "judge") for check in checks):
        await project.update_index()
    questions = " ".join(check.judge for check in checks if check.kind == "judge")
    known = await project.briefing(questions, state.knowledge_tokens) if questions else ""
    return _Looked(await project.snapshots.take(mission=state.mission or context().session_id), known)


async def _check(state: Measuring, number: int) -> _Checked:
    project, check = await open_project(state.root), state.goal.checks[number]
    if check.kind == "file":
        return _Checked(_file_score(project, check), [])
    if check.kind == "symbol":
        return _Checked(await _symbol_score(project, check), [])
    earlier = state.previous.scores
    before = await list_files(project.root)
    ran = await run_command(
        getattr(check, check.kind),
        cwd=project.root,
        timeout=check.timeout,
        env=_COMMAND_ENVIRONMENT,
        max_output=_READ_OUTPUT,
    )
    output = _COLOUR.sub("", ran.output).replace("\r\n", "\n")
    score = _command_score(check, ran, output, earlier[number].tests if earlier else 0)
    if state.mission and not score.holds and not ran.timed_out:
        # The step fails, so a resume runs the command again, and no round is judged by it meanwhile.
        await require_started(project, state.goal, check, ran.exit_code, output, after_edits=bool(earlier))
    return _Checked(score, (await list_files(project.root, before.stamps)).touched_since(before))


def _command_score(check: Check, ran: CommandResult, output: str, tests_seen: int) -> Score:
    command = getattr(check, check.kind)

    def score(value: float, detail: str, passed: int | None = None) -> Score:
        kept = "" if value == 1 else clipped(output, _KEPT_OUTPUT)
        return Score(check.description, value, detail, kept, tests_seen, passed=passed)

    if ran.timed_out:
        return score(0, f"`{command}` timed out after {check.timeout:g} s")
    exited = f"`{command}` exited with {ran.exit_code}"
    if check.kind == "command":
        if ran.exit_code != check.exit_code:
            return score(0, exited)
        found = re.search(check.matches, output, re.MULTILINE)
        return score(1, exited) if found else score(0, f"the output of `{command}` lacks /{check.matches}/")
    if (counts := tally(output)) is None or not sum(counts):
        return score(0, f"{exited}, and reported no tests")
    passed, total = counts.passed, sum(counts)
    tests_seen = max(tests_seen, passed + counts.failed)
    if tests_seen > total:
        return score(passed / tests_seen, f"{passed} tests pass, but only {total} of {tests_seen} ran")
    if passed == total and ran.exit_code:
        # The exit counts as one more failing test, so that mending the last real one is still progress.
        return score(passed / (total + 1), f"all {passed} tests pass, but {exited}", passed)
    return score(passed / total, f"{passed} of {total} tests pass", passed)


def _file_score(project: Project, check: Check) -> Score:
    path = (project.root / check.file).resolve()
    if not (path.is_relative_to(project.root) and path.exists()):
        return Score(check.description, 0, f"there is no {check.file}")
    text = (read_file(path) or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    if not re.search(check.matches, text, re.MULTILINE):
        return Score(check.description, 0, f"{check.file} does not match /{check.matches}/")
    return Score(check.description, 1, check.how)


async def _symbol_score(project: Project, check: Check) -> Score:
    index = await project.index()
    if not (found := index.find(check.symbol)):
        nearest = hint(check.symbol, index.nearest(check.symbol))
        return Score(check.description, 0, f"there is no symbol {check.symbol!r}.{nearest}")
    if fitting := [each for each in found if re.search(check.matches, each.symbol.signature)]:
        return Score(check.description, 1, str(fitting[0]))
    return Score(check.description, 0, f"{found[0]} does not match /{check.matches}/")


def _note_check(checked: _Checked, state: Measuring, number: int) -> None:
    state.scores[number] = checked.score
    state.touched = sorted({*state.touched, *checked.touched})


def _note_judgement(judgement: Judgement, state: Measuring, number: int) -> None:
    description = state.goal.checks[number].description
    state.scores[number] = Score(description, judgement.score, clipped(judgement.reason, 1000), judged=True)


async def _total(state: Measuring) -> Measurement:
    criteria, emit = state.goal.criteria, context().emit
    scores = [state.scores[number] for number in range(len(state.goal.checks))]
    for score in scores:
        value = float(share_text(score.value))
        emit("check:measured", {"check": score.description, "value": value, "judged": score.judged})
    lacking = sum(check.weight * (1 - score.value) for check, score in zip(criteria, scores, strict=False))
    distance = lacking / sum(check.weight for check in criteria)
    return Measurement(distance, scores[: len(criteria)], scores[len(criteria) :], state.snapshot, state.touched)


def _numbers(state: Measuring, *, judged: bool) -> list[int]:
    return [number for number, check in enumerate(state.goal.checks) if (check.kind == "judge") == judged]


_judge = agent(
    "judge",
    state=Measuring,
    model=model_of,
    system="You judge one statement about a project. Read the files that bear on it, and go only by what they hold.",
    prompt=lambda state, number: state.briefing + section("Judge this", state.goal.checks[number].judge),
    tools=reading_tools,
    options=read_only_options,
    output=Judgement,
    max_turns=15,
    timeout=TURN_SECONDS,
    update=_note_judgement,
)

measure = workflow(
    "pilot-measure",
    initial_state=Measuring(),
    input=Measuring,
    start=take_fields,
    phases={
        "look": phase(run=step("look", run=_look, update=take_fields), next="check"),
        # One at a time: the commands share the working tree.
        "check": phase(
            run=step("check", run=_check, update=_note_check),
            for_each=lambda state: _numbers(state, judged=False),
            next="judge",
        ),
        "judge": phase(run=_judge, for_each=lambda state: _numbers(state, judged=True), parallel=4, next="total"),
        "total": phase(run=step("total", run=_total, update=assign("measurement")), next="done"),
        "done": phase.terminal(),
    },
)
"""The workflow that runs a goal's checks. Its state and input are a `Measuring`."""
