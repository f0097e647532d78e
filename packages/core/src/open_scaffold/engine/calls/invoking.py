"""Calling a step's or tool's function: async on the loop, sync on a thread, under its timeout and `context()`."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from open_scaffold.domain.definitions.checks import is_async
from open_scaffold.domain.errors import ScaffoldError, StoreError
from open_scaffold.engine.calls.budgets import check_budgets
from open_scaffold.engine.calls.context import Context, current
from open_scaffold.engine.calls.functions import wind_up
from open_scaffold.engine.containment import contained
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine.open_calls import Call
from open_scaffold.engine.machine.user_code import from_elsewhere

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
    spenders = session.cursor.spenders
    if spenders and not call.inner and (call.name in spenders or _owner_name(session, call) in spenders):
        await check_budgets(session)
    context = Context(session, call)
    try:
        value = await _invoke(context, session, function, arguments, keywords, timeout)
    except Exception:
        if context._function is not None:
            await wind_up(session, context._function)
        raise
    if context._function is not None:
        await wind_up(session, context._function)
    return value


def _owner_name(session: Session, call: Call) -> str | None:
    return session.cursor.calls[call.owner].name if call.owner is not None and call.kind == "step" else None


async def _invoke(
    context: Context,
    session: Session,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    timeout: float | None,
) -> Any:
    token = current.set(context)
    try:
        with contained():
            if not is_async(function):
                return await _on_thread(session, context.key, lambda: function(*arguments, **keywords), timeout)
            if timeout is None:
                return await _cancellable(function(*arguments, **keywords))
            with anyio.move_on_after(timeout):
                return await _cancellable(function(*arguments, **keywords))
        raise _timed_out(timeout)
    except Exception as raised:
        error = _only_error(raised) or raised  # A task group's wrapper would hide both its text and its `retryable`.
        if isinstance(error, StoreError) and not (error.retryable and error in session.resources.sessions._faults):
            raise from_elsewhere(error) from error
        if error is raised:
            raise
        raise error from error.__cause__
    finally:
        context._ended = True
        current.reset(token)


async def _cancellable(work: Awaitable[Any]) -> Any:
    """`asyncio.gather` may swap a scope's cancellation for one that no scope knows, which would end the whole run."""
    try:
        return await work
    except anyio.get_cancelled_exc_class():
        await checkpoint_if_cancelled()
        raise


async def _on_thread(session: Session, key: str, function: Callable[[], Any], timeout: float | None) -> Any:
    places, loop = session.resources.threads, session.resources.loop
    begun = threading.Lock()  # Whoever takes it, the thread or the caller giving up, gives the place back.

    def tracked() -> tuple[Any, BaseException | None]:
        """A pair, as trio refuses a coroutine as a thread's result, and asyncio mistakes some errors for its own."""
        if not begun.acquire(blocking=False):
            return None, None
        _on_threads.append(key)
        try:
            return function(), None
        except BaseException as raised:
            return None, raised
        finally:
            _on_threads.remove(key)
            loop.from_thread(places.release)

    while key in _on_threads:  # an earlier attempt timed out, but still runs
        await anyio.sleep(0.01)
    await places.acquire()  # before the timeout begins, so that time in the queue does not count
    with anyio.move_on_after(timeout):
        try:
            result, raised = await anyio.to_thread.run_sync(
                tracked, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        finally:
            if begun.acquire(blocking=False):
                places.release()
        if raised is not None:
            raise raised
        return await result if inspect.isawaitable(result) else result
    raise _timed_out(timeout)


def _only_error(error: Exception) -> Exception | None:
    if not isinstance(error, ExceptionGroup):
        return error
    return _only_error(error.exceptions[0]) if len(error.exceptions) == 1 else None


def _timed_out(timeout: float | None) -> ScaffoldError:
    return ScaffoldError(f"it timed out after {timeout:g} s.", code="TIMEOUT", retryable=True)
