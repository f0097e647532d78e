"""The one interpreter: decide, commit, start the work, wait; and again."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import ScaffoldError, StoreError
from open_scaffold.domain.session import FINAL, Status
from open_scaffold.engine import crashes, failures, inbox
from open_scaffold.engine.agents import run_turn
from open_scaffold.engine.children import Interpret, pass_down, run_child
from open_scaffold.engine.cursor import AgentCall, ChildCall, StepCall, order_of
from open_scaffold.engine.decide import decide
from open_scaffold.engine.scene import Move
from open_scaffold.engine.session import Session
from open_scaffold.engine.starts import STARTS, restart
from open_scaffold.engine.steps import run_step
from open_scaffold.engine.tasks import Wakeup, task_group
from open_scaffold.engine.tools import run_tool
from open_scaffold.engine.tracing import traced_call, traced_run

logger = logging.getLogger("open_scaffold")

_MOVES_PER_COMMIT = 500
"""Bounds both a commit's size and how long deciding holds the event loop."""
_TRICKLE_WINDOW = 0.03
"""Seconds that streamed text and progress wait for more to share their commit."""


class Interpreter:
    def __init__(self, session: Session, interpret_child: Interpret) -> None:
        self.session = session
        self.interpret_child = interpret_child
        self.journal = session.journal
        self.running: set[str] = set()
        """The calls that have a task, or will once their start is committed."""
        self.alarm: tuple[datetime, anyio.CancelScope] | None = None
        self.trickling = False
        self.tasks: TaskGroup

    async def run(self, opening: list[Move]) -> None:
        session, journal, runtime = self.session, self.journal, self.session.runtime
        if journal.cursor.stopped in FINAL:
            session.driver.opened(session.id, journal.cursor.length)
            if session.observation is not None:
                session.observation.tell("started", session.id)
            await journal.release()
            return
        unsubscribe = runtime.bus.subscribe(session.id, self._on_bus)
        try:
            with traced_run(session):
                goes_on = await self._begin(opening)
                runtime.running[session.id] = session
                if goes_on:
                    async with task_group() as self.tasks:
                        session.on_trickle = self._on_trickle
                        await self._loop()
        except BaseException as raised:
            # A run that is cancelled has not crashed, and must not be counted as if it had.
            spared = journal.cursor.crashes and not isinstance(raised, Exception)
            if not journal.broken and journal.info.length:
                with anyio.CancelScope(shield=True), suppress(ScaffoldError):
                    await self._commit("queued" if spared else "running")  # results that were in hand
            raise
        finally:
            session.on_trickle = lambda: None
            unsubscribe()
            with anyio.CancelScope(shield=True):
                await session.close_services()
                if runtime.running.get(session.id) is session:
                    del runtime.running[session.id]
                late = await journal.release()
        logger.debug("Session %s of %r is %s.", session.id, session.workflow.name, journal.info.status)
        if session.failure is not None:
            failures.logger.error("Session %s of %r failed: %s", session.id, session.workflow.name, session.failure)
        if late and journal.cursor.stopped not in FINAL:
            await inbox.settle(runtime, session.id)
        if journal.cursor.stopped == "aborted":
            await inbox.abort_children(runtime, journal.cursor)

    async def _begin(self, opening: list[Move]) -> bool:
        """Gives whether the session can go on now."""
        session, journal = self.session, self.journal
        before = journal.cursor
        if session.observation is not None:
            session.observation.begin(session)
        await self._take_letters()
        if journal.cursor.pausing:  # nothing is in flight yet
            session.play(Move(ev.WorkflowPaused()))
        if journal.cursor.stopped and session.driver.revives:
            session.play(Move(ev.WorkflowResumed()))
        admitted = not journal.cursor.stopped and self._get_past_crashes()
        if admitted:
            for move in opening:
                session.play(move)
        await self._commit("running" if admitted else "queued")
        session.driver.opened(session.id, before.asked_at if before.questions else before.length)
        return admitted and not journal.cursor.stopped

    def _get_past_crashes(self) -> bool:
        session, admits = self.session, self.session.driver.admits_suspect
        if admits is None:  # Whoever calls `resume` has chosen this session, and is not kept waiting.
            if session.cursor.crashes:
                session.play(Move(ev.WorkflowResumed()))
            return True
        now = session.runtime.clock.now()
        if self.journal.info.status == "running":  # as its last writer left it
            session.play(crashes.after_crash(session.cursor, now))
        cursor = session.cursor
        if cursor.stopped or cursor.crashes < crashes.SUSPECT_AT:
            return not cursor.stopped
        if (cursor.backoff or now) > now or not admits(cursor.crashes):
            return False
        if cursor.backoff:
            session.play(Move(ev.WorkflowResumed(cursor.crashes)))
        return True

    async def _loop(self) -> None:
        session, journal = self.session, self.journal
        while True:
            async with session.runtime.turnstile:
                await self._time_out_questions()
                await self._take_letters()
                starts, more = self._decide()
                wound_down = self._winding_down() and not self.running and not more
                if wound_down and journal.cursor.pausing:
                    session.play(Move(ev.WorkflowPaused()))
                await self._commit("queued" if wound_down else "running")
            if wound_down:
                return
            if journal.has_letters and not journal.cursor.stopped:
                # The commit found a letter. If it is a pause or an abort, the work just logged must not begin.
                await self._take_letters()
                more = True
            elif journal.cursor.stopped:
                return
            if journal.cursor.stopped or journal.cursor.pausing:
                self.running.difference_update(starts)
            else:
                for call_id in starts:
                    self.tasks.start_soon(self._work, call_id)
            if more:
                await anyio.lowlevel.checkpoint()
            elif self.running or session.wakeup.is_set or self._waits():
                self._set_alarm()
                await session.wakeup.wait()
            else:
                return

    def _decide(self) -> tuple[list[str], bool]:
        """Play moves until there is only waiting left. Gives the calls to start, and whether it stopped early."""
        session, journal = self.session, self.journal
        session.wakeup.is_set = False
        starts: list[str] = []
        winding_down = self._winding_down()
        ready = [] if winding_down else self._ready_calls()
        for _ in range(_MOVES_PER_COMMIT):
            if journal.cursor.stopped or (winding_down and not self._owes_update()):
                return starts, False
            scene = session.scene()
            move = restart(scene, scene.cursor.calls[ready.pop()]) if ready else decide(scene)
            if move is None or (winding_down and isinstance(move.payload, STARTS)):
                return starts, False
            session.play(move)
            if isinstance(move.payload, STARTS):
                starts.append(move.payload.call)
                self.running.add(move.payload.call)
            elif isinstance(move.payload, ev.ToolResult):  # a denial can free its agent
                ready = self._ready_calls()
        return starts, True

    def _ready_calls(self) -> list[str]:
        """Open calls with no task: after a crash, a backoff, an answer or a turn. The first to start comes last."""
        calls = self.journal.cursor.calls
        if len(calls) == len(self.running):
            return []
        now = self.session.runtime.clock.now()
        idle = (id for id, call in calls.items() if id not in self.running and call.ready(now))
        return sorted(idle, key=order_of, reverse=True)

    def _winding_down(self) -> bool:
        return self.journal.cursor.pausing or self.session.driver.draining()

    def _owes_update(self) -> bool:
        now = self.journal.cursor.round
        return now.unapplied > 0 and not now.active and not now.failed

    async def _work(self, call_id: str) -> None:
        session = self.session
        call = session.cursor.calls[call_id]
        with traced_call(session, call):
            if isinstance(call, StepCall):
                move = await run_step(session, call)
            elif isinstance(call, AgentCall):
                move = await run_turn(session, call)
            elif isinstance(call, ChildCall):
                move = await run_child(session, call, self.interpret_child)
            else:
                move = await run_tool(session, call)
        if session.runtime.closed:  # a failure now may only be that of the closing services, and must not be logged
            raise StoreError("The runtime closed while this session ran. Resume it in an open one.", retryable=False)
        session.play(replace(move, caused_by=call.event_id))
        self.running.discard(call_id)
        session.wakeup.set()
        if session.runtime.loop.task_was_cancelled():
            await self._absorb_cancellation()

    async def _absorb_cancellation(self) -> None:
        """A call may cancel its own task as it returns, and a task that ends cancelled takes its group with it."""
        loop = self.session.runtime.loop
        loop.soon((turn := Wakeup(loop)).set)
        while not turn.is_set:
            with suppress(ScaffoldError), failures.contained():
                await turn.wait()
                break

    async def _commit(self, status: Status = "running") -> None:
        session = self.session
        session.flush_deltas()
        if events := await self.journal.commit(status, busy=bool(self.running)):
            session.driver.committed(events)
        if session.observation is not None:
            session.observation.release(self.journal.info.length)

    async def _take_letters(self) -> None:
        if self.journal.has_letters:
            for letter in await self.journal.unread_letters():
                if payload := self.journal.take(letter):
                    self.session.play(Move(payload))
                    await pass_down(self.session, payload, self.running)

    async def _time_out_questions(self) -> None:
        session, cursor = self.session, self.journal.cursor
        if cursor.questions and cursor.deadline is not None and not cursor.stopped:
            now = session.runtime.clock.now()
            # Only those on disk: after a crash, a letter for any other would use up its key and answer nothing.
            committed = {request.id for request in self.journal.info.pending}
            for question in cursor.questions:
                if question.id in committed and question.deadline is not None and question.deadline <= now:
                    default = inbox.answer_letter(ev.InputResponse(question.id, question.default, timed_out=True))
                    await inbox.post(session.runtime, session.id, default)
                    self.journal.has_letters = True

    def _waits(self) -> bool:
        """With nothing running: whether this run stays for what the session waits on."""
        session, cursor = self.session, self.journal.cursor
        if cursor.timer is not None and session.driver.waits_for_timers:
            return True
        answering = session.observation is not None and session.observation.answering
        return bool(cursor.questions) and (session.driver.waits_for_answers or answering)

    def _set_alarm(self) -> None:
        cursor = self.journal.cursor
        busy = self.running and len(cursor.calls) == len(self.running) and not cursor.questions
        when = None if busy or self._winding_down() else cursor.wake_at
        if self.alarm is not None and self.alarm[0] != when:
            self.alarm[1].cancel()
            self.alarm = None
        if self.alarm is None and when is not None:
            self.alarm = (when, anyio.CancelScope())
            self.tasks.start_soon(self._ring, *self.alarm)

    async def _ring(self, when: datetime, scope: anyio.CancelScope) -> None:
        with scope:
            await self.session.runtime.clock.sleep_until(when)
            self.alarm = None
            self.session.wakeup.set()

    def _on_trickle(self) -> None:
        if not self.trickling:
            self.trickling = True
            self.session.runtime.loop.later(_TRICKLE_WINDOW, self._flush)

    def _flush(self) -> None:
        self.trickling = False
        self.session.wakeup.set()

    def _on_bus(self, session_id: str, events: Sequence[ev.Event]) -> None:
        if not events:
            self.journal.has_letters = True
            self.session.wakeup.set()
