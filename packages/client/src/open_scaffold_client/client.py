"""`connect`, and the client that it gives."""

from __future__ import annotations

import builtins
import math
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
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
    """A client of the server at `url`, which includes any prefix. `token` defaults to `SCAFFOLD_TOKEN`.

    `timeout` bounds a request. A stream that loses its server keeps trying for `reconnect_for`. None lifts either.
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
    """Made by `connect`. Each method takes, gives and raises what its namesake in `runtime.sessions` does."""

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
    ) -> SessionInfo:
        """Queue a session. With a `session_id`, it is safe to call again after a lost connection."""
        body = {
            "workflow": workflow_name,
            "input": _plain_or(InvalidInput, input, "the input"),
            "sessionId": session_id,
            "metadata": plain(metadata, "the metadata"),
        }
        return await self._create("/sessions", body)

    async def resume(self, id: str) -> SessionInfo:
        return await self._control(id, "/resume")

    async def get(self, id: str) -> SessionInfo:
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
        """Newest first. Without a `limit` it reads every page."""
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
        """`async with follow(id) as events`. It reconnects by itself, missing no event and repeating none."""
        return Follower(self._wire, id, start, names, self._patience)

    async def wait_for(self, id: str, name: str, *, timeout: Duration | None = None, start: int = 0) -> Event:
        with anyio.move_on_after(seconds := _seconds(timeout)):
            async with self.follow(id, start, names=name) as events:
                if (event := await anext(events, None)) is None:
                    raise SessionFinished(f"Session {id} ended with no {name!r} event.", session_id=id)
                return event
        raise WaitTimeout(f"Session {id} logged no {name!r} event within {seconds:g} s.", session_id=id)

    async def state(self, id: str, position: int | None = None) -> Any:
        return (await self._wire.call("GET", session_path(id, "/state"), _StateAt, query={"position": position})).state

    async def prompt(self, id: str, position: int) -> Prompt:
        return await self._wire.call("GET", session_path(id, "/prompt"), Prompt, query={"position": position})

    async def respond(self, id: str, answer: Any, request_id: str | None = None, by: str | None = None) -> None:
        data = _plain_or(InvalidAnswer, answer, "the answer")
        await self._control(id, "/input", answer=data, requestId=request_id, by=None if by is None else _text(by))

    async def signal(self, id: str, value: Any) -> None:
        await self._control(id, "/signal", value=plain(value, "the signal"))

    async def pause(self, id: str) -> None:
        await self._control(id, "/pause")

    async def abort(self, id: str, reason: str = "") -> None:
        await self._control(id, "/abort", reason=_text(reason or ""))

    async def fork(
        self, id: str, position: int | None = None, patches: Sequence[Mapping[str, Any]] = ()
    ) -> SessionInfo:
        body = {"position": position, "patches": plain(patches or [], "the patches")}
        return await self._create(session_path(id, "/fork"), body)

    async def delete(self, id: str) -> None:
        await self._wire.call("DELETE", session_path(id), object)

    async def prune(
        self,
        *,
        older_than: Duration | None = None,
        status: Status | Iterable[Status] | None = None,
        dry_run: bool = False,
    ) -> builtins.list[SessionInfo]:
        body = {"olderThan": _seconds(older_than), "status": _statuses(status), "dryRun": bool(dry_run)}
        return (await self._wire.call("POST", "/sessions/prune", _SessionPage, body=body, timeout=None)).sessions

    async def export(self, id: str, path: str | os.PathLike[str], on_progress: OnProgress | None = None) -> None:
        """`path` is on this machine."""
        await download(self._wire, id, Path(path), on_progress)

    async def import_(self, path: str | os.PathLike[str], on_progress: OnProgress | None = None) -> SessionInfo:
        """`path` is on this machine."""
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
