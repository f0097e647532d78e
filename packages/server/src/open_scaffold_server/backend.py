"""The runtime and worker behind the routes, started by a lifespan or else by the first request."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio

from open_scaffold import Runtime, ScaffoldError, StoreError, Workflow, open_runtime
from open_scaffold.services import workflows_by_name
from open_scaffold_server.feeds import Feeds
from open_scaffold_server.inspecting.outlines import Outlines

logger = logging.getLogger("open_scaffold")


class Backend:
    def __init__(
        self,
        workflows: Iterable[Workflow[Any]] | Workflow[Any],
        runtime: Runtime | None,
        settings: Mapping[str, Any],
        worker_settings: Mapping[str, Any],
    ) -> None:
        self.workflows = workflows_by_name(workflows)
        self.limited_keys = frozenset(worker_settings.get("per") or ())
        self.feeds = Feeds()
        self.outlines = Outlines()
        self._given = runtime
        self._settings = settings
        self._worker_settings = worker_settings
        self._runtime: Runtime | None = None
        self._drain: Callable[[], Coroutine[Any, Any, None]] | None = None
        self._starting: anyio.Event | None = None
        self._failure: Exception | None = None
        self._task: object = None
        """asyncio keeps only a weak reference to a task."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            runtime = self._given or await stack.enter_async_context(open_runtime(**self._settings))
            stack.callback(setattr, self, "_runtime", None)
            if self.workflows:
                working = runtime.worker(self.workflows.values(), **self._worker_settings)
                self._drain = (await stack.enter_async_context(working)).drain
            self._runtime = runtime
            yield

    def take_no_more_work(self) -> None:
        """Open requests can hold up the end of `running` for seconds, and no new call should begin meanwhile."""
        if self._runtime is not None and self._drain is not None:
            self._runtime.tasks.start_soon(self._drain)

    async def runtime(self) -> Runtime:
        """A mounted app hears of no lifespan, so it starts here, and runs until its runtime or event loop ends."""
        while self._runtime is None:
            if self._starting is None:
                self._starting, self._failure = anyio.Event(), None
                if self._given is None:
                    self._task = _detach(self._run_detached)
                else:
                    self._given.tasks.start_soon(self._run_detached)
            await self._starting.wait()
            if self._failure is not None:
                # Not the caller's fault, whatever its own type says.
                reason = self._failure if isinstance(self._failure, ScaffoldError) else "Its log has the cause."
                raise StoreError(f"The server cannot start. {reason}", code="NOT_STARTED")
        return self._runtime

    async def _run_detached(self) -> None:
        try:
            async with self.running():
                self._announce()
                await anyio.sleep_forever()
        except Exception as error:
            logger.exception("The server's runtime stopped. The next request starts it again.")
            self._failure = error
        finally:
            self._announce()

    def _announce(self) -> None:
        if self._starting is not None:
            self._starting.set()
            self._starting = None


def _detach(run: Callable[[], Awaitable[None]]) -> object:
    """A task that outlives the request, and takes none of its context variables."""

    async def task() -> None:
        await run()

    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        import trio

        return trio.lowlevel.spawn_system_task(task)
    return loop.create_task(task(), context=contextvars.Context())
