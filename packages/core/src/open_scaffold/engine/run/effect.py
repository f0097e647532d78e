"""`execute_workflow`: the interpreter as an effect. Inside it is one ordinary coroutine, not a chain of binds."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from anyio.lowlevel import checkpoint
from returns.context import RequiresContextFutureResult
from returns.future import FutureResult
from returns.io import IO
from returns.result import Failure, Result, Success
from returns.unsafe import unsafe_perform_io

from open_scaffold.domain.definitions.checks import check_instance
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import InvalidInput, ScaffoldError, SessionExists, caused, describe
from open_scaffold.domain.results import WorkflowResult
from open_scaffold.domain.state import thaw
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.live.observers import observing
from open_scaffold.engine.live.opening import open_session
from open_scaffold.engine.live.resources import Resources
from open_scaffold.engine.live.session import RunPolicy, RunRequest, Session
from open_scaffold.engine.run.interpreter import Interpreter

S = TypeVar("S")


class Environment(Protocol):
    """What the effect is given: a `Runtime`."""

    _resources: Resources


Effect = RequiresContextFutureResult[WorkflowResult[S], ScaffoldError, Environment]


def execute_workflow(
    workflow: Workflow[S],
    input: Any = None,
    *,
    session_id: str | None = None,
    resume_state: S | Mapping[str, Any] | None = None,
    resume_phase: str | None = None,
    observer: object = None,
    metadata: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
    _policy: RunPolicy | None = None,
) -> Effect[S]:
    """Run a workflow as a `returns` effect: nothing happens until it is given a runtime and awaited.

    This is the interpreter itself, and `run()`, `resume()`, `execute()` and workers are shells over it. Here a failure
    is a value, and is not raised.

    The arguments are those of `run()`, and two more that only a new session takes: `resume_state` starts it from that
    state, skipping `start`, and `resume_phase` starts it in that phase.
    The private `_policy` is how `execute()`, workers and parent sessions steer the run. It is not for other callers.

    ```python
    from returns.io import IOSuccess

    from open_scaffold import assign, execute_workflow, open_runtime, step, workflow

    double = step("double", run=lambda state: state["n"] * 2, update=assign("n"))
    flow = workflow("double", initial_state={"n": 0}, start=assign("n"), agent=double)

    effect = execute_workflow(flow, 21).map(lambda result: result.state["n"])  # Nothing has run yet.
    async with open_runtime(":memory:") as runtime:
        assert await effect(runtime) == IOSuccess(42)
    ```
    """
    request = RunRequest(
        workflow=workflow,
        input=input,
        session_id=session_id,
        resume_state=resume_state,
        resume_phase=resume_phase,
        observer=observer,
        metadata=metadata,
        budget=budget,
        policy=_policy or RunPolicy(),
    )
    return RequiresContextFutureResult(lambda runtime: FutureResult(interpret(runtime._resources, request)))


async def perform(effect: Effect[S], runtime: Environment) -> Result[WorkflowResult[S], ScaffoldError]:
    return unsafe_perform_io(cast("IO[Result[WorkflowResult[S], ScaffoldError]]", await effect(runtime)))


async def interpret(resources: Resources, request: RunRequest) -> Result[WorkflowResult[Any], ScaffoldError]:
    async with observing(request.observer) as observation:
        session = None
        try:
            if not isinstance(request.workflow, Workflow):
                raise InvalidInput(f"That is not a workflow, as made by workflow(): {request.workflow!r:.80}")
            check_instance("The run", "budget", request.budget, Budget)
            while True:
                async with resources.turnstile:
                    await checkpoint()  # a new session opens without waiting, and would never fill the turnstile
                    session, decisions = await open_session(resources, request)
                session.interpret = interpret
                with suppress(SessionExists):  # another caller created it first, so open that
                    await Interpreter(session, observation).run(decisions)
                    break
            result = _result(session)
        except Exception as raised:
            error = _typed(raised)
            error.session_id = session.id if session is not None and session.journal.info.length else request.session_id
            if observation is not None:
                observation.tell("errored", error)
            return Failure(error)
        if observation is not None and result.status == "completed":
            observation.tell("completed", result)
        return Success(result)


def _result(session: Session) -> WorkflowResult[Any]:
    journal = session.journal
    cursor, info = journal.cursor, journal.info
    if cursor.stopped == "failed":
        raise session.failure or ScaffoldError.from_dict(cursor.error or {})
    state = session.workflow.initial_state if journal.state is None else journal.state
    pending = info.pending
    if session.policy.copies_state:  # The runtime may keep the session, and the caller may change the result.
        state = thaw(state)
        pending = [
            copy.deepcopy(each) if each.options or each.schema or each.data is not None else each for each in pending
        ]
    return WorkflowResult(info.id, info.status, state, cursor.phase, pending, cursor.usage, cursor.reason)


def _typed(error: Exception) -> ScaffoldError:
    if isinstance(error, ScaffoldError):
        return error
    unexpected = ScaffoldError(f"The runtime or one of its services raised {describe(error)}", code="INTERNAL")
    unexpected.category = "infrastructure"
    return caused(unexpected, error)
