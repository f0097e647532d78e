"""Small tools for tasks, on asyncio and trio alike."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


class Wakeup:
    """A flag that one task waits on, again and again. Setting it many times wakes the task once."""

    __slots__ = ("_event", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._event: anyio.Event | None = None

    def set(self) -> None:
        self.is_set = True
        if self._event is not None:
            self._event.set()

    async def wait(self) -> None:
        if not self.is_set:
            self._event = anyio.Event()
            await self._event.wait()
        self.is_set, self._event = False, None


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group whose tasks are cancelled on leaving, and which raises its first error bare, not in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
    try:
        raise error  # outside the handler, so that the group is not chained on as its context
    finally:
        del error
