"""The ways to run a workflow. Each is a thin shell over `execute_workflow`, on the default runtime if given none."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, TypeVar

from open_scaffold.domain.definitions.work import Input, OtherInput
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import InvalidInput
from open_scaffold.domain.results import WorkflowResult
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.calls.context import current
from open_scaffold.engine.hosts.execution import Execution, executing
from open_scaffold.engine.live.session import RunPolicy
from open_scaffold.engine.run.effect import Effect, execute_workflow, perform
from open_scaffold.engine.runtime import Runtime
from open_scaffold.engine.verify.verifying import VerifyReport, verify_session
from open_scaffold.layers.runtime import open_runtime
from open_scaffold.services.results import unwrap

S = TypeVar("S")
logger = logging.getLogger("open_scaffold")


async def run(
    workflow: Workflow[S, Input],
    input: Input | OtherInput = None,
    *,
    runtime: Runtime | None = None,
    observer: object = None,
    session_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
) -> WorkflowResult[S]:
    """Run a workflow until its session ends, is paused, or asks a question that `observer` does not answer.

    At such a question, the result has the status `waiting`. A phase's `sleep` is waited out. If the session fails, its
    error is raised, and carries the `session_id`.

    Args:
        workflow: The workflow to run.
        input: The value that the workflow's `start` gets.
        runtime: The runtime to run on. Without one, the call opens the default one, as `open_runtime()` does.
        observer: An object with any of the methods of `WorkflowObserver`.
        session_id: The session's id, by default a new one. A session that exists is continued, unless it has another
            workflow or input, which raises `SessionExists`.
        metadata: Labels that are stored with the session. `Sessions.list()` can filter by them.
        budget: A `Budget` that replaces the workflow's.
    """
    effect = execute_workflow(
        workflow, input, session_id=session_id, observer=observer, metadata=metadata, budget=budget
    )
    return await _perform(effect, runtime)


async def resume(
    workflow: Workflow[S],
    session_id: str,
    *,
    runtime: Runtime | None = None,
    observer: object = None,
    budget: Budget | None = None,
) -> WorkflowResult[S]:
    """Continue a stored session, also one that failed. It returns and raises as `run()` does.

    `budget` replaces the workflow's from now on.
    """
    policy = RunPolicy(must_exist=True)
    effect = execute_workflow(workflow, session_id=session_id, observer=observer, budget=budget, _policy=policy)
    return await _perform(effect, runtime)


@asynccontextmanager
async def execute(
    workflow: Workflow[S, Input],
    input: Input | OtherInput = None,
    *,
    runtime: Runtime | None = None,
    observer: object = None,
    session_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
) -> AsyncIterator[Execution[S]]:
    """Run a workflow in the background, while the block reads its events and answers its questions.

    Use it as `async with execute(workflow, input) as execution`, which gives an `Execution`. The arguments are those of
    `run()`. It waits out a `sleep`, and unlike `run()` it also waits at a question that nobody has answered. Leaving
    the block early pauses the session.
    """

    def effect(policy: RunPolicy) -> Effect[S]:
        return execute_workflow(
            workflow, input, session_id=session_id, observer=observer, metadata=metadata, budget=budget, _policy=policy
        )

    _warn_if_nested()
    async with or_default(runtime) as opened, executing(opened, effect) as execution:
        yield execution


async def verify(workflow: Workflow[Any], session_id: str, *, runtime: Runtime | None = None) -> VerifyReport:
    """Replay today's code against a stored session. It calls no model, step or tool, and writes nothing."""
    async with or_default(runtime) as opened:
        return await verify_session(opened._resources, workflow, session_id)


async def _perform(effect: Effect[S], runtime: Runtime | None) -> WorkflowResult[S]:
    _warn_if_nested()
    async with or_default(runtime) as opened:
        outcome = await perform(effect, opened)
    return unwrap(outcome)


def or_default(runtime: Runtime | None, *, read_only: bool = False) -> AbstractAsyncContextManager[Runtime]:
    if not isinstance(runtime, Runtime | None):
        raise InvalidInput(f"runtime takes what `async with open_runtime() as runtime` gives, not {runtime!r:.80}.")
    return open_runtime(read_only=read_only) if runtime is None else nullcontext(runtime)


def _warn_if_nested() -> None:
    if (caller := current.get(None)) is not None and not caller._ended:
        logger.warning(
            "Session %s runs a workflow from inside a step or tool, where its budget and an abort do not reach it. "
            "To run it as a child, use `await context().run(workflow, input)`.",
            caller.session_id,
        )
