"""A session's log as it grows. After a lost connection it goes on from the last event that it was given."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack
from typing import Self

import anyio
import httpx
import httpx2

from open_scaffold import Event, StoreError
from open_scaffold.events import decode_event
from open_scaffold_client.wire import Wire, session_path, unwinding

_SILENCE = httpx.Timeout(10, read=35)
"""The server sends a heartbeat every 10 s, so a connection that is silent for longer than this is dead."""
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 2.0
_EVENT_STREAM = "text/event-stream"
_END = b": end\n\n"
"""The last words of a stream whose session has ended. They are a comment, which the parser does not pass on."""


class Follower:
    """An async context manager that gives an async iterator of events. It ends when the session does."""

    def __init__(self, wire: Wire, id: str, start: int, names: str | Iterable[str] | None, patience: float) -> None:
        self._wire = wire
        self._id = id
        self._next = start
        # No names at all match nothing, as the empty pattern does.
        self._names = None if names is None else [names] if isinstance(names, str) else [*names] or [""]
        self._patience = patience
        self._connection = AsyncExitStack()
        self._messages: AsyncIterator[httpx2.ServerSentEvent] | None = None
        self._last_bytes = b""
        self._ended = False

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._ended = True
        await self._disconnect()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        wait, give_up = _FIRST_WAIT, None
        while not self._ended:
            fault = None
            try:
                if (event := await self._read()) is not None:
                    return event
            except StoreError as error:
                fault = error
            if self._last_bytes == _END:
                self._ended = True
                break
            if self._last_bytes:  # the server was there until now, so this outage is a new one
                wait, give_up = _FIRST_WAIT, None
            if fault is not None:
                give_up = give_up or anyio.current_time() + self._patience
                if anyio.current_time() >= give_up:
                    raise fault
            await anyio.sleep(wait)
            wait = min(wait * 2, _LONGEST_WAIT)
        raise StopAsyncIteration

    async def _read(self) -> Event | None:
        """None if the server closed the stream."""
        messages, message = self._messages or await self._connect(), None
        try:
            with self._wire.reaching():
                message = await anext(messages, None)
        finally:
            if message is None:  # a read that was cancelled has spoilt the connection too
                await self._disconnect()
        if message is None:
            return None
        with self._wire.decoding():
            event = decode_event(message.data.encode())
        self._next = event.position + 1
        return event

    async def _connect(self) -> AsyncIterator[httpx2.ServerSentEvent]:
        self._last_bytes = b""
        query = {"fromPosition": self._next, "names": self._names}
        path = session_path(self._id, "/events")
        headers, chunks = await self._connection.enter_async_context(
            self._wire.stream(path, query=query, timeout=_SILENCE)
        )
        if not headers.get("content-type", "").startswith(_EVENT_STREAM):
            await self._disconnect()
            raise self._wire.stranger("it sent no event stream")
        # The client's transport is httpx's, which has no parser, so the body goes through a response of httpx2's.
        response = httpx2.Response(
            200,
            headers={"content-type": _EVENT_STREAM},
            content=self._noting_last_bytes(chunks),
            request=httpx2.Request("GET", path),
        )
        messages = aiter(httpx2.EventSource(response, max_event_size=None))
        self._messages = await self._connection.enter_async_context(unwinding(messages))
        return self._messages

    async def _noting_last_bytes(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            self._last_bytes = (self._last_bytes + chunk[-len(_END) :])[-len(_END) :]
            yield chunk

    async def _disconnect(self) -> None:
        self._messages = None
        await self._connection.aclose()
