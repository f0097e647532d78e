"""The tasks that a session's calls run in."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup

from open_scaffold.engine.failures import stray
from open_scaffold.engine.loop import Loop
from open_scaffold.engine.tasks import Wakeup


class Runners:
    """A call has a task to itself while it runs. A new task is a sixth of a step's cost, so one is kept spare."""

    def __init__(self, tasks: TaskGroup, loop: Loop, run: Callable[[str], Awaitable[None]]) -> None:
        self._tasks, self._loop, self._run = tasks, loop, run
        self._spare: Wakeup | None = None
        self._handed: deque[str] = deque()

    def start(self, call_id: str) -> None:
        spare, self._spare = self._spare, None
        if spare is None:
            self._tasks.start_soon(self._serve, call_id)
        else:
            self._handed.append(call_id)
            spare.set()

    async def _serve(self, call_id: str) -> None:
        inherited, wakeup = contextvars.copy_context(), Wakeup(self._loop)
        holders = self._loop.task_holders()
        await self._run(call_id)
        # Neither a context variable that one call set, nor a late `cancel` of the task that it kept, may reach another.
        while self._spare is None and _is_current(inherited) and self._loop.task_holders() <= holders:
            self._spare = wakeup
            await _wait_out_strays(wakeup)
            await self._run(self._handed.popleft())
        if self._loop.task_was_cancelled():  # a task that ends cancelled takes its group with it
            self._loop.soon(wakeup.set)
            await _wait_out_strays(wakeup)


def _is_current(context: contextvars.Context) -> bool:
    current = contextvars.copy_context()
    return len(current) == len(context) and all(context.get(name) is value for name, value in current.items())


async def _wait_out_strays(wakeup: Wakeup) -> None:
    """A call may cancel its own task and end before that is felt."""
    while True:
        try:
            return await wakeup.wait()
        except anyio.get_cancelled_exc_class() as cancellation:
            stray(cancellation)
