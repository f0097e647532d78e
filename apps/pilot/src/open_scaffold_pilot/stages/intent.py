"""Intent: from a request to a goal that can be measured."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from open_scaffold import Agent, InvalidInput, WorkflowError, agent, assign, human, phase, step, workflow
from open_scaffold_pilot.goals import Goal, goal_problems
from open_scaffold_pilot.project import open_project
from open_scaffold_pilot.stages.common import TURN_SECONDS, Stage, model_of, read_only_options, take_fields
from open_scaffold_pilot.stages.tools import reading_tools
from open_scaffold_pilot.words import section

ASK_AT = 0.8
MAX_REFLECTIONS = 3
MAX_PROPOSALS = 3
MAX_REQUEST = 100_000
QUESTIONS = {
    "why": "Why is this wanted?",
    "what_really": "What is really being asked for?",
    "how_else": "How else could it be reached?",
    "when": "When is it done?",
    "who": "Who is affected?",
}
_DEFINING = ("what_really", "when")
"""The questions that bear on the goal unless the model says otherwise."""
_MAX_TURNS = 20
_UNDERSTOOD = "Is this what you need?"
_CONSTANT = re.compile(r"\s*(true|false|:|exit|echo|printf)(\s[^|&;`$<>\n]*)?")
_PROPOSE = (
    "Propose a goal. Its description says what will be true, in over 20 characters, without the words better, improve, "
    "optimize or enhance, except in a name in backticks. Give at least two weighted criteria, fewer than ten "
    "constraints (what must not break), and the narrowest scope that will do; leave out of it the tests that measure "
    "the goal. Each criterion and constraint has exactly one of command, tests, symbol, file and judge, and leaves the "
    "others empty. Prefer tests, and use judge only as a last resort. Commands run in the project's root, and must "
    "change nothing."
)

Confidence = Annotated[float, Meta(ge=0, le=1, description="From 0, a guess, to 1, certain.")]


class Readings(Struct, frozen=True):
    said: str
    implied: str
    wanted: str
    needed: str
    confidence: Confidence


class Answer(Struct, frozen=True):
    answer: str
    confidence: Confidence
    if_wrong: Annotated[
        str | None,
        Meta(description="Which criterion, constraint or scope would differ if this answer were wrong. Empty if none."),
    ] = None


class Reflection(Struct, frozen=True):
    why: Answer
    what_really: Answer
    how_else: Answer
    when: Answer
    who: Answer
    revise: Annotated[str, Meta(description="What must change in the goal. Empty if it stands.")] = ""


class Intent(Stage, Struct, kw_only=True):
    """Give `request`. The result is `goal`, with the `readings`, `reflections` and person's `answers` behind it."""

    request: str = ""
    briefing: str = ""
    readings: Readings | None = None
    goal: Goal | None = None
    problems: list[str] = []
    proposals: int = 0
    reflections: list[Reflection] = []
    doubts: dict[str, str] = {}
    """The questions for the person, each with the model's guess."""
    answers: dict[str, str] = {}
    stands: bool = False


def check_request(request: str) -> None:
    if not request.strip():
        raise InvalidInput("The request is empty. Say what should change, or give a goal with --goal FILE.")
    if len(request) > MAX_REQUEST:
        raise InvalidInput(f"The request has over {MAX_REQUEST:,} characters. Put the details in a file, and name it.")


def _start(given: Intent, state: Intent) -> None:
    check_request(given.request)
    take_fields(given, state)


async def _recall(state: Intent) -> str:
    project = await open_project(state.root)
    await project.update_index(state.request)
    return await project.briefing(state.request, state.knowledge_tokens)


def _context(state: Intent) -> str:
    readings = asdict(state.readings) if state.readings else {}
    last = state.reflections[-1] if state.reflections else None
    reflected = [f"{question} {getattr(last, name).answer}" for name, question in QUESTIONS.items() if last]
    return (
        state.briefing
        + section("The request", state.request)
        + section("How it was read", (f"{name}: {value}" for name, value in readings.items()))
        + section("The goal so far", state.goal.describe() if state.goal and not state.problems else "")
        + section("On reflection", [*reflected, f"To revise: {last.revise}"] if last and last.revise else reflected)
        + section("What the person answered", (f"{question} {answer}" for question, answer in state.answers.items()))
        + section("Why your last goal was sent back", state.problems)
    )


def _note_readings(readings: Readings, state: Intent) -> None:
    state.readings = readings
    if readings.confidence <= ASK_AT:
        state.doubts[_UNDERSTOOD] = readings.needed


def _note_goal(goal: Goal, state: Intent) -> None:
    state.goal, state.problems = goal, [*goal_problems(goal), *_constant_checks(goal)]
    state.proposals = state.proposals + 1 if state.problems else 0


def _constant_checks(goal: Goal) -> Iterator[str]:
    for check in goal.checks:
        if _CONSTANT.fullmatch(command := check.command or check.tests):
            yield f"`{command}` gives the same whatever the project holds, so it measures nothing."


def _after_proposal(state: Intent) -> str:
    if state.proposals >= MAX_PROPOSALS:
        raise WorkflowError(
            f"The model gave no valid goal in {MAX_PROPOSALS} tries. {' '.join(state.problems)} "
            "Use a stronger model, or write the goal yourself and pass --goal FILE.",
            code="INVALID_GOAL",
        )
    return "propose" if state.problems else "done" if len(state.reflections) >= MAX_REFLECTIONS else "reflect"


def _note_reflection(reflection: Reflection, state: Intent) -> None:
    state.reflections.append(reflection)
    state.stands = not reflection.revise.strip()
    for name, question in QUESTIONS.items():
        answer: Answer = getattr(reflection, name)
        changes_goal = name in _DEFINING if answer.if_wrong is None else bool(answer.if_wrong.strip())
        if changes_goal and answer.confidence <= ASK_AT and question not in state.answers:
            state.doubts[question] = answer.answer


def _question(state: Intent) -> str:
    question, guess = next(iter(state.doubts.items()))
    stakes = [
        f"If that is wrong: {answer.if_wrong}\n"
        for reflection in state.reflections[-1:]
        for name, asked in QUESTIONS.items()
        if asked == question and (answer := getattr(reflection, name)).if_wrong
    ]
    return f"{question}\nThe model is unsure, and thinks: {guess}\n{''.join(stakes)}An empty answer accepts that."


def _note_answer(answer: str, state: Intent) -> None:
    question = next(iter(state.doubts))
    guess = state.doubts.pop(question)
    state.answers[question] = answer.strip() or guess
    state.stands = state.stands and not answer.strip()


def _onward(state: Intent) -> str:
    return "ask" if state.doubts else "done" if state.stands else "propose"


def _thinker(name: str, instruction: str, output: type, update: Callable[[Any, Intent], None]) -> Agent[Intent]:
    return agent(
        name,
        state=Intent,
        model=model_of,
        system="You turn a request about a software project into a goal that can be measured. Read the code and "
        "its tests for whatever they can tell you. Be brief, and honest about your confidence: at "
        f"{ASK_AT} or less the person is interrupted, which is right only where their answer could change the goal.",
        prompt=lambda state: _context(state) + instruction,
        tools=reading_tools,
        options=read_only_options,
        output=output,
        max_turns=_MAX_TURNS,
        timeout=TURN_SECONDS,
        update=update,
    )


_CAPTURE = "Read the request four ways: what was said, what is implied, what is wanted, and what is needed."
_REFLECT = f"Step back from the goal, and answer: {' '.join(QUESTIONS.values())}"

intent = workflow(
    "pilot-intent",
    initial_state=Intent(),
    input=Intent,
    start=_start,
    phases={
        "recall": phase(run=step("recall", run=_recall, update=assign("briefing")), next="capture"),
        "capture": phase(run=_thinker("reader", _CAPTURE, Readings, _note_readings), next=_onward),
        "propose": phase(run=_thinker("proposer", _PROPOSE, Goal, _note_goal), next=_after_proposal),
        "reflect": phase(run=_thinker("reflector", _REFLECT, Reflection, _note_reflection), next=_onward),
        "ask": phase(human=human.freeform(_question), on_response=_note_answer, next=_onward),
        "done": phase.terminal(),
    },
)
"""The workflow that turns a request into a measurable goal. Its state and input are an `Intent`."""
