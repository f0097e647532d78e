"""What a posted run asks for. Of all that it holds, only a user's message, an input and answers are taken."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

import anyio
import pydantic
from ag_ui import core as ui
from ag_ui.encoder import EventEncoder

from open_scaffold import AlreadyAnswered, InvalidInput, ScaffoldError, SessionInfo, SessionNotFound, Sessions
from open_scaffold.services import ENDED
from open_scaffold_server.agui.parts import from_ui
from open_scaffold_server.agui.runs import Run
from open_scaffold_server.agui.threads import ANSWERED, Events
from open_scaffold_server.chats.messages import take
from open_scaffold_server.chats.replies import until_rest
from open_scaffold_server.routing import Call

_PAGE = 1_000
_encoder = EventEncoder()


async def begin(call: Call, workflow: str, body: dict[str, Any]) -> AsyncIterator[bytes]:
    """Act on the request, so that a refusal is an HTTP error, and give the stream."""
    posted = _parsed(body)
    id, served = posted.thread_id, call.backend.workflows.get(call.served(workflow))
    if served is None:
        raise InvalidInput("This server has no workflows, and AG-UI needs the code of one.", code="UNKNOWN_WORKFLOW")
    is_chat = served.style == "chat"
    said = [each for each in posted.messages if isinstance(each, ui.UserMessage)]
    content = from_ui(said[-1].content) if said else None
    turns = [each for each in posted.messages if each.role not in ("system", "developer")]
    ends_with_user = bool(said) and turns[-1] is said[-1]

    run, info = Run(posted, is_chat), None
    try:
        await call.reach(id)
    except SessionNotFound:
        if posted.resume or (is_chat and content is None):
            raise
    else:
        info = await call.reach(id, start=workflow)
        await _catch_up(call.sessions, info, run)

    is_news = is_chat and bool(said) and (ends_with_user or said[-1].id not in run.thread.sent)
    for entry in posted.resume or ():
        assert info is not None
        # A new message denies an approval by itself, and the model then hears of both in one turn.
        if entry.status == "resolved" or not is_news:
            await _answer(call, info, entry)

    awaited = None
    if is_news and content is not None:
        if info is None and call.user is not None:
            await call.reach(id, start=workflow)
        taken = await take(
            call,
            info,
            session_id=id,
            workflow=workflow,
            message_id=said[-1].id,
            content=content,
            previous_id=said[-2].id if len(said) > 1 else None,
            regenerate=isinstance(marks := said[-1].metadata, dict) and marks.get(ANSWERED) is True,
        )
        awaited = taken.id
    elif not is_chat and (info is None or (ends_with_user and not posted.resume)):
        props = posted.forwarded_props if isinstance(posted.forwarded_props, dict) else {}
        await _catch_up(call.sessions, await call.start(workflow, props.get("input", content), id, None), run)
    return _stream(call.sessions, id, run, awaited)


def _parsed(body: dict[str, Any]) -> ui.RunAgentInput:
    try:
        return ui.RunAgentInput.model_validate(body)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InvalidInput(f"The body is no AG-UI RunAgentInput. At {place:.100}: {first['msg']:.200}.") from None


async def _catch_up(sessions: Sessions, info: SessionInfo, run: Run) -> None:
    for start in range(run.position, info.length, _PAGE):
        for event in await sessions.events(info.id, start, min(start + _PAGE, info.length)):
            deque(run.apply(event), maxlen=0)
        await anyio.lowlevel.checkpoint()


async def _answer(call: Call, info: SessionInfo, entry: ui.ResumeEntry) -> None:
    """A client whose connection dropped must send its answers again, so one that comes late is no error."""
    with suppress(AlreadyAnswered):
        if entry.status == "resolved":
            await call.respond(info.id, entry.payload, entry.interrupt_id)
        elif any(each.id == entry.interrupt_id and each.type == "approval" for each in info.pending):
            await call.respond(info.id, False, entry.interrupt_id)


async def _stream(sessions: Sessions, id: str, run: Run, awaited: str | None) -> AsyncIterator[bytes]:
    """The run starts once the log has the posted message, or its first snapshot would take that off the screen."""
    try:
        while awaited is not None and awaited not in run.thread.sent:
            async with aclosing(until_rest(sessions, id, run.position)) as events:
                async for event in events:
                    deque(run.apply(event), maxlen=0)
                    if awaited in run.thread.sent:
                        break
            if awaited not in run.thread.sent and (await sessions.get(id)).status in ENDED:
                break
        yield _encoded(run.start(await sessions.state(id, run.position)))
        while True:
            async with aclosing(until_rest(sessions, id, run.position)) as events:
                async for event in events:
                    if text := _encoded(run.apply(event)):
                        yield text
            if (info := await sessions.get(id)).length <= run.position:
                break
        yield _encoded(run.finish(info))
    except ScaffoldError as error:  # The status has been sent.
        yield _encoded(iter([ui.RunErrorEvent(message=error.message, code=error.code)]))


def _encoded(events: Events) -> bytes:
    return "".join(map(_encoder.encode, events)).encode()
