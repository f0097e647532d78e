"""`runtime.sessions`: everything that can be done to a session without its workflow's code."""

from __future__ import annotations

import builtins
import functools
import inspect
import os
import time
import typing
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.checks import Duration, check_label, optional_seconds
from open_scaffold.domain.errors import (
    InvalidInput,
    ScaffoldError,
    SessionBusy,
    SessionExists,
    SessionFinished,
    SessionNotFound,
    StateError,
    StoreError,
    WaitTimeout,
    suggest,
)
from open_scaffold.domain.messages import Prompt
from open_scaffold.domain.prompts import user_content
from open_scaffold.domain.session import FINAL, SessionInfo, Status
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import plain, sent_shape
from open_scaffold.engine.admin.erasure import Eraser, reach_of
from open_scaffold.engine.admin.exports import OnProgress, export
from open_scaffold.engine.admin.forks import fork
from open_scaffold.engine.admin.imports import import_
from open_scaffold.engine.admin.sending import send
from open_scaffold.engine.log import inbox
from open_scaffold.engine.log.following import Follower
from open_scaffold.engine.log.history import CURSOR, STATE
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.log.new_sessions import check_turn, checked_metadata, new_journal
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.rules.changes import agent_call
from open_scaffold.engine.machine.summaries import conversation_of, prompt_sent
from open_scaffold.services.queue import as_queue
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import SessionQuery

T = typing.TypeVar("T")
_STATUSES: tuple[Status, ...] = typing.get_args(Status)
_BRIEF_HOLD = 5.0
"""Seconds that a delete waits for a lease. Its holder may only be filing a letter, or ending a child's last turn."""


def _noting_faults(cls: type[T]) -> type[T]:
    """A step that raises a `StoreError` may have met it here, or at some other database. `_faults` tells which."""

    def noting(method: Any) -> Any:
        @functools.wraps(method)
        async def noted(self: Sessions, /, *arguments: Any, **keywords: Any) -> Any:
            try:
                return await method(self, *arguments, **keywords)
            except StoreError as error:
                self._faults.add(error)
                raise

        return noted

    for name, method in inspect.getmembers(cls, inspect.iscoroutinefunction):
        if not name.startswith("_"):
            setattr(cls, name, noting(method))
    return cls


@_noting_faults
class Sessions:
    """Everything that can be done to a session without its workflow's code. Get it as `runtime.sessions`.

    `respond`, `signal`, `pause` and `abort` reach a session from any process, whether it is running or not. `pause`,
    `resume` and `abort` do nothing to a session that is completed or aborted. A child belongs to its parent, so
    `respond`, `pause`, `resume` and `abort` go to the session at the top.

    The HTTP `Client` has the same methods.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._store = log.store
        self._eraser = Eraser(log)
        self._faults: weakref.WeakSet[StoreError] = weakref.WeakSet()

    async def start(
        self,
        workflow_name: str,
        input: Any = None,
        *,
        session_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        priority: int = 0,
        start_at: datetime | None = None,
    ) -> SessionInfo:
        """Queue a session for a worker. The same id, workflow and input again give the session that exists.

        One with a higher `priority` is taken first, each time that it is ready. Until `start_at`, it is waiting.
        """
        check_turn(priority, start_at)
        if priority:
            as_queue(self._store, "priority")
        later = start_at.astimezone(UTC) if start_at and start_at > self._log.clock.now() else None
        if not isinstance(workflow_name, str) or not workflow_name or not workflow_name.isprintable():
            raise InvalidInput(f"start takes a workflow's name, not {workflow_name!r:.80}.")
        try:
            data = plain(input, "the input")
        except StateError as error:
            raise InvalidInput(error.message) from error
        journal = new_journal(self._log, workflow_name, session_id, checked_metadata(metadata), Cursor())
        shape, labels = sent_shape(input), journal.info.metadata
        journal.emit(ev.WorkflowStarted(workflow_name, data, shape, labels, priority=priority, start_at=later))
        new = journal.as_new_session("queued")
        try:
            unwrap(await self._store.create([new]))
        except SessionExists:
            (first,) = await self.events(new.info.id, 0, 1)
            if (first.payload.workflow, first.payload.input) != (workflow_name, data):
                raise
            return await self.get(new.info.id)
        self._log.bus.publish(new.info.id, ())
        return new.info

    async def resume(self, id: str) -> SessionInfo:
        """Queue a paused, failed or interrupted session for a worker. A finished one is left as it is."""
        await self._control(id, "resume")
        return await self.get(id)

    async def get(self, id: str) -> SessionInfo:
        """Return the session's summary, or raise `SessionNotFound`."""
        if not isinstance(id, str) or not id.isprintable():
            raise SessionNotFound(f"There is no session {id!r:.80}: an id is printable text.")
        return unwrap(await self._store.get(id))

    async def list(
        self,
        *,
        status: Status | Iterable[Status] | None = None,
        workflow: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
        id_prefix: str | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> builtins.list[SessionInfo]:
        """Return the sessions that match, newest first. Children are included.

        Args:
            status: One status, or several.
            workflow: The name of a workflow.
            metadata: Labels that must all match.
            parent: The id of the session whose children are wanted.
            id_prefix: Text that the id starts with.
            limit: The most sessions to return.
            before: The last id of the page before.
        """
        statuses: builtins.list[Status] = [status] if isinstance(status, str) else [*(status or ())]
        for unknown in (each for each in statuses if each not in _STATUSES):
            raise InvalidInput(f"There is no status {unknown!r}. {suggest(unknown, _STATUSES)}")
        for name, text in {"workflow": workflow, "parent": parent, "id_prefix": id_prefix, "before": before}.items():
            if not isinstance(text, str | None):
                raise InvalidInput(f"{name} takes text (a name or a session's id), not {text!r:.80}.")
        query = SessionQuery(
            statuses=statuses,
            workflow=workflow,
            metadata=checked_metadata(metadata, "the metadata filter"),
            parent=parent,
            id_prefix=id_prefix,
            before=before,
            limit=None if limit is None else _count("limit", limit),
        )
        return unwrap(await self._store.list(query))

    async def events(self, id: str, start: int = 0, stop: int | None = None) -> builtins.list[ev.Event]:
        """Return the events from position `start` up to `stop`, which defaults to the end of the log."""
        info = await self.get(id)
        stop = info.length if stop is None else min(_count("stop", stop), info.length)
        return [event async for page in self._log.history.pages(id, _count("start", start), stop) for event in page]

    def follow(self, id: str, start: int = 0, *, names: str | Iterable[str] | None = None) -> Follower:
        """Follow the log from `start`, live, until the session ends: `async with follow(id) as events`.

        `names` keeps only the events that match patterns such as `tool:*`.
        """
        return Follower(self._store, self._log.bus, id, _count("start", start), names)

    async def wait_for(self, id: str, name: str, *, timeout: Duration | None = None, start: int = 0) -> ev.Event:
        """Return the first event from `start` on whose name matches, whether it is logged already or yet to come.

        It raises `WaitTimeout` once `timeout` has passed, and `SessionFinished` if the session ends with no such event.
        """
        with anyio.move_on_after(seconds := optional_seconds("wait_for", "timeout", timeout)):
            async with self.follow(id, start, names=name) as events:
                async for event in events:
                    return event
            raise SessionFinished(f"Session {id} ended with no {name!r} event.", session_id=id)
        raise WaitTimeout(f"Session {id} logged no {name!r} event within {seconds:g} s.", session_id=id)

    async def state(self, id: str, position: int | None = None) -> Any:
        """Return the state in JSON form after the first `position` events, or None before there is one."""
        return (await self._log.history.load(STATE, await self.get(id), position))[0]

    async def prompt(self, id: str, position: int) -> Prompt:
        """Return the whole prompt of the turn whose `agent:started` or `agent:continued` is at `position`.

        Where an `agent:compacted` took that turn's place, this is the request for the summary. It has no messages if
        another call had made the summary.
        """
        found = await self.events(id, _count("position", position), position + 1)
        if not found or not isinstance(found[0].payload, ev.AgentStarted | ev.AgentContinued):
            raise InvalidInput(f"Session {id} has no agent:started or agent:continued event at position {position}.")
        cursor, _ = await self._log.history.load(CURSOR, await self.get(id), position + 1)
        call = agent_call(cursor, found[0].payload.call)
        if call.compacts and isinstance(end := await self._end_of_turn(id, call.id, position), ev.AgentCompacted):
            return conversation_of(cursor, call).summary_prompt(end.count, end.tokens) if end.tokens else Prompt([])
        return prompt_sent(cursor, call)

    async def _end_of_turn(self, id: str, call: str, position: int) -> ev.Payload | None:
        """The call's next event, which for a summary is its end, as a summary streams nothing."""
        while page := await self.events(id, position + 1, position + 101):
            for event in page:
                if isinstance(event.payload, ev.Payload) and getattr(event.payload, "call", None) == call:
                    return event.payload
            position = page[-1].position
        return None

    async def respond(self, id: str, answer: Any, request_id: str | None = None, by: str | None = None) -> None:
        """Answer an open question. `request_id` is needed when several are open; `by` is logged."""
        info = await self._log.recent.summary_with(self._log.history, id, request_id) or await self.get(id)
        try:
            if info.parent is not None:  # or the answer could reach a question of its parent or a sibling
                request_id = (await inbox.open_question(self._log, info, request_id)).id
            await inbox.respond(self._log, await self._top(info), answer, request_id, by)
        except ScaffoldError as error:
            error.session_id = id
            raise

    async def signal(self, id: str, value: Any, name: str | None = None, signal_id: str | None = None) -> None:
        """Send a value to the workflow's `on_signal`, which gets it between rounds.

        With a `name`, it is kept for `context().receive(name)` instead. Signals with one `signal_id` count once.
        A session that has ended raises `SessionFinished`.
        """
        for what, text in (("A signal's name", name), ("A signal_id", signal_id)):
            if text is not None:
                check_label(what, text)
        await inbox.signal(self._log, await self.get(id), plain(value, "the signal"), name, signal_id)

    async def send(
        self,
        id: str,
        message: Any,
        *,
        workflow: str | None = None,
        message_id: str | None = None,
        replace: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Send a message to a chat, and give the message's id. It is on disk when this returns. A worker answers it.

        During a tool loop it joins before the next model turn; otherwise it starts the next reply. It denies an open
        tool approval. A session that is no chat raises `InvalidInput`.

        Args:
            id: The conversation's session.
            message: Text, or a list of text, `Image` and `File` parts.
            workflow: The chat's name. With it, a session that does not exist is started.
            message_id: Of several messages with one id, only the first counts. By default it is a new one.
            replace: The id of an earlier message. The history is cut there, which is how to edit or to regenerate.
            metadata: For a session that this starts.
        """
        sent = ev.InputMessage(ids.new_session() if message_id is None else message_id, user_content(message), replace)
        await send(self._log, id, sent, workflow, checked_metadata(metadata))
        return sent.id

    async def cancel_round(self, id: str) -> None:
        """Stop the work of the round that is under way, in any workflow. With nothing running it does nothing.

        Text already streamed and tools that finished go to `transcript`, and the phase's `on_cancel` names the next
        phase.
        """
        await self._control(id, "cancel")

    async def pause(self, id: str) -> None:
        """Start no more work; what is in flight finishes first."""
        await self._control(id, "pause")

    async def abort(self, id: str, reason: str = "") -> None:
        """End the session for good, cancelling the work in flight."""
        await self._control(id, "abort", storable(str(reason or "")))

    async def fork(
        self, id: str, position: int | None = None, patches: Sequence[Mapping[str, Any]] = ()
    ) -> SessionInfo:
        """Create a paused session that shares the first `position` events, with `patches` applied to its state."""
        return await fork(self._log, await self.get(id), position, patches)

    async def delete(self, id: str) -> None:
        """Remove a session and its children. Its forks live on, and so do its recordings: `erase` removes those too.

        If the session is gone but has left children, it removes those.
        """
        doomed = await self._to_delete(id) or [await self.get(id)]
        give_up = time.monotonic() + _BRIEF_HOLD
        while doomed:
            try:
                await self._remove(doomed)
                return
            except SessionNotFound:
                pass  # someone else is deleting them too
            except SessionBusy:
                if time.monotonic() > give_up or any(each.id == id and each.status == "running" for each in doomed):
                    raise
            await anyio.sleep(0.02)
            doomed = await self._to_delete(id)

    async def erase(self, id: str, *, dry_run: bool = False) -> builtins.list[SessionInfo]:
        """Remove a session with its children, forks, recordings, snapshots and letters. Gives the sessions.

        On SQLite no byte of them stays in the database's files, which are rewritten while writers wait. Exports,
        backups and backtests are yours to remove. A child is refused, and so is a session that is running or has a
        running fork. A fork's shared events stay with its source.

        If it is cut short, repeat it. The id of a deleted session removes what that left. `dry_run` removes nothing.
        """
        if not isinstance(id, str) or not id.isprintable():
            await self.get(id)  # It raises.
        eraser = self._eraser
        eraser.check_powers()
        reach = await reach_of(self._store, id)
        if dry_run:
            return reach.sessions[::-1] or [await self.get(id)]
        _refuse_running([each for each in reach.sessions if each.parent is None])
        erased: dict[str, SessionInfo] = {}
        since = next((each.created_at for each in reach.sessions if each.id == id), None)
        give_up = time.monotonic() + _BRIEF_HOLD
        async with eraser.scrubbing_after(id) as cut_short:
            while reach.sessions:
                try:
                    _refuse_running(reach.sessions)
                    erased |= {each.id: each for each in reversed(reach.sessions)}
                    # Recordings go first, as only the sessions say whose to look for.
                    await eraser.forget([*erased, *reach.deleted])
                    await self._remove(reach.sessions)
                except (SessionNotFound, SessionBusy):
                    if time.monotonic() > give_up:
                        raise
                    await anyio.sleep(0.02)
                reach = await reach_of(self._store, id, since)  # A fork may have been made meanwhile.
            recordings = await eraser.forget([*{id, *erased}])
        if not (erased or recordings or cut_short):
            await self.get(id)  # It raises.
        return [*erased.values()]

    async def prune(
        self,
        *,
        older_than: Duration | None = None,
        status: Status | Iterable[Status] | None = None,
        dry_run: bool = False,
    ) -> builtins.list[SessionInfo]:
        """Delete the sessions, with their children, that have had no event for `older_than`. Gives them.

        Without `status`, only completed and aborted ones. One that is running is always left. Recordings are
        kept: `erase` removes them with a session.
        """
        age, now = optional_seconds("prune", "older_than", older_than) or 0, self._log.clock.now()
        statuses = FINAL if status is None else [status] if isinstance(status, str) else [*status]
        pruned = []
        for info in await self.list(status=statuses) if statuses else []:
            old = (now - info.updated_at).total_seconds() >= age or not age
            if old and info.status != "running" and not (info.parent and await self._exists(info.parent)):
                with suppress(SessionNotFound, SessionBusy):
                    if dry_run or await self.get(info.id) == info:  # it may have gone on since it was listed
                        if not dry_run:
                            await self.delete(info.id)
                        pruned.append(info)
        return pruned

    async def export(self, id: str, path: str | os.PathLike[str], on_progress: OnProgress | None = None) -> None:
        """Write a session and its children as JSON Lines. `on_progress(done, total)` counts events."""
        await export(self._log, await self._family(await self.get(id)), _path(path), on_progress)

    async def import_(self, path: str | os.PathLike[str], on_progress: OnProgress | None = None) -> SessionInfo:
        """Create the sessions of an export, under their own ids: all of them, or none."""
        return await import_(self._log, _path(path), on_progress)

    async def _to_delete(self, id: str) -> builtins.list[SessionInfo]:
        """What is left of a family, in an order that a second delete can finish from any point."""
        try:
            info = await self.get(id)
        except SessionNotFound:
            orphans = await self.list(parent=id) if isinstance(id, str) and id.isprintable() else []
            return [each for orphan in orphans for each in reversed(await self._family(orphan))]
        if info.parent is not None and await self._exists(info.parent):
            raise InvalidInput(f"Session {id} is a child of {info.parent}. Delete that one.", session_id=id)
        *below, _ = reversed(await self._family(info))
        # One that can still run goes first, as it would start a missing child afresh and repeat its work.
        return [*below, info] if info.status in FINAL else [info, *below]

    async def _remove(self, sessions: Sequence[SessionInfo]) -> None:
        _refuse_running(sessions)
        ids = [each.id for each in sessions]
        for id in ids:
            self._log.recent.forget(id)
            await self._log.history.snapshots.delete(id)
        try:
            # The class is asked, so that a wrapper which forwards unknown names still has its own `delete` called.
            if together := getattr(type(self._store), "delete_together", None):
                unwrap(await together(self._store, ids))
            else:
                for id in ids:
                    unwrap(await self._store.delete(id))
        finally:
            for id in ids:
                self._log.bus.publish(id, ())

    async def _family(self, info: SessionInfo) -> builtins.list[SessionInfo]:
        """A session and its descendants, each after its parent."""
        family = [info]
        for member in family:
            family += reversed(await self.list(parent=member.id))
        return family

    async def _control(
        self, id: str, kind: typing.Literal["pause", "resume", "abort", "cancel"], value: Any = None
    ) -> None:
        top = await self._top(await self.get(id))
        # An abort that a crash cut short may have left children behind, and a second one finishes it.
        for each in await self._family(top) if (kind, top.status) == ("abort", "aborted") else [top]:
            with suppress(SessionFinished):
                await inbox.deliver(self._log, each.id, inbox.letter(kind, value))

    async def _top(self, info: SessionInfo) -> SessionInfo:
        with suppress(SessionNotFound):  # a child may have been imported without its parent
            while info.parent is not None:
                info = await self.get(info.parent)
        return info

    async def _exists(self, id: str) -> bool:
        with suppress(SessionNotFound):
            return bool(await self.get(id))
        return False


def _refuse_running(sessions: Sequence[SessionInfo]) -> None:
    for running in (each.id for each in sessions if each.status == "running"):
        raise SessionBusy(f"Session {running!r} is running. Abort it, or wait for it to stop.", session_id=running)


def _count(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 2**62:
        raise InvalidInput(f"{name} must be a whole number of 0 or more, not {value!r:.80}.")
    return value


def _path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidInput(f"Give the path of a file, not {path!r:.80}.")
    return Path(path)
