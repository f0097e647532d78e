"""Keeps what the user's async code raises from cancelling or ending more than its own call."""

from __future__ import annotations

import asyncio
import math
from contextlib import suppress

import anyio

from open_scaffold.concurrency.loop import Loop
from open_scaffold.concurrency.tasks import Wakeup
from open_scaffold.domain.errors import ScaffoldError, caused
from open_scaffold.engine.machine.user_code import as_failure


class contained:
    """Around code that awaits the user's. Only the run's own cancellation leaves it as other than an `Exception`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        if raised is None or isinstance(raised, Exception):
            return
        if isinstance(raised, anyio.get_cancelled_exc_class()):
            if not _is_cancelled():
                error = ScaffoldError("it awaited something that was cancelled.", code="CANCELLED", retryable=True)
                raise caused(error, raised)
        elif not (isinstance(raised, BaseExceptionGroup) and _is_cancelled()):
            raise as_failure(raised) from raised


async def absorb_cancellation(loop: Loop) -> None:
    """A call may cancel its own task as it returns, and a task that ends cancelled takes its group with it."""
    loop.soon((next_turn := Wakeup(loop)).set)
    while not next_turn.is_set:
        with suppress(ScaffoldError), contained():
            await next_turn.wait()
            break


def _is_cancelled() -> bool:
    if anyio.current_effective_deadline() == -math.inf:
        return True
    if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        return False
    # `asyncio.run` ends by cancelling every task directly, this one and its parent too, before any scope knows.
    own = anyio.get_current_task()
    return {own.id, own.parent_id} <= {id(task) for task in asyncio.all_tasks() if task.cancelling()}
