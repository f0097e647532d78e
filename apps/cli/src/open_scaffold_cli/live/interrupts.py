"""Ctrl-C or SIGTERM: the first asks for a gentle stop, and the second stops at once."""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from open_scaffold_cli.invoking import WAITING, unwrapped

_LAST_CHANCE = 2.0
"""Seconds for cancelled work to clean up. Code that blocks the event loop, or a thread, cannot be cancelled."""
_TIME_TO_CLOSE = 10.0
"""Seconds more for a command whose work did stop."""
_TIME_TO_EXIT = 0.2
"""Seconds for Python to exit by itself, which it does not while an abandoned step's thread runs."""
_SHOW_CURSOR = b"\x1b[?25h\n"


@asynccontextmanager
async def interruptible(
    gently: Callable[[], Awaitable[object]],
    last_words: Callable[[], str] = str,
    signals: Sequence[signal.Signals] = (signal.SIGINT, signal.SIGTERM),
) -> AsyncIterator[anyio.CancelScope]:
    """The first signal starts `gently`. The second cancels the block, and the scope's `cancelled_caught` says so.

    If the process lingers after that, it prints `last_words()` and exits with status 3, as safely as in any crash.
    """
    loop, asked, scope = asyncio.get_running_loop(), anyio.Event(), anyio.CancelScope()
    counter = itertools.count(1)

    def on_signal(number: int, frame: object) -> None:
        received = next(counter)  # a local, as the next signal may interrupt this handler
        loop.call_soon_threadsafe(asked.set if received == 1 else scope.cancel)
        if received == 2:
            threading.Thread(target=see_to_the_exit, daemon=True).start()

    def see_to_the_exit() -> None:
        main = threading.main_thread()
        main.join(_LAST_CHANCE)
        if scope.cancelled_caught:
            main.join(_TIME_TO_CLOSE)
        if main.is_alive():
            with suppress(OSError):
                os.write(2, (_SHOW_CURSOR if os.isatty(2) else b"") + last_words().encode())
        else:
            time.sleep(_TIME_TO_EXIT)
        os._exit(WAITING)

    async def stop_gently() -> None:
        await asked.wait()
        await gently()

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {each: signal.signal(each, on_signal) for each in signals if on_main_thread}
    try:
        with unwrapped():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(stop_gently)
                with scope:
                    yield scope
                tasks.cancel_scope.cancel()
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
