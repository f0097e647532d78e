"""Speaking to a session from outside: post a letter, and see that it reaches the log."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import anyio

from open_scaffold.domain import events as ev
from open_scaffold.domain.answers import fit_answer
from open_scaffold.domain.errors import (
    AlreadyAnswered,
    InvalidAnswer,
    ScaffoldError,
    SessionBusy,
    SessionFinished,
    SessionNotFound,
)
from open_scaffold.domain.questions import InputRequest
from open_scaffold.domain.session import ENDED, FINAL, Letter, SessionInfo
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import sent_shape
from open_scaffold.engine.log.journal import Journal, Log
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.services.results import unwrap

_EVENTS_TO_CHECK = 200
_PATIENCE = 2.0
"""Seconds that a sender waits for the session's writer to take a letter. The letter is safe either way."""


def letter(kind: Literal["signal", "pause", "resume", "abort", "wake", "cancel"], value: Any = None) -> Letter:
    return Letter(f"{kind}:{secrets.token_hex(8)}", kind, value)


def answer_letter(answer: ev.InputResponse) -> Letter:
    """Answers and the timeout share one key, so the inbox picks the one winner."""
    return Letter(f"answer:{answer.id}", "answer", answer.answer, answer.id, answer.by, answer.timed_out, answer.shape)


async def post(log: Log, session_id: str, sent: Letter) -> bool:
    """Gives False if a letter with that key came first."""
    if accepted := unwrap(await log.store.post(session_id, sent)):
        log.bus.publish(session_id, ())
    return accepted


async def deliver(log: Log, session_id: str, sent: Letter) -> bool:
    """Post, then wait until the log shows it, so that the sender reads its own write."""
    if not await post(log, session_id, sent):
        return False
    give_up, delay = time.monotonic() + _PATIENCE, 0.001
    # From here on the letter is durable, so a fault is no reason to tell the sender that it failed.
    with suppress(ScaffoldError):
        while not await log_letters(log, session_id) and time.monotonic() < give_up:
            await anyio.sleep(delay)
            delay = min(delay * 2, 0.05)
            if all(unread.key != sent.key for unread in unwrap(await log.store.inbox(session_id))):
                break
    return True


async def log_letters(log: Log, session_id: str) -> bool:
    """Move the letters of a session that nobody runs into its log. Gives False if someone holds the session."""
    if session_id in log.running:
        return False
    try:
        journal = await Journal.acquire(log, session_id)
    except SessionBusy:
        return False
    abandoned = len(journal.cursor.abandoned)
    try:
        letters = await journal.unread_letters()
        for each in letters:
            for payload in journal.accept(each):
                journal.emit(payload)
            if journal.cursor.pausing:
                journal.emit(ev.WorkflowPaused())
        # The next worker counts a crash by this status, so only a wish to resume may change it.
        has_crashed = journal.info.status == "running" and all(each.kind != "resume" for each in letters)
        await journal.commit("running" if has_crashed else "queued")
    finally:
        late = await journal.release()
    if journal.cursor.stopped == "aborted":
        await abort_children(log, journal.cursor)
    await abort_abandoned(log, journal.cursor.abandoned[abandoned:])
    return await log_letters(log, session_id) if late else True


async def abort_children(log: Log, cursor: Cursor) -> None:
    for child in cursor.children:
        with suppress(SessionNotFound, SessionFinished):
            await deliver(log, child.session_id, letter("abort", cursor.reason))


async def abort_abandoned(log: Log, session_ids: Iterable[str]) -> None:
    """One that has failed keeps its error."""
    for id in session_ids:
        with suppress(SessionNotFound, SessionFinished):
            if unwrap(await log.store.get(id)).status not in ENDED:
                await deliver(log, id, letter("abort", "Its parent no longer waits for it."))


async def signal(log: Log, info: SessionInfo, value: Any, name: str | None, signal_id: str | None) -> None:
    key = letter("signal").key if signal_id is None else f"signal-id:{signal_id}"
    is_new = await deliver(log, info.id, Letter(key, "signal", value, name))
    child = info
    with suppress(SessionNotFound, SessionFinished):
        while name is not None and child.parent is not None:  # Only its parent can run a child.
            await deliver(log, child.parent, letter("wake", child.id))
            child = unwrap(await log.store.get(child.parent))
    now = unwrap(await log.store.get(info.id))
    if is_new and now.status in FINAL:  # The letter may have come during its last commit.
        since = unwrap(await log.store.read(info.id, info.length))
        if ev.SignalReceived(value, name) not in (event.payload for event in since):
            raise SessionFinished(f"Session {info.id} was {now.status} before the signal came.", session_id=info.id)


async def respond(log: Log, info: SessionInfo, answer: Any, request_id: str | None, by: str | None) -> None:
    request = await open_question(log, info, request_id)
    if request.deadline is not None and request.deadline <= log.clock.now():
        raise AlreadyAnswered(f"Question {request.id} timed out at {request.deadline}, so its default stands.")
    by = None if by is None else storable(str(by))
    sent = answer_letter(ev.InputResponse(request.id, fit_answer(request, answer), by, shape=sent_shape(answer)))
    with suppress(SessionFinished):
        if await deliver(log, info.id, sent) and not await _was_overtaken(log, info, sent):
            return
    raise AlreadyAnswered(f"Question {request.id} has just been answered by someone else, or withdrawn.")


async def _was_overtaken(log: Log, info: SessionInfo, sent: Letter) -> bool:
    """A message or a cancellation closes a question without using up the key of its answer."""
    for event in (await log.store.read(info.id, info.length, info.length + _EVENTS_TO_CHECK)).value_or([]):
        if isinstance(closing := event.payload, ev.InputResponse | ev.InputWithdrawn) and closing.id == sent.request_id:
            return isinstance(closing, ev.InputWithdrawn) or closing.answer != sent.value
    return False


async def open_question(log: Log, info: SessionInfo, request_id: str | None) -> InputRequest:
    matching = [request for request in info.pending if request_id in (None, request.id)]
    if len(matching) == 1:
        return matching[0]
    open_ids = ", ".join(request.id for request in info.pending) or "none"
    if matching:
        raise InvalidAnswer(f"Several questions are open, so say which one with request_id: {open_ids}.")
    asked = [
        event.payload.id
        async for page in log.history.pages(info.id, 0, info.length)
        for event in page
        if isinstance(event.payload, ev.InputRequested) and request_id in (None, event.payload.id)
    ]
    if asked:
        raise AlreadyAnswered(f"Question {asked[-1]} is no longer open; the session is {info.status}.")
    wanted = "no question" if request_id is None else f"no question {request_id!r}"
    raise InvalidAnswer(f"Session {info.id} has asked {wanted}. Open questions: {open_ids}.")
