"""Calling a step's or tool's function: async on the loop, sync on a thread, under its timeout and `context()`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anyio

from open_scaffold.domain.definitions.checks import is_async
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.engine.context import Context, current
from open_scaffold.engine.cursor import Call
from open_scaffold.engine.failures import stray
from open_scaffold.engine.session import Session

_on_threads: list[str] = []
"""The keys of the calls whose threads are alive. A thread cannot be stopped, and may outlive its runtime."""


async def invoke(
    session: Session,
    call: Call,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    timeout: float | None,
) -> Any:
    context = Context(session, call)
    token = current.set(context)
    try:
        if not is_async(function):
            return await _on_thread(session, context.key, lambda: function(*arguments, **keywords), timeout)
        if timeout is None:
            return await function(*arguments, **keywords)
        with anyio.move_on_after(timeout):
            return await function(*arguments, **keywords)
        raise _timed_out(timeout)
    except anyio.get_cancelled_exc_class() as cancellation:
        raise stray(cancellation) from cancellation
    except ExceptionGroup as group:
        if (only := _only_error(group)) is None:
            raise
        raise only from only.__cause__  # a task group's wrapper would hide both its text and its `retryable`
    except SystemExit as exit:
        raise ScaffoldError(f"it called sys.exit({exit.code!r}).", code="EXITED") from exit
    finally:
        context._ended = True
        current.reset(token)


async def _on_thread(session: Session, key: str, function: Callable[[], Any], timeout: float | None) -> Any:
    abandoned = False

    def tracked() -> tuple[Any]:
        _on_threads.append(key)
        try:
            # In a tuple, because trio refuses a coroutine as a thread's result, and a lambda may return one.
            return (None if abandoned else function(),)
        finally:
            _on_threads.remove(key)

    while key in _on_threads:  # an earlier attempt timed out, but still runs
        await anyio.sleep(0.01)
    async with session.runtime.threads:  # taken first, so that time in the queue does not count
        try:
            with anyio.move_on_after(timeout):
                (result,) = await anyio.to_thread.run_sync(
                    tracked, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
                )
                return await result if inspect.isawaitable(result) else result
        finally:
            abandoned = True
    raise _timed_out(timeout)


def _only_error(error: Exception) -> Exception | None:
    if not isinstance(error, ExceptionGroup):
        return error
    return _only_error(error.exceptions[0]) if len(error.exceptions) == 1 else None


def _timed_out(timeout: float | None) -> ScaffoldError:
    return ScaffoldError(f"it timed out after {timeout:g} s.", code="TIMEOUT", retryable=True)
