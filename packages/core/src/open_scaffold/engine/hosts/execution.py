"""The handle that `execute` gives: a run in the background, and its events as they come."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

import anyio
from returns.result import Result

from open_scaffold.concurrency.tasks import task_group
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.events import Event
from open_scaffold.domain.results import WorkflowResult
from open_scaffold.engine.live.session import RunPolicy
from open_scaffold.engine.log.following import Follower
from open_scaffold.engine.run.effect import Effect, Environment, perform
from open_scaffold.services.results import unwrap

S = TypeVar("S")


class Execution(Generic[S]):
    """A run in the background, as `execute()` gives it.

    `async for event in execution` gives this run's events, live, and ends when the run stops. For a stored session it
    starts at the first open question, or else where the log ended.
    """

    def __init__(self, runtime: Environment) -> None:
        self.session_id = ""
        """The id of the session that is running."""
        self._runtime = runtime
        self._sessions = runtime._resources.sessions
        self._events: Follower | None = None
        self._outcome: Result[WorkflowResult[S], ScaffoldError]
        self._opened = anyio.Event()
        self._stopped = anyio.Event()

    def __aiter__(self) -> AsyncIterator[Event]:
        assert self._events is not None
        return self._events

    async def respond(self, answer: Any, request_id: str | None = None, by: str | None = None) -> None:
        """Answer an open question. `request_id` is needed when several are open, and `by` is logged."""
        await self._sessions.respond(self.session_id, answer, request_id, by)

    async def pause(self) -> None:
        """Start no more work; what is in flight finishes first."""
        await self._sessions.pause(self.session_id)

    async def abort(self, reason: str = "") -> None:
        """End the session for good, cancelling the work in flight."""
        await self._sessions.abort(self.session_id, reason)

    async def result(self) -> WorkflowResult[S]:
        """Wait for the run to stop. A failure is raised."""
        await self._stopped.wait()
        return unwrap(self._outcome)

    def _on_open(self, session_id: str, position: int) -> None:
        self.session_id = session_id
        self._events = self._sessions.follow(session_id, position)
        self._opened.set()

    async def _run(self, effect: Effect[S]) -> None:
        self._outcome = await perform(effect, self._runtime)
        if self._events is not None:
            self._events.stop_at_end()
        self._stopped.set()
        self._opened.set()

    async def _wind_down(self) -> None:
        if not self._stopped.is_set():
            await self.pause()
            await self._stopped.wait()


@asynccontextmanager
async def executing(runtime: Environment, effect: Callable[[RunPolicy], Effect[S]]) -> AsyncIterator[Execution[S]]:
    execution: Execution[S] = Execution(runtime)
    async with task_group() as tasks:
        tasks.start_soon(execution._run, effect(RunPolicy(waits_for_answers=True, opened=execution._on_open)))
        await execution._opened.wait()
        if execution._events is None:
            await execution.result()  # it could not be opened, and this raises why
            return
        try:
            async with execution._events:
                yield execution
        except Exception:
            with suppress(ScaffoldError):
                await execution._wind_down()
            raise
        await execution._wind_down()
