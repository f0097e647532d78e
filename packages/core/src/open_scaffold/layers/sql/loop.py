"""Callbacks on the running event loop.

anyio offers none, only tasks. A task would need a task group around the database's whole life, and a caller's
cancellation could stop it half way through a commit that other sessions share.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Protocol

import anyio

Callback = Callable[[], object]


class Loop(Protocol):
    def soon(self, callback: Callback) -> None:
        """Call it once the tasks that are ready now have run."""

    def later(self, seconds: float, callback: Callback) -> None: ...

    def from_thread(self, callback: Callback) -> None:
        """As `soon`, from another thread. It does nothing once the loop has ended."""


def running_loop() -> Loop:
    return _AsyncioLoop() if anyio.get_cancelled_exc_class() is asyncio.CancelledError else _TrioLoop()


class _AsyncioLoop:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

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
