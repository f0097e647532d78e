"""`execute_workflow`: the interpreter as an effect. Inside it is one ordinary coroutine, not a chain of binds."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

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
from open_scaffold.engine.interpreter import Interpreter
from open_scaffold.engine.observers import observing
from open_scaffold.engine.opening import Order, open_session
from open_scaffold.engine.session import Driver, Session

if TYPE_CHECKING:
    from open_scaffold.engine.runtime import Runtime

S = TypeVar("S")
Effect = RequiresContextFutureResult[WorkflowResult[S], ScaffoldError, "Runtime"]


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
    _driver: Driver | None = None,
) -> Effect[S]:
    """Run a workflow, as an effect: nothing happens until it is given a runtime and awaited. Failures are values.

    A `session_id` that exists is continued. `resume_state` starts a new session from that state, skipping `start`.
    `_driver` is how `execute`, workers and parent sessions steer the run; it is not for other callers.
    """
    order = Order(
        workflow=workflow,
        input=input,
        session_id=session_id,
        resume_state=resume_state,
        resume_phase=resume_phase,
        observer=observer,
        metadata=metadata,
        budget=budget,
        driver=_driver or Driver(),
    )
    return RequiresContextFutureResult(lambda runtime: FutureResult(_interpret(runtime, order)))


async def perform(effect: Effect[S], runtime: Runtime) -> Result[WorkflowResult[S], ScaffoldError]:
    return unsafe_perform_io(cast("IO[Result[WorkflowResult[S], ScaffoldError]]", await effect(runtime)))


async def _interpret(runtime: Runtime, order: Order) -> Result[WorkflowResult[Any], ScaffoldError]:
    async with observing(order.observer) as observation:
        session = None
        try:
            if not isinstance(order.workflow, Workflow):
                raise InvalidInput(f"That is not a workflow, as made by workflow(): {order.workflow!r:.80}")
            check_instance("The run", "budget", order.budget, Budget)
            while True:
                async with runtime.turnstile:
                    await checkpoint()  # a new session opens without waiting, and would never fill the turnstile
                    session, moves = await open_session(runtime, order)
                session.observation = observation
                with suppress(SessionExists):  # another caller created it first, so open that
                    await Interpreter(session, _interpret).run(moves)
                    break
            result = _result(session)
        except Exception as raised:
            error = _typed(raised)
            error.session_id = session.id if session is not None and session.journal.info.length else order.session_id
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
    state = thaw(session.workflow.initial_state if journal.state is None else journal.state)
    return WorkflowResult(info.id, info.status, state, cursor.phase, info.pending, cursor.usage, cursor.reason)


def _typed(error: Exception) -> ScaffoldError:
    if isinstance(error, ScaffoldError):
        return error
    unexpected = ScaffoldError(f"The runtime or one of its services raised {describe(error)}", code="INTERNAL")
    unexpected.category = "infrastructure"
    return caused(unexpected, error)
