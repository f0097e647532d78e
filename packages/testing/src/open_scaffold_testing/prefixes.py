"""Checking that a workflow ends the same way wherever it is stopped and resumed."""

from __future__ import annotations

import difflib
import json
from collections import Counter
from contextlib import suppress
from typing import Any

from open_scaffold import AlreadyAnswered, Runtime, ScaffoldError, SessionInfo, Workflow, execute
from open_scaffold import events as ev
from open_scaffold_testing.answers import Script, ScriptedAnswers
from open_scaffold_testing.clock import ManualClock

_STARTS = (ev.StepStarted, ev.AgentStarted, ev.AgentContinued, ev.ToolCalled, ev.ChildStarted, ev.ChildResumed)
_RESULTS = (ev.StepCompleted, ev.AgentCompleted, ev.ToolResult, ev.ChildCompleted)


async def check_every_prefix(
    workflow: Workflow[Any], input: Any = None, *, runtime: Runtime, answers: Script = ()
) -> list[SessionInfo]:
    """Run the workflow, then fork it at every position from its first state on, and resume each fork.

    Raises `AssertionError` unless each ends like the first run, with no finished work started again. Gives the
    forks. Each gets the answers that the first run got. A `ManualClock` is moved past every wait.
    """
    __tracebackhide__ = True
    sessions, person = runtime.sessions, _Person(answers)
    original = await _run(workflow, input, None, runtime, person)
    expected, log = await _ending(runtime, original), await sessions.events(original)
    first = next(event.position + 1 for event in log if isinstance(event.payload, ev.StateUpdated))
    forks = []
    # The whole log is left out: resuming a failed session is meant to run its failed work again.
    for position in range(first, len(log)):
        if isinstance(runtime.clock, ManualClock):
            runtime.clock.move_to(log[position - 1].timestamp)
        fork = await sessions.fork(original, position)
        await _run(workflow, None, fork.id, runtime, person)
        where = f"Resumed after event {position - 1} ({log[position - 1].name}), session {fork.id}"
        if (ending := await _ending(runtime, fork.id)) != expected:
            diff = difflib.unified_diff(expected, ending, "first run", "resumed", lineterm="")
            raise AssertionError("\n".join([f"{where} ended differently.", *diff]))
        if repeated := await _repeated_work(runtime, fork.id):
            raise AssertionError(f"{where} ran finished work again: {repeated.name} of call {repeated.payload.call}.")
        forks.append(await sessions.get(fork.id))
    return forks


class _Person:
    """Questions asked side by side may come in another order in a fork, so each is known by what it asks."""

    def __init__(self, script: Script) -> None:
        self._script = ScriptedAnswers(script)
        self._given: dict[tuple[str, int], Any] = {}

    def answers(self, log: list[ev.Event], *, first_run: bool) -> dict[str, Any]:
        """By question id."""
        times: Counter[str] = Counter()
        answers = {}
        for asked in (event.payload for event in log if isinstance(event.payload, ev.InputRequested)):
            gist = json.dumps([asked.call, asked.prompt, asked.options, asked.data])
            times[gist] += 1
            if first_run and (gist, times[gist]) not in self._given:
                self._given[gist, times[gist]] = self._script.input_requested(asked.request)
            answers[asked.id] = self._given.get((gist, times[gist]))
        return answers


async def _run(workflow: Workflow[Any], input: Any, fork_id: str | None, runtime: Runtime, person: _Person) -> str:
    """Run to the end, or to a question that gets no answer and has no timeout."""
    sessions = runtime.sessions
    log: list[ev.Event] = []
    async with execute(workflow, input, session_id=fork_id, runtime=runtime) as execution:
        id, seen = execution.session_id, 0
        async for event in execution:
            if event.position < seen:
                continue
            info = await sessions.get(id)
            seen = info.length
            if info.status != "waiting":
                continue
            log += await sessions.events(id, len(log), info.length)
            answers = person.answers(log, first_run=fork_id is None)
            if request := next((each for each in info.pending if answers[each.id] is not None), None):
                with suppress(AlreadyAnswered):  # it timed out, which the ending will show
                    await execution.respond(answers[request.id], request.id)
            elif info.wake_at is None:
                return id
            elif isinstance(runtime.clock, ManualClock):
                runtime.clock.move_to(max(info.wake_at, runtime.clock.now()))
        try:
            await execution.result()
        except ScaffoldError as error:
            # A failure is an ending like any other, unless the test's own set-up caused it.
            if (await sessions.get(id)).status != "failed" or error.category in ("validation", "verification"):
                raise
    return id


async def _ending(runtime: Runtime, id: str) -> list[str]:
    info = await runtime.sessions.get(id)
    ending = {
        "status": "waiting" if info.status == "paused" else info.status,
        "phase": info.phase,
        "error": info.error and info.error["message"],
        "questions": sorted(request.prompt for request in info.pending),
        "state": await runtime.sessions.state(id),
    }
    return json.dumps(ending, indent=2, ensure_ascii=False).split("\n")


async def _repeated_work(runtime: Runtime, id: str) -> ev.Event | None:
    finished = set()
    for event in await runtime.sessions.events(id):
        if isinstance(event.payload, _STARTS) and event.payload.call in finished:
            if not getattr(event.payload, "external", False):  # a provider's own tool is no durable unit
                return event
        elif isinstance(event.payload, _RESULTS):
            finished.add(event.payload.call)
    for child in await runtime.sessions.list(parent=id):
        if repeated := await _repeated_work(runtime, child.id):
            return repeated
    return None
