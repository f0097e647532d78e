"""Speaking to a session from outside: post a letter, and see that it reaches the log."""

from __future__ import annotations

import secrets
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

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
from open_scaffold.domain.session import FINAL, Letter, SessionInfo
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import sent_shape
from open_scaffold.engine.cursor import Cursor
from open_scaffold.engine.journal import Journal
from open_scaffold.services.results import unwrap

if TYPE_CHECKING:
    from open_scaffold.engine.runtime import Runtime

_PATIENCE = 2.0
"""Seconds that a sender waits for the session's writer to take a letter. The letter is safe either way."""


def letter(kind: Literal["signal", "pause", "resume", "abort"], value: Any = None) -> Letter:
    return Letter(f"{kind}:{secrets.token_hex(8)}", kind, value)


def answer_letter(answer: ev.InputResponse) -> Letter:
    """Answers and the timeout share one key, so the inbox picks the one winner."""
    return Letter(f"answer:{answer.id}", "answer", answer.answer, answer.id, answer.by, answer.timed_out, answer.shape)


async def post(runtime: Runtime, session_id: str, sent: Letter) -> bool:
    """Gives False if a letter with that key came first."""
    if accepted := unwrap(await runtime.store.post(session_id, sent)):
        runtime.bus.publish(session_id, ())
    return accepted


async def deliver(runtime: Runtime, session_id: str, sent: Letter) -> bool:
    """Post, then wait until the log shows it, so that the sender reads its own write."""
    if not await post(runtime, session_id, sent):
        return False
    give_up, delay = time.monotonic() + _PATIENCE, 0.001
    # From here on the letter is durable, so a fault is no reason to tell the sender that it failed.
    with suppress(ScaffoldError):
        while not await settle(runtime, session_id) and time.monotonic() < give_up:
            await anyio.sleep(delay)
            delay = min(delay * 2, 0.05)
            if all(unread.key != sent.key for unread in unwrap(await runtime.store.inbox(session_id))):
                break
    return True


async def settle(runtime: Runtime, session_id: str) -> bool:
    """Move the letters of a session that nobody runs into its log. This needs no workflow code. False if it is held."""
    if session_id in runtime.running:
        return False
    try:
        journal = await Journal.acquire(runtime, session_id)
    except SessionBusy:
        return False
    try:
        for each in await journal.unread_letters():
            if payload := journal.take(each):
                journal.emit(payload)
            if journal.cursor.pausing:
                journal.emit(ev.WorkflowPaused())
        await journal.commit("queued")
    finally:
        late = await journal.release()
    if journal.cursor.stopped == "aborted":
        await abort_children(runtime, journal.cursor)
    return await settle(runtime, session_id) if late else True


async def abort_children(runtime: Runtime, cursor: Cursor) -> None:
    for child in cursor.children:
        with suppress(SessionNotFound, SessionFinished):
            await deliver(runtime, child.session_id, letter("abort", cursor.reason))


async def signal(runtime: Runtime, info: SessionInfo, value: Any) -> None:
    await deliver(runtime, info.id, letter("signal", value))
    now = unwrap(await runtime.store.get(info.id))
    if now.status in FINAL:  # the letter may have come during its last commit
        since = unwrap(await runtime.store.read(info.id, info.length))
        if ev.SignalReceived(value) not in (event.payload for event in since):
            raise SessionFinished(f"Session {info.id} was {now.status} before the signal came.", session_id=info.id)


async def respond(runtime: Runtime, info: SessionInfo, answer: Any, request_id: str | None, by: str | None) -> None:
    request = await open_question(runtime, info, request_id)
    if request.deadline is not None and request.deadline <= runtime.clock.now():
        raise AlreadyAnswered(f"Question {request.id} timed out at {request.deadline}, so its default stands.")
    by = None if by is None else storable(str(by))
    sent = answer_letter(ev.InputResponse(request.id, fit_answer(request, answer), by, shape=sent_shape(answer)))
    with suppress(SessionFinished):
        if await deliver(runtime, info.id, sent):
            return
    raise AlreadyAnswered(f"Question {request.id} has just been answered by someone else.")


async def open_question(runtime: Runtime, info: SessionInfo, request_id: str | None) -> InputRequest:
    matching = [request for request in info.pending if request_id in (None, request.id)]
    if len(matching) == 1:
        return matching[0]
    open_ids = ", ".join(request.id for request in info.pending) or "none"
    if matching:
        raise InvalidAnswer(f"Several questions are open, so say which one with request_id: {open_ids}.")
    asked = [
        event.payload.id
        async for page in runtime.history.pages(info.id, 0, info.length)
        for event in page
        if isinstance(event.payload, ev.InputRequested) and request_id in (None, event.payload.id)
    ]
    if asked:
        raise AlreadyAnswered(f"Question {asked[-1]} is no longer open; the session is {info.status}.")
    wanted = "no question" if request_id is None else f"no question {request_id!r}"
    raise InvalidAnswer(f"Session {info.id} has asked {wanted}. Open questions: {open_ids}.")
