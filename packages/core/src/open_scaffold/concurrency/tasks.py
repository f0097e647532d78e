"""Small tools for tasks, on asyncio and trio alike."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from open_scaffold.concurrency.loop import Latch, Loop


class Wakeup:
    """A flag that one task waits on, again and again. Setting it many times wakes the task once."""

    __slots__ = ("_latch", "_loop", "is_set")

    def __init__(self, loop: Loop) -> None:
        self.is_set = False
        self._loop = loop
        self._latch: Latch | None = None

    def set(self) -> None:
        self.is_set = True
        if self._latch is not None:
            self._latch.set()

    async def wait(self) -> None:
        if not self.is_set:
            self._latch = self._loop.latch()
            await self._latch.wait()
        self.is_set, self._latch = False, None


class Turnstile:
    """Lets `size` tasks in at a time, in order. With room it costs no checkpoint, unlike a semaphore."""

    def __init__(self, loop: Loop, size: int) -> None:
        self._loop = loop
        self._room = size
        self._queue: deque[Wakeup] = deque()

    async def __aenter__(self) -> None:
        if self._room:
            self._room -= 1
            return
        self._queue.append(turn := Wakeup(self._loop))
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set:
                self._let_one_in()
            turn.is_set = True  # marks it as given up
            raise

    async def __aexit__(self, *exception: object) -> None:
        self._let_one_in()

    def _let_one_in(self) -> None:
        while self._queue:
            if not (turn := self._queue.popleft()).is_set:
                turn.set()
                return
        self._room += 1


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


@asynccontextmanager
async def lasting_task_group() -> AsyncIterator[TaskGroup]:
    """A `task_group` that may outlast the task that opened it, as each cell of a notebook is a task of its own.

    anyio ends the group's tasks for whoever leaves it, and only then refuses to leave another task's cancel scope.
    Once that task has ended, its scope has nothing left to cancel, so the refusal is dropped.
    """
    opener, already_handled = anyio.get_current_task(), None
    try:
        async with task_group() as tasks:
            yield tasks
            already_handled = sys.exception()
        return
    except RuntimeError as refusal:
        if opener in anyio.get_running_tasks():
            raise
        hidden = refusal.__context__
    if hidden is not None and hidden is not already_handled:
        raise hidden.exceptions[0] if isinstance(hidden, BaseExceptionGroup) else hidden
