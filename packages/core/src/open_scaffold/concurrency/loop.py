"""The few things that are taken from asyncio or trio directly, and not through anyio.

Callbacks: anyio offers only tasks. A task would need a task group around the database's whole life, and a caller's
cancellation could stop it half way through a commit that other sessions share.

Latches: a step waits three times, and anyio's event looks the loop up afresh for each, at thrice the cost.

The current task: asyncio lets a step cancel its own, which must not stop the session.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio

Callback = Callable[[], object]


class Latch(Protocol):
    """An event for one waiter, who waits once."""

    def set(self) -> None: ...

    def wait(self) -> Awaitable[None]: ...


class Loop(Protocol):
    def latch(self) -> Latch: ...

    def current_task(self) -> object: ...

    def task_was_cancelled(self) -> bool:
        """Directly, and not through a scope."""

    def soon(self, callback: Callback) -> None:
        """Call it once the tasks that are ready now have run."""

    def later(self, seconds: float, callback: Callback) -> None: ...

    def from_thread(self, callback: Callback) -> None:
        """As `soon`, from another thread. It does nothing once the loop has ended."""


def running_loop() -> Loop:
    return _AsyncioLoop() if anyio.get_cancelled_exc_class() is asyncio.CancelledError else _TrioLoop()


class _AsyncioLatch:
    __slots__ = ("_future",)

    def __init__(self, future: asyncio.Future[None]) -> None:
        self._future = future

    def set(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    def wait(self) -> Awaitable[None]:
        return self._future


class _AsyncioLoop:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def latch(self) -> Latch:
        return _AsyncioLatch(self._loop.create_future())

    def current_task(self) -> object:
        return asyncio.current_task(self._loop)

    def task_was_cancelled(self) -> bool:
        task = asyncio.current_task(self._loop)
        return task is not None and task.cancelling() > 0

    def soon(self, callback: Callback) -> None:
        self._loop.call_soon(callback)

    def later(self, seconds: float, callback: Callback) -> None:
        self._loop.call_later(seconds, callback)

    def from_thread(self, callback: Callback) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)


class _TrioLoop:
    def __init__(self) -> None:
        import trio

        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()

    def latch(self) -> Latch:
        return self._trio.Event()

    def current_task(self) -> object:
        return self._trio.lowlevel.current_task()

    def task_was_cancelled(self) -> bool:
        return False

    def soon(self, callback: Callback) -> None:
        self._token.run_sync_soon(callback)

    def later(self, seconds: float, callback: Callback) -> None:
        async def call() -> None:
            await self._trio.sleep(seconds)
            callback()

        self._trio.lowlevel.spawn_system_task(call)

    def from_thread(self, callback: Callback) -> None:
        with contextlib.suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(callback)
