"""A session's log as it grows. After a lost connection it goes on from the last event that it was given."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack
from typing import Self

import anyio
import httpx

from open_scaffold import Event, StoreError
from open_scaffold.events import decode_event
from open_scaffold_client.wire import Wire, session_path

_SILENCE = httpx.Timeout(10, read=35)
"""The server sends a heartbeat every 10 s, so a connection that is silent for longer than this is dead."""
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 2.0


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
        self._chunks: AsyncIterator[bytes] | None = None
        self._unfinished = bytearray()
        self._lines: deque[bytearray] = deque()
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
        while not self._ended:
            if not self._lines:
                await self._read_patiently()
            elif (line := self._lines.popleft()).startswith(b"data:"):
                with self._wire.decoding():
                    event = decode_event(bytes(line[5:]))
                self._next = event.position + 1
                return event
            else:
                self._ended = line.strip() == b": end"
        raise StopAsyncIteration

    async def _read_patiently(self) -> None:
        wait, give_up = _FIRST_WAIT, None
        while True:
            try:
                if await self._read():
                    return
            except StoreError:
                give_up = give_up or anyio.current_time() + self._patience
                if anyio.current_time() >= give_up:
                    raise
            await anyio.sleep(wait)
            wait = min(wait * 2, _LONGEST_WAIT)

    async def _read(self) -> bool:
        """False if the server closed the stream."""
        chunks, chunk = self._chunks or await self._connect(), None
        try:
            with self._wire.reaching():
                chunk = await anext(chunks, None)
        finally:
            if chunk is None:  # a read that was cancelled has spoilt the connection too
                await self._disconnect()
        if chunk is None:
            return False
        self._unfinished += chunk
        # Split as bytes: text would also break at U+2028 and its kin, which JSON leaves bare.
        if b"\n" in chunk:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            self._lines.extend(lines)
        return True

    async def _connect(self) -> AsyncIterator[bytes]:
        query = {"fromPosition": self._next, "names": self._names}
        stream = self._wire.stream(session_path(self._id, "/events"), query=query, timeout=_SILENCE)
        headers, self._chunks = await self._connection.enter_async_context(stream)
        if not headers.get("content-type", "").startswith("text/event-stream"):
            await self._disconnect()
            raise self._wire.stranger("it sent no event stream")
        return self._chunks

    async def _disconnect(self) -> None:
        self._chunks, self._unfinished = None, bytearray()
        await self._connection.aclose()
