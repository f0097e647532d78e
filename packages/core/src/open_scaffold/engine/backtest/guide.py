"""Stands in for the outside world while a trial runs: its answers, signals, messages and clock."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NoReturn

import anyio
import attrs
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.answers import fit_answer
from open_scaffold.domain.errors import (
    ScaffoldError,
    describe,
)
from open_scaffold.domain.state import apply_patches, dump_state, load_state
from open_scaffold.domain.text import shortened
from open_scaffold.domain.usage import Usage
from open_scaffold.domain.values import sent_shape
from open_scaffold.engine.backtest.logs import StoredLog
from open_scaffold.engine.backtest.memory import (
    Arrival,
    ForkPatch,
    Memory,
    Place,
    Unfinished,
    asked_at,
    digest,
    is_start_input,
    progress_of,
    question_key,
    question_name,
    tool_key,
)
from open_scaffold.engine.backtest.races import Race, function_name, signature_of, wait_for_errors
from open_scaffold.engine.backtest.settings import Purse, Settings
from open_scaffold.engine.live.functions import Function
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.letters import cancellation
from open_scaffold.engine.machine.open_calls import AgentCall, ChildCall, SignalCall, ToolRun
from open_scaffold.engine.machine.user_code import callback
from open_scaffold.services.clock import Clock

ENDED_AS_BASELINE = "The baseline's log ends here."
REACHED_UNTIL = "It has reached the phase at which the backtest stops."
STOPPED_SHORT = "It could not go on: see its last workflow:departed."


class LeapingClock:
    """Waits only where a real host has asked for a pause."""

    def __init__(self, real: Clock) -> None:
        self._real = real
        self._ahead = timedelta(0)
        self.waits_until: datetime | None = None

    def now(self) -> datetime:
        return self._real.now() + self._ahead

    async def sleep_until(self, when: datetime) -> None:
        await checkpoint()
        if self.waits_until is not None:
            await self._real.sleep_until(min(when, self.waits_until) - self._ahead)
        self._ahead += max(when - self.now(), timedelta(0))


@attrs.define
class _Track:
    """What is known of one of the trial's sessions."""

    session: Session
    calls: Place
    """Those that lead to it in the trial."""
    path: Place
    """Those that lead to its counterpart in the baseline."""
    memory: Memory
    arrivals: list[Arrival]
    """Those that are still to come, the next one last."""
    patches: list[ForkPatch]
    """Likewise."""
    is_past_end: bool = False
    """It is a child, and has passed the point at which the baseline's was cut off."""
    spent: dict[str, Usage] = attrs.field(factory=dict)
    """What each step or tool that is running for real has spent so far."""
    summaries: dict[str, ev.AgentCompacted] = attrs.field(factory=dict)
    """By call, the logged summary that its turn has just been given."""
    held: set[str] = attrs.field(factory=set)
    """The calls and questions that get nothing, because the baseline's got nothing."""
    state: tuple[Any, str] = (None, "")


class TrialGuide:
    def __init__(self, family: list[StoredLog], settings: Settings, purse: Purse, clock: LeapingClock) -> None:
        self.settings, self.purse, self.clock = settings, purse, clock
        self.tracks: dict[str, _Track] = {}
        self.ending: str | None = None
        """Once this is set no more work is done, and the session at the top is aborted with it."""
        self._family = family
        self._children = {each.path: each for each in family[1:]}
        self._memories: dict[int, Memory] = {}
        self._unfinished: Unfinished | None = None
        self._stuck_since: float | None = None

    def close(self) -> None:
        """Its sessions refer back to it, so without this the logs would stay in memory until a full collection."""
        self.tracks, self._memories, self._family = {}, {}, []

    async def opened(self, session: Session) -> None:
        calls: Place = ()
        path: Place = ()
        is_past_end = False
        if (parent := session.policy.parent) is not None:
            call = next(call for call in parent.cursor.children if call.session_id == session.id)
            above = self.tracks[parent.id]
            calls, path = (*above.calls, call.id), self.counterpart(parent, call)
            is_past_end = above.is_past_end or (path in above.memory.open_children and path not in self._children)
        if earlier := self.tracks.get(session.id):  # A child is opened again after each wait.
            is_past_end |= earlier.is_past_end
        if (memory := self._memories.get(id(session.workflow))) is None:
            memory = self._memories[id(session.workflow)] = Memory(session.workflow, self._family)
        arrivals, patches = memory.arrivals.get(path, []), memory.patches.get(path, [])
        if (arrivals or patches) and session.opened_at > 1:  # It is being resumed, and has had some of them.
            async for page in session.log.history.pages(session.id, 0, session.opened_at):
                sent = (event.payload for event in page if not is_start_input(session.cursor, event.payload))
                arrivals = arrivals[sum(map(_is_arrival, sent)) :]
                patches = patches[sum(_is_fork_patch(event.payload) for event in page) :]
        track = self.tracks[session.id] = _Track(
            session, calls, path, memory, arrivals[::-1], patches[::-1], is_past_end
        )
        session.listeners.append(partial(_note_spending, track))

    def counterpart(self, parent: Session, call: ChildCall) -> Place:
        """A function's branches may start their children in another order, so those are known by their signatures."""
        track = self.tracks[parent.id]
        signature = signature_of(parent.cursor, call)
        alike = track.memory.children.get((*track.path, signature), []) if signature else []
        return (*track.path, alike[0] if alike and call.id not in alike else call.id)

    def race_of(self, session: Session, function_id: str) -> Race:
        track = self.tracks[session.id]
        return track.memory.races[*track.path, function_name(session.cursor, function_id)]

    async def before_call(self, session: Session, function: Function, signature: str) -> None:
        await wait_for_errors(session, function, self.race_of(session, function.id), signature)

    def due(self, session: Session) -> Sequence[ev.Payload]:
        track, cursor = self.tracks[session.id], session.cursor
        while track.patches and _takes(track.patches[-1], cursor):
            self._patch(session, track.patches.pop())
            cursor = session.cursor
        is_cut_off = _is_cut_off(track)
        track.is_past_end |= is_cut_off
        if session.policy.parent is None:
            if is_cut_off:
                self.ending = self.ending or ENDED_AS_BASELINE
            if cursor.phase == self.settings.until and cursor.phase is not None:
                self.ending = self.ending or REACHED_UNTIL
            if self.ending is not None:
                return [ev.WorkflowAborted(self.ending, sorted(cursor.calls, key=ids.order_of))]
        if self.ending is not None:
            return ()
        for question in cursor.questions:
            if question.child_position is None and question.id not in track.held:
                return self._answer(track, question) or self.due(session)
        for call in cursor.calls.values() if cursor.awaited_signals else ():
            if isinstance(call, SignalCall) and call.signals and not call.parked and call.id not in track.held:
                track.held.add(call.id)
                entry = track.memory.find(("signal", call.awaited or ""), (*track.path, call.id))
                if entry and isinstance(entry.result, Unfinished):
                    self._unfinished = entry.result
                elif entry and entry.result:
                    return [ev.SignalReceived(entry.result[0], call.awaited)]
        while track.arrivals and _is_stale_stop(track.arrivals[-1], cursor):
            track.arrivals.pop()
        if track.arrivals and _has_come(track.arrivals[-1], cursor):
            return [track.arrivals.pop().payload]
        return ()

    def _patch(self, session: Session, patch: ForkPatch) -> None:
        try:
            patched = apply_patches(dump_state(session.journal.state), patch.patches)
            state = load_state(patched, session.workflow.state_type)
        except ScaffoldError as error:
            reason = f"the baseline is a fork, whose patch does not fit the trial's state: {error.message}"
            self.stop_short(session, None, "blocked", reason)
        else:
            session.emit(Decision(ev.StateUpdated(patches=patch.patches, source="fork"), state))

    def when_idle(self, session: Session) -> Sequence[ev.Payload]:
        """Where all that is left is what the baseline never finished, the trial is stopped as the baseline was."""
        track, cursor, parent = self.tracks[session.id], session.cursor, session.policy.parent
        if cursor.listening:
            messages = [each for each in track.arrivals if isinstance(each.payload, ev.InputMessage)]
            if not messages:
                return [ev.WorkflowAborted(ENDED_AS_BASELINE)]
            track.arrivals.remove(messages[-1])
            return [messages[-1].payload]
        is_stuck = all(id in track.held or _only_awaits(session, id) for id in session.running)
        if self._unfinished is None or self.ending is not None or not is_stuck:
            self._stuck_since = None
            return ()
        if parent is not None:
            self.tracks[parent.id].held.add(track.calls[-1])
            parent.wakeup.set()
            return ()
        upcoming = track.arrivals[-1] if track.arrivals else None
        if upcoming and isinstance(upcoming.payload, ev.PhaseCancelled) and cursor.round.active:
            track.arrivals.pop()
            self._unfinished = None
            return cancellation(cursor)
        if self._unfinished.why == "ended" and self._family[0].info.status not in ("completed", "failed"):
            return [ev.WorkflowAborted(ENDED_AS_BASELINE, sorted(cursor.calls, key=ids.order_of))]
        # The baseline's function stopped awaiting this. The trial's may be about to do the same.
        self._stuck_since = self._stuck_since or time.monotonic()
        if not track.held.intersection(session.running):
            self._stuck_since = None
        elif (left := self._stuck_since + session.resources.quiet_time - time.monotonic()) > 0:
            session.wake_in(left)
        else:
            self.stop_short(session, None, "blocked", "waits for a call that the baseline never finished")
            return self.due(session)
        return ()

    def state_digest(self, session: Session) -> str:
        track, state = self.tracks[session.id], session.journal.state
        if track.state[0] is not state:
            track.state = (state, digest(dump_state(state)))
        return track.state[1]

    def depart(self, session: Session, at: str | None, what: Any, reason: str, spent: Usage | None = None) -> None:
        """Log, at the top, what the baseline has no result for."""
        calls = self.tracks[session.id].calls
        while session.policy.parent is not None:
            session = session.policy.parent
        session.emit(Decision(ev.WorkflowDeparted(what, reason, calls[0] if calls else at, spent)))
        session.wakeup.set()

    def stop_short(self, session: Session, at: str | None, what: Any, reason: str) -> None:
        if self.ending is None:
            self.depart(session, at, what, reason)
            self.ending = STOPPED_SHORT

    async def hold(self, session: Session, call_id: str, unfinished: Unfinished | None = None) -> NoReturn:
        """For a call that gets no result. Its task ends when the trial, or its round, does."""
        self._unfinished = unfinished or self._unfinished
        self.tracks[session.id].held.add(call_id)
        session.wakeup.set()
        await anyio.sleep_forever()
        raise AssertionError

    async def hold_if_over(self, session: Session, call_id: str) -> None:
        if self.ending is not None:
            await self.hold(session, call_id)
        if self.tracks[session.id].is_past_end:
            await self.hold(session, call_id, Unfinished("ended"))

    def _answer(self, track: _Track, question: ev.InputRequested) -> Sequence[ev.Payload]:
        session, memory, answers = track.session, track.memory, self.settings.answers
        at = asked_at(session.cursor, question)
        place, asker = (*track.path, at), session.cursor.calls.get(at)
        entry = memory.find(question_key(question, self.state_digest(session)), place)
        if entry is None and isinstance(asker, ToolRun):
            entry = memory.find(("overtaken", *tool_key(asker)), place) or memory.unfinished(tool_key(asker), place)
        elif entry is None and asker is not None and (signature := signature_of(session.cursor, asker)):
            entry = memory.unfinished(("call", signature), place)
        if track.is_past_end or (entry is not None and isinstance(entry.result, Unfinished)):
            self._unfinished = entry.result if entry and not track.is_past_end else Unfinished("ended")
            track.held.add(question.id)
            return ()
        if entry is not None and not entry.result.timed_out:
            return [replace(entry.result, id=question.id)]
        if entry is not None and question.deadline is not None:
            return [ev.InputResponse(question.id, question.default, timed_out=True)]
        asked, why = f"asks {shortened(question.prompt, 200)!r}", "which the baseline did not ask on this state"
        try:
            if answers == "reuse" and (entry := memory.find_by_name(question_name(question), place)):
                answer = entry.result.answer
            else:
                answer = callback("answers", answers, copy.deepcopy(question.request)) if callable(answers) else None
            if answer is not None:
                fitting = fit_answer(question.request, answer)
                self.depart(session, at, "assumed", f"{asked}, and was given {shortened(repr(fitting), 80)}")
                return [ev.InputResponse(question.id, fitting, "backtest", shape=sent_shape(answer))]
            if answers is not None and question.deadline is not None:
                self.depart(session, at, "assumed", f"{asked}, and was left to time out")
                return [ev.InputResponse(question.id, question.default, timed_out=True)]
        except Exception as error:
            why = f"and the answer assumed for it is of no use: {describe(error)}"
        self.stop_short(session, at, "unanswered", f"{asked}, {why}")
        track.held.add(question.id)
        return ()


def _note_spending(track: _Track, event: ev.Event, before: Cursor) -> None:
    if isinstance(payload := event.payload, ev.StepSpent) and payload.call in track.spent:
        track.spent[payload.call] += payload.usage


def _is_cut_off(track: _Track) -> bool:
    """The session stands where the baseline's log ends."""
    end, cursor = track.memory.cut_off.get(track.path), track.session.cursor
    if end is None or track.arrivals or cursor.calls or cursor.messages or cursor.signals:
        return False
    return end == (cursor.phase, progress_of(cursor))


def _takes(patch: ForkPatch, cursor: Cursor) -> bool:
    """A patch voids the prompt of an agent that has had no reply, so none may be under way."""
    is_prompting = any(isinstance(call, AgentCall) and not call.has_progress for call in cursor.calls.values())
    return not is_prompting and progress_of(cursor) >= patch.at


def _is_fork_patch(payload: ev.Payload) -> bool:
    return isinstance(payload, ev.StateUpdated) and payload.source == "fork" and bool(payload.patches)


def _is_arrival(payload: ev.Payload) -> bool:
    return isinstance(payload, ev.InputMessage | ev.PhaseCancelled) or payload == ev.SignalReceived(
        getattr(payload, "value", None)
    )


def _is_stale_stop(arrival: Arrival, cursor: Cursor) -> bool:
    """The trial has finished the round that was cancelled in the baseline."""
    return isinstance(arrival.payload, ev.PhaseCancelled) and cursor.round.number > arrival.round


def _has_come(arrival: Arrival, cursor: Cursor) -> bool:
    """A message that the baseline took while it listened comes when the trial listens."""
    current_round = cursor.round
    if cursor.entering is not None or current_round.route is not None or current_round.number < arrival.round:
        return False
    if current_round.number > arrival.round:
        return isinstance(arrival.payload, ev.SignalReceived)
    if isinstance(arrival.payload, ev.PhaseCancelled):
        return False
    if arrival.turn is not None:
        agents = (call for call in cursor.calls.values() if isinstance(call, AgentCall) and call.owner is None)
        return any(call.turn == arrival.turn and not call.tools for call in agents)
    return arrival.at_start == current_round.untouched


def _only_awaits(session: Session, call_id: str) -> bool:
    return call_id in session.functions and bool(session.functions[call_id].claims)
