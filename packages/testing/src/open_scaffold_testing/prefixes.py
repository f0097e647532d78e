"""Checking that a workflow ends the same way wherever it is stopped and resumed."""

from __future__ import annotations

import difflib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from open_scaffold import AlreadyAnswered, Runtime, ScaffoldError, SessionFinished, SessionInfo, Workflow, execute
from open_scaffold import events as ev
from open_scaffold_testing.answers import Script, ScriptedAnswers
from open_scaffold_testing.clock import ManualClock

_RESULTS = (ev.StepCompleted, ev.AgentCompleted, ev.ToolResult, ev.ChildCompleted)


async def check_every_prefix(
    workflow: Workflow[Any],
    input: Any = None,
    *,
    runtime: Runtime,
    answers: Script = (),
    signals: Mapping[str, Sequence[Any]] | None = None,
) -> list[SessionInfo]:
    """Run the workflow, then fork it at every position from its first state on, and resume each fork.

    Raises `AssertionError` unless each ends like the first run, with no finished work started again. Gives the
    forks. Each gets the answers that the first run got. A `ManualClock` is moved past every wait.
    `signals` has, by name, the values to send in turn to a session or child that waits in `context().receive`.
    """
    __tracebackhide__ = True
    sessions, person = runtime.sessions, _Person(answers, signals or {})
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

    def __init__(self, script: Script, signals: Mapping[str, Sequence[Any]]) -> None:
        self._signals = signals
        self._script = ScriptedAnswers(script)
        self._given: dict[tuple[str, str | None, int], Any] = {}

    def answers(self, log: list[ev.Event], *, first_run: bool) -> dict[str, Any]:
        """By question id."""
        times: Counter[tuple[str, str | None]] = Counter()
        known_by: dict[str, list[tuple[str, str | None]]] = {}
        answers = {}
        for asked in (event.payload for event in log):
            if isinstance(asked, ev.InputWithdrawn) and asked.id in known_by:  # It may be asked again.
                times.subtract(known_by[asked.id])
            elif isinstance(asked, ev.InputRequested):
                gist = json.dumps([asked.prompt, asked.options, asked.data])
                # A function's branches may number their calls otherwise in a fork, which leaves only the gist.
                known_by[asked.id] = [(gist, asked.call), (gist, "any call")]
                times.update(known_by[asked.id])
                exact, loose = ((*each, times[each]) for each in known_by[asked.id])
                if first_run and exact not in self._given:
                    self._given[exact] = self._given[loose] = self._script.input_requested(asked.request)
                answers[asked.id] = self._given.get(exact, self._given.get(loose))
        return answers

    async def signal(self, runtime: Runtime, id: str, names: Sequence[str]) -> bool:
        """Send one signal that the session or a child of it waits for. Gives whether there was one."""
        if not (names := [name for name in names if name in self._signals]):
            return False
        for child in await runtime.sessions.list(parent=id, status=["waiting", "paused", "queued"]):
            if await self.signal(runtime, child.id, names):
                return True
        log = [event.payload for event in await runtime.sessions.events(id)]
        sent = Counter(each.name for each in log if isinstance(each, ev.SignalReceived))
        awaited = Counter(each.name for each in log if isinstance(each, ev.SignalAwaited))
        for name in names:
            if sent[name] < min(awaited[name], len(self._signals[name])):
                with suppress(SessionFinished):
                    await runtime.sessions.signal(id, self._signals[name][sent[name]], name=name)
                return True
        return False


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
            elif await person.signal(runtime, id, info.signals):
                continue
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
        # A provider's own tool is no durable unit.
        if isinstance(event.payload, _RESULTS) and not getattr(event.payload, "external", False):
            if event.payload.call in finished:
                return event
            finished.add(event.payload.call)
    for child in await runtime.sessions.list(parent=id):
        if repeated := await _repeated_work(runtime, child.id):
            return repeated
    return None
