"""The ways to run a workflow from blocking code. The event loop is in a thread of its own, behind anyio's portal."""

from __future__ import annotations

import atexit
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from open_scaffold.api import resume, run
from open_scaffold.domain.definitions.work import Input, OtherInput
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ConfigError, InvalidInput
from open_scaffold.domain.events import Event
from open_scaffold.domain.results import WorkflowResult
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.hosts.worker import Worker
from open_scaffold.engine.runtime import Runtime
from open_scaffold.layers.runtime import open_runtime

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class _Loop:
    """An event loop in another thread, whose work the calling thread waits for."""

    def __init__(self, portal: BlockingPortal) -> None:
        self._portal = portal
        self._thread = portal.call(threading.get_ident)
        self._blocks: list[ExitStack] = []
        self._stopped = False

    def call(self, function: Callable[P, Awaitable[T]], /, *arguments: P.args, **keywords: P.kwargs) -> T:
        self._check()
        ended = threading.Event()

        async def work() -> T:
            try:
                return await function(*arguments, **keywords)
            finally:
                ended.set()

        future = self._portal.start_task_soon(work)
        try:
            return future.result()
        except CancelledError:
            self._check()
            raise
        finally:
            # After Ctrl-C the work is still running. Once it has unwound, its session is free to be resumed.
            future.cancel()
            ended.wait()

    @contextmanager
    def enter(self, make: Callable[[], AbstractAsyncContextManager[T]]) -> Iterator[T]:
        self._check()
        with ExitStack() as block:
            value = block.enter_context(self._portal.wrap_async_context_manager(self._portal.call(make)))
            self._blocks.append(block)
            block.callback(self._blocks.remove, block)
            yield value

    def close_blocks(self) -> None:
        """Close what is still open, newest first, so that a worker ends before its runtime."""
        with ExitStack() as blocks:
            for block in self._blocks:
                blocks.push(block)

    def stop(self) -> None:
        """Cancel what other threads still wait for, which would otherwise keep the loop alive."""
        self._stopped = True
        with suppress(RuntimeError):  # The loop has ended already.
            self._portal.call(self._portal.stop, True)

    def _check(self) -> None:
        if self._stopped:
            raise ConfigError("This runtime is closed. Use it inside its `with open_runtime_sync()` block.")
        if threading.get_ident() == self._thread:
            raise ConfigError(
                "An observer or an async step runs on the runtime's own event loop, so a blocking call there would "
                "wait for itself. Make the call from a plain `def` step, or from another thread."
            )


@contextmanager
def _new_loop() -> Iterator[_Loop]:
    with start_blocking_portal() as portal:
        loop = _Loop(portal)
        try:
            yield loop
        finally:
            loop.stop()


def _arguments_of(original: Callable[P, object]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Show type checkers and `help()` the arguments of `original` on a function that passes them on."""

    def copy(function: Any) -> Any:
        returns = inspect.signature(function).return_annotation
        function.__signature__ = inspect.signature(original).replace(return_annotation=returns)
        return function

    return copy


if TYPE_CHECKING:

    def _typed(method: Callable[Concatenate[Sessions, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]: ...


class SyncSessions:
    """Every method of `Sessions`, as a blocking one."""

    def __init__(self, loop: _Loop, sessions: Sessions) -> None:
        self._loop = loop
        self._sessions = sessions

    def __dir__(self) -> Iterable[str]:
        return [name for name in dir(Sessions) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Sessions, name):
            raise AttributeError(f"sessions has no method {name!r}.", name=name, obj=self)
        method = getattr(self._sessions, name)

        @functools.wraps(method)
        def blocking(*arguments: Any, **keywords: Any) -> Any:
            return self._loop.call(method, *arguments, **keywords)

        return blocking

    @contextmanager
    def follow(self, id: str, start: int = 0, *, names: str | Iterable[str] | None = None) -> Iterator[Iterator[Event]]:
        """Follow the log, live, until the session ends: `with follow(id) as events`."""
        with self._loop.enter(lambda: self._sessions.follow(id, start, names=names)) as follower:
            yield iter(lambda: self._loop.call(lambda: anext(follower, None)), None)

    if TYPE_CHECKING:
        abort = _typed(Sessions.abort)
        cancel_round = _typed(Sessions.cancel_round)
        delete = _typed(Sessions.delete)
        erase = _typed(Sessions.erase)
        events = _typed(Sessions.events)
        export = _typed(Sessions.export)
        fork = _typed(Sessions.fork)
        get = _typed(Sessions.get)
        import_ = _typed(Sessions.import_)
        list = _typed(Sessions.list)
        pause = _typed(Sessions.pause)
        prompt = _typed(Sessions.prompt)
        prune = _typed(Sessions.prune)
        respond = _typed(Sessions.respond)
        resume = _typed(Sessions.resume)
        send = _typed(Sessions.send)
        signal = _typed(Sessions.signal)
        start = _typed(Sessions.start)
        state = _typed(Sessions.state)
        wait_for = _typed(Sessions.wait_for)


class SyncWorker:
    def __init__(self, loop: _Loop, worker: Worker) -> None:
        self._loop = loop
        self._worker = worker

    def drain(self) -> None:
        """Take no more sessions, let the work in flight finish, and leave the rest queued."""
        self._loop.call(self._worker.drain)


class SyncRuntime:
    """A runtime for blocking code, as `open_runtime_sync()` gives it. Several threads may use it at once."""

    def __init__(self, loop: _Loop, runtime: Runtime) -> None:
        self._loop = loop
        self._runtime = runtime
        self.sessions = SyncSessions(loop, runtime.sessions)
        """The methods of `Sessions`, without `await`. `follow` takes a plain `with` and `for`."""

    @contextmanager
    def worker(self, workflows: Iterable[Workflow[Any]], **options: Any) -> Iterator[SyncWorker]:
        """Run those workflows' sessions in the background: `with runtime.worker(workflows)`.

        The options are those of `Runtime.worker()`.
        """
        with self._loop.enter(lambda: self._runtime.worker(workflows, **options)) as worker:
            yield SyncWorker(self._loop, worker)


@_arguments_of(open_runtime)
@contextmanager
def open_runtime_sync(*arguments: Any, **keywords: Any) -> Iterator[SyncRuntime]:
    """Open a `SyncRuntime`, for as long as the block: `with open_runtime_sync() as runtime`.

    The arguments are those of `open_runtime()`.
    """
    with ExitStack() as stack:
        loop = stack.enter_context(_new_loop())
        runtime = stack.enter_context(loop.enter(lambda: open_runtime(*arguments, **keywords)))
        stack.callback(loop.close_blocks)
        # One that is left open has to close while the loop's thread still runs, or Python would never exit.
        atexit.register(close := stack.close)
        stack.callback(atexit.unregister, close)
        yield SyncRuntime(loop, runtime)


def run_sync(
    workflow: Workflow[S, Input],
    input: Input | OtherInput = None,
    *,
    runtime: SyncRuntime | None = None,
    observer: object = None,
    session_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
) -> WorkflowResult[S]:
    """Do what `run()` does, from blocking code. It also works where an event loop is running, as in a notebook.

    `runtime` comes from `open_runtime_sync()`. Ctrl-C cancels the work in flight, and the session can be resumed.
    """
    with _loop_of(runtime) as (loop, opened):
        return loop.call(
            lambda: run(
                workflow,
                input,
                runtime=opened,
                observer=observer,
                session_id=session_id,
                metadata=metadata,
                budget=budget,
            )
        )


def resume_sync(
    workflow: Workflow[S],
    session_id: str,
    *,
    runtime: SyncRuntime | None = None,
    observer: object = None,
    budget: Budget | None = None,
) -> WorkflowResult[S]:
    """Do what `resume()` does, from blocking code, as `run_sync()` does for `run()`."""
    with _loop_of(runtime) as (loop, opened):
        return loop.call(lambda: resume(workflow, session_id, runtime=opened, observer=observer, budget=budget))


@contextmanager
def _loop_of(runtime: SyncRuntime | None) -> Iterator[tuple[_Loop, Runtime | None]]:
    if runtime is None:
        with _new_loop() as loop:
            yield loop, None
    elif isinstance(runtime, SyncRuntime):
        yield runtime._loop, runtime._runtime
    else:
        raise InvalidInput(
            f"runtime takes what `with open_runtime_sync() as runtime` gives, not {runtime!r:.80}. "
            "On a runtime from open_runtime(), use `await run(...)` or `await resume(...)`."
        )
