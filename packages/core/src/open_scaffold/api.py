"""The ways to run a workflow. Each is a thin shell over `execute_workflow`, on the default runtime if given none."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, TypeVar

from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import InvalidInput
from open_scaffold.domain.results import WorkflowResult
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.hosts.execution import Execution, executing
from open_scaffold.engine.live.session import RunPolicy
from open_scaffold.engine.run.effect import Effect, execute_workflow, perform
from open_scaffold.engine.runtime import Runtime
from open_scaffold.engine.verify.verifying import VerifyReport, verify_session
from open_scaffold.layers.runtime import open_runtime
from open_scaffold.services.results import unwrap

S = TypeVar("S")


async def run(
    workflow: Workflow[S],
    input: Any = None,
    *,
    runtime: Runtime | None = None,
    observer: object = None,
    session_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
) -> WorkflowResult[S]:
    """Run until the session ends, is paused, or asks a question that `observer` does not answer. Raises a failure."""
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
    """Like `run`, for a stored session, a failed one included. `budget` replaces the workflow's from now on."""
    policy = RunPolicy(must_exist=True)
    effect = execute_workflow(workflow, session_id=session_id, observer=observer, budget=budget, _policy=policy)
    return await _perform(effect, runtime)


@asynccontextmanager
async def execute(
    workflow: Workflow[S],
    input: Any = None,
    *,
    runtime: Runtime | None = None,
    observer: object = None,
    session_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
) -> AsyncIterator[Execution[S]]:
    """Run in the background while the block reads its events and answers its questions. Leaving early pauses it."""

    def effect(policy: RunPolicy) -> Effect[S]:
        return execute_workflow(
            workflow, input, session_id=session_id, observer=observer, metadata=metadata, budget=budget, _policy=policy
        )

    async with _or_default(runtime) as opened, executing(opened, effect) as execution:
        yield execution


async def verify(workflow: Workflow[Any], session_id: str, *, runtime: Runtime | None = None) -> VerifyReport:
    """Replay today's code against a stored session. It calls no model, step or tool, and writes nothing."""
    async with _or_default(runtime) as opened:
        return await verify_session(opened._resources, workflow, session_id)


async def _perform(effect: Effect[S], runtime: Runtime | None) -> WorkflowResult[S]:
    async with _or_default(runtime) as opened:
        outcome = await perform(effect, opened)
    return unwrap(outcome)


def _or_default(runtime: Runtime | None) -> AbstractAsyncContextManager[Runtime]:
    if not isinstance(runtime, Runtime | None):
        raise InvalidInput(f"runtime takes what `async with open_runtime() as runtime` gives, not {runtime!r:.80}.")
    return open_runtime() if runtime is None else nullcontext(runtime)
