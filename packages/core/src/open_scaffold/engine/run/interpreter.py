"""The one interpreter. It runs one session, until that ends or has only waiting left.

Theory of operation
-------------------
The interpreter knows nothing that the log does not say, except which calls have a task right now. It goes round one
loop:

1. Read the inbox. Answers, signals, pauses and aborts from any process become events.
2. Decide. It asks `machine/decide.py` for the next event, over and over, until the answer is to wait. The journal folds
   each event into the cursor at once, so each decision sees the one before.
3. Commit. The journal writes all those events in one append, and then publishes them.
4. Launch. Each call whose start is now on disk gets a task, which makes one attempt and emits how it went.
5. Wait, for a task to end, a letter to come or a timer to ring.

A task's result is thus committed together with the decisions that follow from it and the next call's start: one flush a
step. And since work is launched only after a commit, nothing runs whose cause a crash could lose.

There is no separate path for recovery. After a crash, a backoff or an answer, the cursor has open calls with no task,
and deciding starts those again before it asks for anything new.

A step or tool may ask for durable calls, which then are open calls like any other: see `calls/functions.py`.

To wind down, for a pause or a worker that is stopping, deciding starts nothing. The loop ends when the last task has.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from datetime import datetime
from itertools import chain, filterfalse

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled
from msgspec.structs import replace

from open_scaffold.concurrency.tasks import task_group
from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import BudgetExceeded, ScaffoldError, StoreError
from open_scaffold.domain.session import FINAL, Status
from open_scaffold.engine.calls import functions
from open_scaffold.engine.calls.children import pass_down
from open_scaffold.engine.containment import absorb_cancellation
from open_scaffold.engine.live.observers import Observation
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.live.tracing import TraceCall, traced_run
from open_scaffold.engine.log import inbox
from open_scaffold.engine.machine import crashes, failures, ids
from open_scaffold.engine.machine.decide import decide, stop_for
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.letters import denials
from open_scaffold.engine.machine.open_calls import Call
from open_scaffold.engine.machine.starts import STARTS, restart

logger = logging.getLogger("open_scaffold")

_DECISIONS_PER_COMMIT = 500
"""Bounds both a commit's size and how long deciding holds the event loop."""
_ABORTS_TO_CHECK = 16


class Interpreter:
    def __init__(self, session: Session, observation: Observation | None) -> None:
        self.session = session
        self.journal = session.journal
        self.observation = observation
        self.running = session.running
        self.decided_at = session.log.clock.now()
        self.alarm: tuple[datetime, anyio.CancelScope] | None = None
        self.trace_call: TraceCall = nullcontext
        self.tasks: TaskGroup

    async def run(self, opening: list[Decision]) -> None:
        """`opening` creates the session, or brings a stored one up to today's code."""
        session, journal, log = self.session, self.journal, self.session.log
        if journal.cursor.stopped in FINAL:
            session.policy.opened(session.id, journal.cursor.length)
            if self.observation is not None:
                self.observation.tell("started", session.id)
            await journal.release()
            return
        abandoned = len(journal.cursor.abandoned)
        if journal.cursor.style == "chat":  # It has no end at which to make up for an abort that a crash cut short.
            abandoned = max(0, abandoned - _ABORTS_TO_CHECK)
        unsubscribe = log.bus.subscribe(session.id, self._on_bus)
        try:
            with traced_run(session) as self.trace_call:
                if await self._begin(opening):
                    log.running[session.id] = journal
                    async with task_group() as self.tasks:
                        try:
                            await self._loop()
                        finally:
                            session.cancel_all()
        except BaseException as raised:
            await self._save_results_in_hand(cancelled=not isinstance(raised, Exception))
            raise
        finally:
            unsubscribe()
            with anyio.CancelScope(shield=True):
                await session.close_services()
                if log.running.get(session.id) is journal:
                    del log.running[session.id]
                has_late_letters = await journal.release()
        logger.debug("Session %s of %r is %s.", session.id, session.workflow.name, journal.info.status)
        if session.failure is not None:
            failures.logger.error("Session %s of %r failed: %s", session.id, session.workflow.name, session.failure)
        if has_late_letters and journal.cursor.stopped not in FINAL:
            await inbox.log_letters(log, session.id)
        if journal.cursor.stopped == "aborted":
            await inbox.abort_children(log, journal.cursor)
        await inbox.abort_abandoned(
            log, journal.cursor.abandoned[0 if journal.cursor.stopped in FINAL else abandoned :]
        )

    async def _loop(self) -> None:
        session = self.session
        while True:
            async with session.resources.turnstile:
                await self._read_inbox()
                starts = self._decide()
                for function in list(session.functions.values()):
                    functions.review(session, function)
                status = self._status()
                await self._commit(status)
            if status != "running":
                return
            await self._launch(starts)
            if not await self._wait():
                return

    # The five parts of the loop

    async def _read_inbox(self) -> None:
        if self.journal.cursor.questions:
            await self._time_out_questions()
            # A sub-agent cannot see that a message waits, and may have asked since it came.
            for denial in denials(self.journal.cursor) if self.journal.cursor.messages else ():
                await self._take_in_and_pass_down(denial)
        if self.journal.has_letters:
            for letter in await self.journal.unread_letters():
                self.session.wakeup.set()
                for payload in self.journal.accept(letter):
                    await self._take_in_and_pass_down(payload)

    async def _take_in_and_pass_down(self, payload: ev.Payload) -> None:
        before = self.journal.cursor
        self._take_in([payload])
        await pass_down(self.session, payload, before)

    def _take_in(self, payloads: Sequence[ev.Payload]) -> bool:
        """Emit what has come from outside. Gives whether there was anything."""
        for payload in payloads:
            self.session.emit(Decision(payload))
            if isinstance(payload, ev.PhaseCancelled):
                self.session.cancel_all()
        return bool(payloads)

    def _decide(self) -> list[str]:
        """Emit decisions until there is only waiting left. Gives the calls that they start."""
        session, journal = self.session, self.journal
        session.wakeup.is_set = False
        starts: list[str] = []
        winding_down = self.session.winding_down
        ready = [] if winding_down else self._ready_calls()
        look_again, guide = False, session.resources.guide
        for _ in range(_DECISIONS_PER_COMMIT):
            if journal.cursor.stopped or (winding_down and not journal.cursor.round.owes_update):
                return starts
            if guide is not None and self._take_in(guide.due(session)):
                ready, look_again = [], True
                continue
            if look_again and not ready:
                ready, look_again = self._ready_calls(), False
            context, is_open_call = session.decision_context(), bool(ready)
            decision = restart(context, context.cursor.calls[ready.pop()]) if ready else decide(context)
            if decision is None and guide is not None and self._take_in(guide.when_idle(session)):
                look_again = True
                continue
            if decision is None or (winding_down and isinstance(decision.payload, STARTS)):
                return starts
            session.emit(decision)
            if isinstance(decision.payload, STARTS):
                starts.append(decision.payload.call)
                self.running[decision.payload.call] = None
            elif is_open_call:  # It went on without a task, which may have freed it or another.
                look_again = True
        session.wakeup.set()  # There is more to decide after this commit.
        return starts

    def _status(self) -> Status:
        """Anything but "running" ends this run."""
        if (
            not (self.journal.cursor.stopped or self.running or self.session.wakeup.is_set)
            and self.session.winding_down
        ):
            if (error := self.session.stopping_for) is not None:
                self.session.emit(stop_for(self.session.decision_context(), error))
            elif self.journal.cursor.pausing:
                self.session.emit(Decision(ev.WorkflowPaused()))
            else:
                return "queued"
        return self.journal.cursor.stopped or "running"

    async def _commit(self, status: Status) -> None:
        self.session.flush_deltas()
        if events := await self.journal.commit(status, busy=bool(self.running)):
            self.session.policy.committed(events)
        if self.observation is not None:
            self.observation.release(self.journal.info.length)

    async def _launch(self, starts: list[str]) -> None:
        await self._read_inbox()  # If the commit found a pause or an abort, the work just logged must not begin.
        cursor, claims = self.journal.cursor, self.session.claims
        for call_id in starts:
            if call_id not in self.running:
                continue  # It was cancelled during the commit.
            if cursor.stopped or cursor.pausing:
                del self.running[call_id]
            elif call_id in claims:
                self.running[call_id] = claims[call_id].variables.run(
                    self.tasks.start_soon, self._attempt, cursor.calls[call_id]
                )
            else:
                self.running[call_id] = self.tasks.start_soon(self._attempt, cursor.calls[call_id])

    async def _wait(self) -> bool:
        """Gives False if nothing is running, and this run does not stay for what the session waits on."""
        session, cursor = self.session, self.journal.cursor
        if session.wakeup.is_set:
            await checkpoint()
            return True
        takes_answers = session.policy.waits_for_answers or (self.observation and self.observation.answering)
        if not (
            self.running
            or (session.policy.waits_for_timers and cursor.timer is not None)
            or (takes_answers and cursor.questions)
            or (session.policy.waits_for_answers and (cursor.awaited_signals or cursor.listening))
        ):
            return False
        self._set_alarm()
        await session.wakeup.wait()
        return True

    # One call's task

    async def _attempt(self, call: Call) -> None:
        session, resources = self.session, self.session.resources
        run, decision = resources.kinds[call.kind].run, None
        assert run is not None
        try:
            await checkpoint_if_cancelled()
            with self.trace_call(call):
                decision = await run(session, call)
        except BudgetExceeded as error:
            session.stopping_for = session.stopping_for or error
        except Exception:
            if call.id in session.cursor.calls:  # A task that outlives its cancelled round may trip over anything.
                raise
        finally:
            del self.running[call.id]
            if resources.closed:  # A failure now may only be that of the closing services, and must not be logged.
                decision = None
            self._conclude(call, decision)
        if resources.closed:
            raise StoreError("The runtime closed while this session ran. Resume it in an open one.", retryable=False)
        if resources.loop.task_was_cancelled():
            await absorb_cancellation(resources.loop)

    def _conclude(self, call: Call, decision: Decision | None) -> None:
        """A task that was cancelled has no decision. Its call stays open, as after a crash."""
        session = self.session
        if function := session.functions.get(call.id):
            decision = functions.close(session, function, decision)
        if decision is not None and decision.error is not None and call.owner is not None:
            decision = functions.unless_fatal(session, decision, decision.error)
        if decision is not None and call.id in session.cursor.calls:  # Otherwise its round was cancelled.
            session.emit(replace(decision, caused_by=call.event_id))
        session.wakeup.set()  # After the function that awaits this, so that its next call shares the commit.

    # Before and after the loop

    async def _begin(self, opening: list[Decision]) -> bool:
        """Gives whether the session can go on now."""
        session, journal = self.session, self.journal
        before = journal.cursor
        if session.resources.guide is not None:
            await session.resources.guide.opened(session)
        if self.observation is not None:
            self.observation.begin(session)
        await self._read_inbox()
        if journal.cursor.pausing:  # Nothing is in flight yet.
            session.emit(Decision(ev.WorkflowPaused()))
        if journal.cursor.stopped and session.policy.revives:
            session.emit(Decision(ev.WorkflowResumed()))
        is_early = journal.cursor.start_at is not None and journal.cursor.start_at > session.log.clock.now()
        admitted = not (journal.cursor.stopped or is_early) and self._get_past_crashes()
        for decision in opening if admitted else ():
            session.emit(decision)
        await self._commit("running" if admitted else "queued")
        session.policy.opened(session.id, before.asked_at if before.questions else before.length)
        return admitted and not journal.cursor.stopped

    def _get_past_crashes(self) -> bool:
        session, admits = self.session, self.session.policy.admits_suspect
        if admits is None:  # Whoever calls `resume` has chosen this session, and is not kept waiting.
            if session.cursor.crashes:
                session.emit(Decision(ev.WorkflowResumed()))
            return True
        now = session.log.clock.now()
        if self.journal.info.status == "running":  # Its last writer never said that it had stopped.
            session.emit(crashes.after_crash(session.cursor, now))
        cursor = session.cursor
        if cursor.stopped or cursor.crashes < crashes.SUSPECT_AT:
            return not cursor.stopped
        if (cursor.backoff or now) > now or not admits(cursor.crashes):
            return False
        if cursor.backoff:
            session.emit(Decision(ev.WorkflowResumed(cursor.crashes)))
        return True

    async def _save_results_in_hand(self, *, cancelled: bool) -> None:
        journal = self.journal
        if not journal.broken and journal.info.length:
            with anyio.CancelScope(shield=True), suppress(ScaffoldError):
                # A run that is cancelled has not crashed, and must not add to a count of crashes.
                await self._commit("queued" if cancelled and journal.cursor.crashes else "running")

    # What those parts need to know

    def _ready_calls(self) -> list[str]:
        """Open calls with no task: after a crash, a backoff, an answer or a turn. The first to start comes last."""
        calls = self.journal.cursor.calls
        if len(calls) == len(self.running):
            return []
        now = self.decided_at = self.session.log.clock.now()
        idle = (
            self._to_start(calls[id])
            for id in filterfalse(self.running.__contains__, chain(calls.free, calls.due(now)))
        )
        return sorted(set(filter(None, idle)), key=ids.order_of, reverse=True)

    def _to_start(self, call: Call) -> str | None:
        """Only its function has a durable call's code. So for one that is not claimed, that function is started."""
        calls, claims = self.journal.cursor.calls, self.session.claims
        while call.owner is not None:
            durable = calls[call.owner] if call.of_agent else call
            if durable.owner is None:
                break
            if durable.id in claims:
                # A call that ended while its function was being cancelled to wait would leave nothing to wake that.
                is_running = self.session.functions[durable.owner].state == "running"
                return call.id if is_running and claims[durable.id].awaited else None
            if durable.owner in self.running or durable.owner in self.session.functions:
                return None
            call = calls[durable.owner]
        return call.id

    async def _time_out_questions(self) -> None:
        session, cursor = self.session, self.journal.cursor
        if (
            cursor.deadline is not None
            and not cursor.stopped
            and (due := cursor.questions.due(session.log.clock.now()))
        ):
            # Only those on disk: after a crash, a letter for any other would use up its key and answer nothing.
            committed = {request.id for request in self.journal.info.pending}
            for question in due:
                if question.id in committed:
                    default = inbox.answer_letter(ev.InputResponse(question.id, question.default, timed_out=True))
                    await inbox.post(session.log, session.id, default)
                    self.journal.has_letters = True

    def _set_alarm(self) -> None:
        cursor = self.journal.cursor
        busy = self.running and len(cursor.calls) == len(self.running) and not cursor.questions
        when = None if busy or self.session.winding_down else cursor.wake_at
        if when is not None and self.session.running and when <= self.decided_at:
            # That call is due, but waits for its function to claim it.
            times = (cursor.deadline, cursor.calls.wake_after(self.decided_at))
            when = min((time for time in times if time is not None and time > self.decided_at), default=None)
        if self.alarm is not None and self.alarm[0] != when:
            self.alarm[1].cancel()
            self.alarm = None
        if self.alarm is None and when is not None:
            self.alarm = (when, anyio.CancelScope())
            self.tasks.start_soon(self._ring, *self.alarm)

    async def _ring(self, when: datetime, scope: anyio.CancelScope) -> None:
        with scope:
            await self.session.log.clock.sleep_until(when)
            self.alarm = None
            self.session.wakeup.set()

    def _on_bus(self, session_id: str, events: Sequence[ev.Event]) -> None:
        if not events:  # It is news of a letter.
            self.journal.has_letters = True
            self.session.wakeup.set()
