"""`context()`: what a step or tool can know about its call, tell the log, and have done durably."""

from __future__ import annotations

import copy
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, overload
from weakref import WeakKeyDictionary

import anyio
import attrs
import msgspec

from open_scaffold.concurrency.tasks import Wakeup
from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.checks import (
    Duration,
    check_instance,
    check_label,
    check_storable,
    optional_seconds,
    seconds,
)
from open_scaffold.domain.definitions.human import Question
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import (
    Agent,
    Input,
    OtherInput,
    Step,
    Subflow,
    check_can_be_child,
    resolve,
    return_type,
)
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import InvalidInput, ScaffoldError, WorkflowError
from open_scaffold.domain.state import from_json, thaw, to_json
from open_scaffold.domain.text import storable
from open_scaffold.domain.usage import Usage
from open_scaffold.domain.values import load_value, plain
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.calls import functions
from open_scaffold.engine.calls.signatures import Signature, signature_of
from open_scaffold.engine.live.functions import Function
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.deploys import upgraded_state
from open_scaffold.engine.machine.open_calls import Call, InnerCall
from open_scaffold.engine.machine.waits import TIMED_OUT, Receive

if TYPE_CHECKING:
    import svcs

_RESERVED = frozenset(name.partition(":")[0] for name in ev.PAYLOADS)

MAX_DEPTH = 100
"""Of a call's id. Each durable call inside another adds one level, and each agent's tool two."""
MAX_CHILD_DEPTH = 12

T = TypeVar("T")
S = TypeVar("S")
Arguments = TypeVarTuple("Arguments")
_return_types: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

current: ContextVar[Context] = ContextVar("open_scaffold.context")


def context() -> Context:
    """Return the `Context` of the step or tool that is running."""
    if (found := current.get(None)) is None:
        raise ScaffoldError("context() works only inside a step or a tool, while it runs.", code="NO_CONTEXT")
    return found


class Context:
    """What a step or tool can know about its call, and add to the log. `context()` returns it.

    `progress` and `emit` are plain calls that are safe from a thread. They are ignored once the attempt has ended.
    """

    def __init__(self, session: Session, call: Call) -> None:
        self._session = session
        self._call = call
        self._loop_thread = threading.get_ident()
        self._task = session.resources.loop.current_task()
        self._ended = False
        self._function: Function | None = None
        self._spends = 0
        self.state: Any = session.journal.state
        """The session's state, which is read-only here."""

    @property
    def session_id(self) -> str:
        """The id of the session that the call belongs to."""
        return self._session.id

    @property
    def attempt(self) -> int:
        """The number of this attempt, counted from 1. A crash uses up no attempt."""
        return self._call.failures + 1

    @property
    def key(self) -> str:
        """The same on every retry and resume of this call, and different for every other: an idempotency key."""
        return ids.key(self._session.id, self._session.cursor.origin, self._call.id)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the session's metadata."""
        return copy.deepcopy(self._session.journal.info.metadata)

    @property
    def usage(self) -> Usage:
        """What the session and its children have used so far."""
        return self._session.cursor.usage

    @property
    def services(self) -> svcs.Container:
        """This session's services. They are closed, last first, when its run stops."""
        return self._session.services

    @property
    def sessions(self) -> Sessions:
        """The runtime's `Sessions`, for reaching other sessions."""
        resources = self._session.resources
        return resources.sessions_for_calls or resources.sessions

    def progress(self, fraction: float, message: str = "") -> None:
        """Log how far the call has come, as a fraction from 0 to 1."""
        if not isinstance(fraction, int | float) or not math.isfinite(fraction):
            raise InvalidInput(f"progress takes a fraction from 0 to 1, not {fraction!r}.")
        self._report(ev.Progress(self._call.id, min(max(float(fraction), 0.0), 1.0), storable(str(message))), None)

    def emit(self, name: str, data: Any = None) -> None:
        """Log an event of your own, such as `order:shipped`."""
        check_label("An event's name", name)
        if (prefix := name.partition(":")[0]) in _RESERVED and ":" in name:
            raise InvalidInput(f"Names that start with '{prefix}:' are the runtime's. Choose another for {name!r}.")
        self._report(ev.Emitted(self._call.id, plain(data, f"the data of {name!r}")), name)

    def spend(self, usage: Usage) -> None:
        """Count a cost that arose outside the runtime, towards the session's usage and its budgets.

        From then on the budget is checked before this step, as before a model call. In a function that makes durable
        calls, a rerun does not count the same `spend` again.
        """
        amounts = msgspec.structs.astuple(usage) if isinstance(usage, Usage) else (-1,)
        if not all(each is None or (isinstance(each, int | float) and 0 <= each < math.inf) for each in amounts):
            raise InvalidInput(
                f"spend takes a Usage with no amount below 0, such as Usage(usd=0.1), not {usage!r:.80}."
            )
        self._spends += 1
        if not (self._call.inner and self._spends <= self._call.spends):
            self._report(ev.StepSpent(self._call.id, from_json(to_json(usage, Usage), Usage)), None)

    @overload
    def call(
        self,
        fn: Callable[[*Arguments], Awaitable[T]],
        /,
        *args: *Arguments,
        name: str | None = None,
        key: object = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        read_only: bool = False,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def call(
        self,
        fn: Callable[[*Arguments], T],
        /,
        *args: *Arguments,
        name: str | None = None,
        key: object = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        read_only: bool = False,
    ) -> Coroutine[Any, Any, T]: ...
    def call(  # type: ignore[misc]
        self,
        fn: Callable[..., Any],
        /,
        *args: Any,
        name: str | None = None,
        key: object = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        read_only: bool = False,
    ) -> Coroutine[Any, Any, Any]:
        """Await this to run `fn(*args)` as a step of its own: async, or sync on a thread. It gives the result.

        A rerun knows the call by its name, its arguments, and how many equal calls came before. `key` stands in for
        arguments that are unstable or cannot be stored. For keyword arguments, use `functools.partial`. Whatever `fn`
        raises comes as a `StepError`. With `read_only` it changes nothing outside, so a backtest may run it.
        """
        caller, target = self._caller("call"), fn.func if isinstance(fn, partial) else fn
        if isinstance(fn, Workflow | Agent):
            raise InvalidInput(f"call takes a function, and {fn.name!r} is a workflow or an agent. Use context().run.")
        if not callable(fn):
            raise InvalidInput(f"call takes a function and its arguments, as in call(pay, 40), not {fn!r:.80}.")
        if isinstance(target, Tool) and (target.approval or target.child):
            raise InvalidInput(
                f"Tool {target.name!r} needs an approval or a child, which call cannot give it. Use ask or run."
            )
        own_name = getattr(target, "__name__", None) or getattr(target, "name", None) or type(target).__name__
        if own_name == "<lambda>" and key is None:
            raise InvalidInput(
                "A lambda could not be recognised after a crash, as what it closes over is not among its arguments. "
                "Give a key=, or pass a named function and its arguments."
            )
        name = own_name.strip("<>") if name is None else name
        check_label("A call's name", name)
        check_instance("call", "retry", retry, Retry)
        work: Step[Any] = Step(
            name=name,
            run=fn,
            output=_return_type(target),
            update=None,
            retry=retry,
            timeout=optional_seconds("call", "timeout", timeout),
            state=None,
            read_only=read_only,
        )
        bound, keywords = (fn.args, fn.keywords) if isinstance(fn, partial) else ((), {})
        return caller._value(
            "step", signature_of("step", name, key, (*bound, *args), keywords), work, work.output, args
        )

    @overload
    def run(
        self, work: Workflow[S, Input], input: Input | OtherInput = None, *, key: object = None
    ) -> Coroutine[Any, Any, S]: ...
    @overload
    def run(self, work: Agent[Any, T], input: Any = None, *, key: object = None) -> Coroutine[Any, Any, T]: ...
    def run(
        self, work: Agent[Any] | Workflow[Any], input: Any = None, *, key: object = None
    ) -> Coroutine[Any, Any, Any]:
        """Await this to run an agent, with its tool loop, for its output; or a workflow, as a child, for its state.

        An agent whose `prompt` is a function gets `input` in place of the state. Any other is sent `input` as a
        message. Its `update` and `transcript` are not called.
        """
        caller = self._caller("run")
        if not isinstance(work, Agent | Workflow):
            raise InvalidInput(f"run takes an agent or a workflow, not {work!r:.80}. For a function, use call.")
        kind = "agent" if isinstance(work, Agent) else "subflow"
        signature = signature_of(kind, work.name, key, () if input is None else (input,))
        if isinstance(work, Workflow):
            return caller._child(signature, work, input)
        if callable(work.prompt) and input is not None:
            return caller._value(kind, signature, work, work.output, (input,))
        return caller._value(kind, signature, work, work.output, (self.state,), input)

    def ask(self, question: Question, *, key: object = None) -> Coroutine[Any, Any, Any]:
        """Await this to put any `human` question to a person. It gives the answer."""
        caller = self._caller("ask")
        if not isinstance(question, Question):
            raise InvalidInput(f"ask takes a question, such as human.approval('Go?'), not {question!r:.80}.")
        prompt, options = (resolve(each, self.state) for each in (question.prompt, question.options))
        question = attrs.evolve(question, prompt=prompt, options=list(options))
        signature = signature_of(question.type, "ask", key, (prompt, *filter(None, [question.options])))
        return caller._value("question", signature, question, question.output)

    def sleep(self, duration: Duration, *, key: object = None) -> Coroutine[Any, Any, None]:
        """Await this to wait on a timer that outlasts the process."""
        caller, amount = self._caller("sleep"), seconds("sleep", "duration", duration)
        return caller._value("timer", signature_of("timer", "sleep", key, (amount,)), amount, Any)

    def receive(
        self,
        name: str,
        *,
        output: Any = Any,
        timeout: Duration | None = None,
        default: Any = msgspec.UNSET,
        key: object = None,
    ) -> Coroutine[Any, Any, Any]:
        """Await this for the value of the next `sessions.signal(id, value, name=name)`. One sent early is kept.

        After `timeout` it gives `default`, or with none raises `WaitTimeout`. A value that does not fit the type
        `output` is dropped, and raises `InvalidInput`.
        """
        caller = self._caller("receive")
        check_label("A signal's name", name)
        check_storable("receive", "output", output)
        work = Receive(name, output, optional_seconds("receive", "timeout", timeout), default is not msgspec.UNSET)
        return caller._signal(signature_of("signal", "receive", key, (name,)), work, default)

    def _caller(self, method: str) -> Context:
        """A call's function may use the context that it closes over, but what it asks for is its own."""
        active = current.get(None)
        caller = active if active is not None and active._session is self._session and not self._ended else self
        if threading.get_ident() != self._loop_thread:
            raise ScaffoldError(
                f"context().{method} cannot be awaited in a sync step or tool, which runs on a thread. "
                "Make its function `async def`.",
                code="NO_CONTEXT",
            )
        if caller._ended and (caller._function is None or caller._function.state == "closed"):
            raise ScaffoldError(
                f"context().{method} was called after {caller._call.name!r} had ended. "
                "Await every durable call, and every task that makes one, before the function returns.",
                code="NO_CONTEXT",
            )
        return caller

    async def _request(self, kind: str, signature: Signature, work: Any, *given: Any) -> InnerCall:
        session, call = self._session, self._call
        if self._function is None:
            self._caller(kind)
            if ids.depth_of(call.id) >= MAX_DEPTH:
                raise WorkflowError(f"Durable calls are nested over {MAX_DEPTH} deep. Use a loop.", code="MAX_DEPTH")
            self._function = session.functions[call.id] = Function(call, self._task, Wakeup(session.resources.loop))
        return await functions.request(session, self._function, kind, signature, work, *given)

    async def _value(self, kind: str, signature: Signature, work: Any, declared: Any, *given: Any) -> Any:
        return self._loaded(await self._request(kind, signature, work, *given), declared)

    async def _signal(self, signature: Signature, work: Receive, default: Any) -> Any:
        inner = await self._request("signal", signature, work)
        return default if inner.shape == TIMED_OUT else self._loaded(inner, work.output)

    async def _child(self, signature: Signature, child: Workflow[Any], input: Any) -> Any:
        depth, above = 1, self._session.policy.parent
        while above is not None:
            depth, above = depth + 1, above.policy.parent
        if depth > MAX_CHILD_DEPTH:
            message = f"{child.name!r} would be a child {depth} deep, and the limit is {MAX_CHILD_DEPTH}."
            raise WorkflowError(f"{message} Check whether it calls itself without end.", code="MAX_DEPTH")
        check_can_be_child(child)
        work: Subflow[Any] = Subflow(workflow=child, input=lambda *_: input, update=None, state=None)
        inner = await self._request("subflow", signature, work)
        if inner.version == child.version:
            return self._loaded(inner, child.state_type)
        return thaw(upgraded_state(child, Cursor(state_version=inner.version), inner.output)[0])

    def _loaded(self, inner: InnerCall, declared: Any) -> Any:
        known = self._session.workflow.known_types
        return load_value(inner.output, inner.shape, declared, known, f"the result of {inner.name}")

    def _report(self, payload: ev.Payload, name: str | None) -> None:
        if self._ended or self._call.id not in self._session.cursor.calls:
            return
        if threading.get_ident() == self._loop_thread:
            self._session.emit(Decision(payload, caused_by=self._call.event_id), name)
            self._session.commit_soon()
        else:
            with suppress(anyio.RunFinishedError):
                anyio.from_thread.run_sync(self._report, payload, name, token=self._session.resources.loop_token)


def _return_type(function: Any) -> Any:
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return return_type(function)
    if function not in _return_types:
        _return_types[function] = return_type(function)
    return _return_types[function]
