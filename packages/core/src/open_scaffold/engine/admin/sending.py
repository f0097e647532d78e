"""Sending a message to a chat."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.checks import check_label
from open_scaffold.domain.errors import InvalidInput, SessionExists, SessionNotFound
from open_scaffold.domain.session import Letter, SessionInfo
from open_scaffold.engine.log import inbox
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.log.new_sessions import check_session_id, new_journal
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.services.results import unwrap


async def send(log: Log, id: str, message: ev.InputMessage, workflow: str | None, metadata: dict[str, Any]) -> None:
    for what, text in (("A message_id", message.id), ("replace", message.replace), ("A workflow's name", workflow)):
        if text is not None:
            check_label(what, text)
    info = await _started(log, check_session_id(id), workflow if message.replace is None else None, metadata)
    if workflow not in (None, info.workflow):
        raise SessionExists(f"Session {id} runs workflow {info.workflow!r}, not {workflow!r}. Choose another id.")
    # A store of the user's own may not keep the summary's style, and a fork has none of its source's letters.
    if info.style != "chat" or info.forked_from or message.replace is not None:
        cursor = (await log.recent.load(log.history, info, leased=False)).cursor
        if cursor.style != "chat" and cursor.version is not None:
            raise InvalidInput(f"Session {id} runs {info.workflow!r}, which is no chat. Use signal or respond.")
        known = {*cursor.places, *(each.id for each in cursor.messages)}
        if message.id == message.replace:
            raise InvalidInput(f"The message that replaces {message.id!r} needs a message_id of its own.")
        if message.id in known:
            return
        if message.replace is not None and message.replace not in known:
            raise InvalidInput(
                f"Session {id} has no message {message.replace!r} to replace. Give the id that send gave."
            )
    await inbox.deliver(log, id, Letter(f"message:{message.id}", "message", msgspec.to_builtins(message)))


async def _started(log: Log, id: str, workflow: str | None, metadata: dict[str, Any]) -> SessionInfo:
    with suppress(SessionNotFound):
        return unwrap(await log.store.get(id))
    if workflow is None:
        raise SessionNotFound(f"There is no session {id!r}. To start a chat, give workflow=.", session_id=id)
    journal = new_journal(log, workflow, id, metadata, Cursor())
    journal.emit(ev.WorkflowStarted(workflow, metadata=metadata, style="chat"))
    with suppress(SessionExists):  # Another sender was quicker.
        unwrap(await log.store.create([journal.as_new_session("queued")]))
    return unwrap(await log.store.get(id))
