"""Durable calls: how a function's `await` meets the log.

Theory of operation
-------------------
A function does not run its durable calls. It asks for one, and waits. Asking logs `step:called`, which puts an open
call into the cursor, and makes a claim, which holds in memory what the log cannot: the code and its arguments. From
there the interpreter treats the call like a phase's work, with the same starts, retries, tools and children. Its result
is folded into its owner's record, and the function is woken to read it there.

A function is never saved. After a crash, a wait or a retry it runs again from its top, and each call that it asks for
is looked up in that record by its signature and by how many equal calls came before. One that has ended gives its
result at once, and one that is open is claimed again. Order plays no part, so branches may race.

A call that is not in the record is new, unless the function has changed. So while finished calls of its name are
unclaimed, it is held back. If nothing more is asked for during the quiet time, the function has diverged.

An error can cancel other branches, so there order does matter. A logged error is held back until the function has
caught up with the calls that began before it, and nothing starts afresh until the logged errors have been raised.

After each round of deciding, `review` looks at every function. One whose calls all wait is cancelled, and logged as
waiting. Python cannot say whether it also awaits something of its own, so it must first have been idle for a moment.

An open call that nobody awaits is parked: its questions are withdrawn and it wakes nothing, but it keeps its finished
work.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import anyio
from anyio.lowlevel import checkpoint

from open_scaffold.concurrency.tasks import Wakeup
from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import BudgetExceeded, InvalidInput, ScaffoldError, WorkflowError
from open_scaffold.engine.calls.signatures import Signature
from open_scaffold.engine.live.functions import Claim, Function
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.open_calls import Call, InnerCall

_REPLAYS_PER_TURN = 500
_LOOK_AGAIN = 0.005
# These are the shares of the quiet time that a function must be idle for before it is cancelled to wait.
_IDLE_WITHOUT_BRANCHES = 1 / 100
_IDLE_WITH_BRANCHES = 1 / 8


async def request(
    session: Session,
    function: Function,
    kind: Any,
    signature: Signature,
    work: Any,
    arguments: tuple[Any, ...] = (),
    input: Any = None,
) -> InnerCall:
    """Gives the call once it has ended well, and raises its logged error otherwise."""
    if function.state != "running":
        await _cancelled()
    function.asked += 1
    function.idle_since = None
    function.has_branches |= session.resources.loop.current_task() is not function.task
    if session.resources.guide is not None:
        await session.resources.guide.before_call(session, function, signature.digest)
        if function.state != "running":
            await _cancelled()
    if kind == "question" and function.claimed[signature.digest]:
        raise InvalidInput(f"{signature} is open already, and their answers could be swapped. Give each a key=.")
    if function.errors and _starts_afresh(session, function, signature):
        await _hold(session, function, lambda: bool(function.errors), function.errors.clear)
    if earlier := function.unclaimed.get(signature.digest):
        index = earlier.popleft()
        inner = session.cursor.calls[function.id].inner[index]
        if inner.ended_at is not None:
            function.unclaimed_results[inner.name] -= 1
            function.behind.pop(index, None)
            if inner.error is not None:
                await _catch_up(session, function, inner.ended_at)
            if function.asked % _REPLAYS_PER_TURN == 0:
                await checkpoint()
            return _result(inner)
    else:
        if function.unclaimed_results[signature.name]:
            await _rule_out_divergence(session, function, signature)
        index = len(session.cursor.calls[function.id].inner)
    id, owner = ids.inner(function.id, index), session.cursor.calls[function.id]
    if (call := session.cursor.calls.get(id)) is None or call.parked:
        called = ev.StepCalled(id, owner.id, kind, signature.name, signature.digest, signature.shown)
        session.emit(Decision(called, caused_by=owner.event_id))
    claim = Claim(signature.digest, work, arguments, input, Wakeup(session.resources.loop))
    session.claims[id] = function.claims[id] = claim
    function.claimed[signature.digest] += 1
    session.wakeup.set()
    try:
        await claim.ended.wait()
    except BaseException:
        if function.state == "running":  # The function itself has cancelled this await.
            claim.awaited, function.idle_since = False, None
            cancel_tasks(session, id)
            session.wakeup.set()
        raise
    if function.state != "running":
        await _cancelled()
    _release(session, function, id)
    return _result(session.cursor.calls[function.id].inner[index])


def _result(inner: InnerCall) -> InnerCall:
    if inner.error is not None:
        raise ScaffoldError.from_dict(inner.error)  # It is rebuilt in a live run too, so that a rerun sees the same.
    return inner


async def _cancelled() -> NoReturn:
    """For a call that is made, or still awaited, once its function is over. It neither runs nor is logged."""
    await checkpoint()
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        raise asyncio.CancelledError
    raise ScaffoldError("The step has been cancelled, so it can make no more durable calls.", code="CANCELLED")


def _starts_afresh(session: Session, function: Function, signature: Signature) -> bool:
    if not (earlier := function.unclaimed.get(signature.digest)):
        return not function.unclaimed_results[signature.name]  # Otherwise it is held as a possible divergence.
    if session.cursor.calls[function.id].inner[earlier[0]].ended_at is not None:
        return False
    call = session.cursor.calls.get(ids.inner(function.id, earlier[0]))
    return call is None or call.parked


async def _catch_up(session: Session, function: Function, failed_at: int) -> None:
    """Before a logged error is raised again, the other branches get as far as they had when it was first raised."""

    def has_earlier_call() -> bool:
        return next(iter(function.behind.values()), failed_at) < failed_at

    def has_earlier_error() -> bool:
        return bool(function.errors) and function.errors[-1] < failed_at

    def give_up() -> None:
        while has_earlier_call():
            function.behind.popitem(last=False)
        while has_earlier_error():
            function.errors.pop()

    try:
        await _hold(session, function, lambda: has_earlier_call() or has_earlier_error(), give_up)
    finally:
        if function.errors[-1:] == [failed_at]:
            function.errors.pop()
        elif failed_at in function.errors:
            function.errors.remove(failed_at)


async def _rule_out_divergence(session: Session, function: Function, signature: Signature) -> None:
    def diverge() -> None:
        session.stopping_for = session.stopping_for or _diverged(session, function, signature)
        _stop(session, function, "diverged")

    await _hold(session, function, lambda: function.unclaimed_results[signature.name] > 0, diverge)
    await _hold(session, function, lambda: bool(function.errors), function.errors.clear)


async def _hold(
    session: Session, function: Function, is_needed: Callable[[], bool], give_up: Callable[[], None]
) -> None:
    """Wait while that is needed, and give up once the function has asked for nothing during the quiet time."""
    quiet_time, asked, since = session.resources.quiet_time, function.asked, time.monotonic()
    function.doubts += 1
    try:
        while function.state == "running" and is_needed():
            if function.asked != asked:
                asked, since = function.asked, time.monotonic()
            elif time.monotonic() - since > quiet_time:
                give_up()
            await anyio.sleep(_LOOK_AGAIN)
    finally:
        function.doubts -= 1
        if function.claims and not function.doubts:
            session.wakeup.set()  # Those that are left may all be waiting.
    if function.state != "running":
        await _cancelled()


def _diverged(session: Session, function: Function, signature: Signature) -> ScaffoldError:
    owner = session.cursor.calls[function.id]
    unclaimed = (owner.inner[index] for index in sorted(each for left in function.unclaimed.values() for each in left))
    logged = next(inner for inner in unclaimed if inner.name == signature.name and inner.ended_at is not None)
    return WorkflowError(
        f"{owner.name!r} now asks for {signature}, but its log holds a finished {logged.name}({logged.arguments}) that "
        "it has not asked for again. Nothing was run. Mend the code and resume; if the arguments differ on every run, "
        f"compute them in a call or give key=. If a branch took over {session.resources.quiet_time:g} s between two "
        "calls, move that wait into a call, or raise open_runtime(quiet_time=).",
        code="DIVERGED",
    )


async def wind_up(session: Session, function: Function) -> None:
    """The function has returned or raised. The calls that it left in flight may finish, and no more of them start."""
    if function.state == "running":
        function.state = "returned"
        for claim in function.claims.values():
            claim.awaited = False
        if function.claims:
            session.wakeup.set()
            await function.at_rest.wait()
    else:
        await _cancelled()  # It caught its cancellation, and what it did next counts for nothing.


def review(session: Session, function: Function) -> None:
    """Park what the function no longer awaits, and cancel it if it has only waiting left."""
    for id in [id for id, claim in function.claims.items() if not claim.awaited and not _is_busy(session, id)]:
        if function.state != "closed":
            park(session, [id])
        _release(session, function, id)
    if function.state == "returned" and not function.claims:
        function.at_rest.set()
    if function.state != "running":
        return
    if not function.claims or function.doubts or any(_is_busy(session, id) for id in function.claims):
        function.idle_since = None
    elif any(claim.ended.is_set for claim in function.claims.values()):
        function.idle_since = None  # It is about to be given a result.
    elif (left := _idle_time(session, function)) > 0:
        session.wake_in(left)
    else:
        _stop(session, function, "suspending")


def _idle_time(session: Session, function: Function) -> float:
    """How much longer it must stay idle."""
    now = time.monotonic()
    function.idle_since = function.idle_since or now
    share = _IDLE_WITH_BRANCHES if function.has_branches else _IDLE_WITHOUT_BRANCHES
    # A call that was open or finished and has not been asked for again may belong to a slow branch.
    is_behind = any(function.unclaimed_results.values()) or any(_open_unclaimed(session, function))
    return function.idle_since + session.resources.quiet_time * (1 if is_behind else share) - now


def close(session: Session, function: Function, decision: Decision | None) -> Decision | None:
    """The attempt's task is ending, with a decision unless it was cancelled. Gives what to log for it."""
    if function.state == "suspending":
        decision = Decision(ev.StepWaiting(function.id))
    if decision is not None:
        park(session, list(_open_unclaimed(session, function)))
    function.state = "closed"
    for id, claim in list(function.claims.items()):
        claim.ended.set()  # A task that the function started by itself may still be waiting.
        claim.awaited = False
        if not _is_busy(session, id):
            _release(session, function, id)
    if not function.claims:  # Otherwise it stays until the tasks of its calls have ended.
        session.functions.pop(function.id, None)
    return decision


def unless_fatal(session: Session, decision: Decision, error: ScaffoldError) -> Decision | None:
    """A durable call's failure, unless no `except` may see it. The call then stays open, and the session fails."""
    if error.code not in (BudgetExceeded.code, "DIVERGED"):
        return decision
    session.stopping_for = session.stopping_for or error
    if isinstance(failed := decision.payload, ev.ChildFailed) and failed.child_position is not None:
        return Decision(ev.ChildProgressed(failed.call, failed.child_position))  # So a resume revives the child.
    return None


def park(session: Session, call_ids: Iterable[str]) -> None:
    for id in call_ids:
        if (call := session.cursor.calls.get(id)) is not None and not call.parked:
            withdraw_questions(session, call)
            session.emit(Decision(ev.StepCancelled(id), caused_by=call.event_id))


def withdraw_questions(session: Session, call: Call) -> None:
    for question in session.cursor.questions.asked_by(each.id for each in session.cursor.family(call)):
        session.emit(Decision(ev.InputWithdrawn(question.id, question.call or "")))


def cancel_tasks(session: Session, call_id: str) -> None:
    if (call := session.cursor.calls.get(call_id)) is not None:
        for each in session.cursor.family(call):
            if each.id in session.running:
                session.cancel(each.id)


def _stop(session: Session, function: Function, state: Any) -> None:
    function.state = state
    session.cancel(function.id)


def _is_busy(session: Session, call_id: str) -> bool:
    if call_id in session.running:
        return True
    call = session.cursor.calls.get(call_id)
    return call is not None and any(each.id in session.running for each in session.cursor.family(call))


def _open_unclaimed(session: Session, function: Function) -> Iterable[str]:
    calls = session.cursor.calls
    unclaimed = (ids.inner(function.id, index) for left in function.unclaimed.values() for index in left)
    return (id for id in unclaimed if id in calls and not calls[id].parked)


def _release(session: Session, function: Function, call_id: str) -> None:
    signature = session.claims[call_id].signature
    function.claimed[signature] -= 1
    if not function.claimed[signature]:
        del function.claimed[signature]
    del session.claims[call_id], function.claims[call_id]
    function.idle_since = None
    if function.claims:
        session.wakeup.set()  # Those that are left may all be waiting.
    elif function.state == "closed":
        session.functions.pop(function.id, None)
