"""`connect`, and the client that it gives."""

from __future__ import annotations

import builtins
import math
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import anyio
import httpx
import msgspec

from open_scaffold import (
    ConfigError,
    Event,
    InvalidAnswer,
    InvalidInput,
    Prompt,
    SessionFinished,
    SessionInfo,
    StateError,
    Status,
    WaitTimeout,
)
from open_scaffold.events import decode_event
from open_scaffold.services import plain
from open_scaffold_client.files import OnProgress, download, upload
from open_scaffold_client.following import Follower
from open_scaffold_client.wire import Wire, session_path

Duration = float | timedelta

_PAGE = 1_000


class _Created(msgspec.Struct, rename="camel"):
    session_id: str


class _Sent(msgspec.Struct, rename="camel"):
    message_id: str


class _SessionPage(msgspec.Struct):
    sessions: list[SessionInfo]
    next: str | None


class _LogPage(msgspec.Struct):
    events: list[msgspec.Raw]
    next: int | None


class _StateAt(msgspec.Struct):
    state: Any


@asynccontextmanager
async def connect(
    url: str = "http://127.0.0.1:42069",
    *,
    token: str | None = None,
    timeout: Duration | None = 60,
    reconnect_for: Duration | None = 300,
    transport: httpx.AsyncBaseTransport | None = None,
) -> AsyncIterator[Client]:
    """Open a `Client` of an Open Scaffold server.

    Args:
        url: The server's address, including any prefix that it is mounted under.
        token: The server's access token. It defaults to `SCAFFOLD_TOKEN`.
        timeout: The longest that one request may take. None lifts the limit.
        reconnect_for: How long a stream that has lost its server keeps trying. None lifts the limit.
        transport: An httpx transport to send the requests through.
    """
    address = _address(url)
    token = (os.environ.get("SCAFFOLD_TOKEN", "") if token is None else token).strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError("The token holds a character that no server takes. Use printable ASCII.")
    patience = _seconds(reconnect_for)
    async with httpx.AsyncClient(
        base_url=address,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=_seconds(timeout),
        # Each follower holds a connection. An idle one is dropped well before a server would drop it mid-request.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2),
        trust_env=address.host not in ("localhost", "127.0.0.1", "::1"),  # a proxy cannot reach this machine's server
        transport=transport,
    ) as http:
        yield Client(Wire(http), math.inf if patience is None else patience)


class Client:
    """A server's sessions, as `connect()` gives them.

    Each method takes, gives and raises what the method of the same name in `Sessions` does.
    """

    def __init__(self, wire: Wire, patience: float) -> None:
        self._wire = wire
        self._patience = patience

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
        """Queue a session. With a `session_id`, it is safe to call again after a lost connection."""
        body = {
            "workflow": workflow_name,
            "input": _plain_or(InvalidInput, input, "the input"),
            "sessionId": session_id,
            "metadata": plain(metadata, "the metadata"),
        }
        # An older server refuses fields that it does not know, so these go only where they are used.
        if priority != 0:
            body["priority"] = priority
        if start_at is not None:
            body["startAt"] = start_at
        return await self._create("/sessions", body)

    async def resume(self, id: str) -> SessionInfo:
        """Queue a paused, failed or interrupted session for a worker. A finished one is left as it is."""
        return await self._control(id, "/resume")

    async def get(self, id: str) -> SessionInfo:
        """Return the session's summary, or raise `SessionNotFound`."""
        return await self._wire.call("GET", session_path(id), SessionInfo)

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
        """Return the sessions that match, newest first. Without a `limit` it reads every page."""
        labels = msgspec.json.encode(plain(metadata, "the metadata")).decode() if metadata else None
        search = {
            "status": _statuses(status),
            "workflow": workflow,
            "metadata": labels,
            "parent": parent,
            "idPrefix": id_prefix,
        }
        if not isinstance(limit, int | None):
            raise InvalidInput(f"limit must be a whole number, not {limit!r:.80}.")
        found: builtins.list[SessionInfo] = []
        while True:
            size = _PAGE if limit is None else min(limit - len(found), _PAGE)
            query = {**search, "limit": size, "before": before}
            page = await self._wire.call("GET", "/sessions", _SessionPage, query=query)
            found += page.sessions
            if (before := page.next) is None or len(found) == limit:
                return found

    async def events(self, id: str, start: int = 0, stop: int | None = None) -> builtins.list[Event]:
        """Return the events from position `start` up to `stop`, which defaults to the end of the log."""
        # The end is fixed first, so that reading a busy session comes to an end.
        stop = (await self.get(id)).length if stop is None else stop
        found: builtins.list[Event] = []
        while True:
            query = {"start": start, "stop": stop}
            page = await self._wire.call("GET", session_path(id, "/log"), _LogPage, query=query)
            with self._wire.decoding():
                found += [decode_event(bytes(event)) for event in page.events]
            if page.next is None:
                return found
            start = page.next

    def follow(self, id: str, start: int = 0, *, names: str | Iterable[str] | None = None) -> Follower:
        """Follow the log live: `async with client.follow(id) as events`.

        It reconnects by itself, and neither misses an event nor repeats one.
        """
        return Follower(self._wire, id, start, names, self._patience)

    async def wait_for(self, id: str, name: str, *, timeout: Duration | None = None, start: int = 0) -> Event:
        """Return the first event from `start` on whose name matches, whether it is logged already or yet to come."""
        with anyio.move_on_after(seconds := _seconds(timeout)):
            async with self.follow(id, start, names=name) as events:
                if (event := await anext(events, None)) is None:
                    raise SessionFinished(f"Session {id} ended with no {name!r} event.", session_id=id)
                return event
        raise WaitTimeout(f"Session {id} logged no {name!r} event within {seconds:g} s.", session_id=id)

    async def state(self, id: str, position: int | None = None) -> Any:
        """Return the state in JSON form after the first `position` events, or None before there is one."""
        return (await self._wire.call("GET", session_path(id, "/state"), _StateAt, query={"position": position})).state

    async def prompt(self, id: str, position: int) -> Prompt:
        """Return the whole prompt of the model turn that starts at `position`."""
        return await self._wire.call("GET", session_path(id, "/prompt"), Prompt, query={"position": position})

    async def respond(self, id: str, answer: Any, request_id: str | None = None, by: str | None = None) -> None:
        """Answer an open question. `request_id` is needed when several are open, and `by` is logged."""
        data = _plain_or(InvalidAnswer, answer, "the answer")
        await self._control(id, "/input", answer=data, requestId=request_id, by=None if by is None else _text(by))

    async def signal(self, id: str, value: Any, name: str | None = None, signal_id: str | None = None) -> None:
        """Send a value to the workflow's `on_signal`, which gets it between rounds.

        With a `name`, it is kept for `context().receive(name)` instead. Signals with one `signal_id` count once.
        """
        # A server from before named signals refuses fields that it does not know.
        given = {field: text for field, text in (("name", name), ("signalId", signal_id)) if text is not None}
        await self._control(id, "/signal", value=plain(value, "the signal"), **given)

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
        """Send a message to a chat, and give its id. With a `message_id`, it is safe to call again."""
        body = {
            "message": _plain_or(InvalidInput, message, "the message"),
            "workflow": workflow,
            "messageId": message_id,
            "replace": replace,
            "metadata": plain(metadata, "the metadata"),
        }
        return (await self._wire.call("POST", session_path(id, "/messages"), _Sent, body=body)).message_id

    async def cancel_round(self, id: str) -> None:
        """Stop the work of the round that is under way. With nothing running it does nothing."""
        await self._control(id, "/cancel")

    async def pause(self, id: str) -> None:
        """Pause the session. The work in flight finishes, and no more is started."""
        await self._control(id, "/pause")

    async def abort(self, id: str, reason: str = "") -> None:
        """End the session for good, cancelling the work in flight."""
        await self._control(id, "/abort", reason=_text(reason or ""))

    async def fork(
        self, id: str, position: int | None = None, patches: Sequence[Mapping[str, Any]] = ()
    ) -> SessionInfo:
        """Create a paused session that shares the first `position` events, with `patches` applied to its state."""
        body = {"position": position, "patches": plain(patches or [], "the patches")}
        return await self._create(session_path(id, "/fork"), body)

    async def delete(self, id: str) -> None:
        """Remove a session and its children. Its forks and recordings are kept: `erase` removes those too."""
        await self._wire.call("DELETE", session_path(id), object)

    async def erase(self, id: str, *, dry_run: bool = False) -> builtins.list[SessionInfo]:
        """Remove a session with its children, forks, recordings, snapshots and letters, and return the sessions."""
        path, body = f"{session_path(id)}/erase", {"dryRun": bool(dry_run)}
        return (await self._wire.call("POST", path, _SessionPage, body=body, timeout=None)).sessions

    async def prune(
        self,
        *,
        older_than: Duration | None = None,
        status: Status | Iterable[Status] | None = None,
        dry_run: bool = False,
    ) -> builtins.list[SessionInfo]:
        """Delete the sessions that have had no event for `older_than`, with their children, and return them.

        Recordings are kept: `erase` removes them with a session.
        """
        body = {"olderThan": _seconds(older_than), "status": _statuses(status), "dryRun": bool(dry_run)}
        return (await self._wire.call("POST", "/sessions/prune", _SessionPage, body=body, timeout=None)).sessions

    async def export(self, id: str, path: str | os.PathLike[str], on_progress: OnProgress | None = None) -> None:
        """Write a session and its children as JSON Lines to `path`, which is on the client's machine."""
        await download(self._wire, id, Path(path), on_progress)

    async def import_(self, path: str | os.PathLike[str], on_progress: OnProgress | None = None) -> SessionInfo:
        """Create the sessions of the export at `path`, which is on the client's machine."""
        return await self.get(await upload(self._wire, Path(path), on_progress))

    async def _create(self, path: str, body: object) -> SessionInfo:
        return await self.get((await self._wire.call("POST", path, _Created, body=body)).session_id)

    async def _control(self, id: str, action: str, **body: Any) -> SessionInfo:
        return await self._wire.call("POST", session_path(id, action), SessionInfo, body=body)


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise ConfigError(f"connect takes an address such as 'http://127.0.0.1:42069', not {url!r:.80}.")
    return address.copy_with(query=None, fragment=None)


def _seconds(duration: Duration | None) -> float | None:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    # JSON would turn NaN and infinity into null, which to `prune` means "of any age".
    if seconds is not None and not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
        raise InvalidInput(f"A duration is seconds, 0 or more, or a timedelta, not {duration!r:.80}.")
    return seconds


def _statuses(status: Status | Iterable[Status] | None) -> builtins.list[Status] | None:
    return None if status is None else [status] if isinstance(status, str) else [*status]


def _text(value: object) -> Any:
    return plain(str(value), "the text")


def _plain_or(error: type[InvalidInput | InvalidAnswer], value: Any, where: str) -> Any:
    try:
        return plain(value, where)
    except StateError as refusal:
        raise error(refusal.message) from refusal
