"""One follower for each watched session, shared by all its streams: an event is read and encoded only once."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import islice

import anyio
import msgspec

from open_scaffold import Event, Runtime, ScaffoldError, SessionInfo

logger = logging.getLogger("open_scaffold")

_KEPT_BYTES = 256 * 1024
"""How much of a log's end is kept ready. A stream that is further behind reads the store."""
_PAGE = 200
_OPENING = b": open\n\n"
"""Some proxies hold the headers back until there is a body."""
_END = b": end\n\n"
"""Tells the end of the session from the end of the server. A comment, so that all `data` is events."""

_Message = tuple[str, bytes]
"""An event's name, and its text in a stream."""


class Feeds:
    def __init__(self) -> None:
        self._feeds: dict[tuple[str, datetime], _Feed] = {}

    async def stream(
        self, runtime: Runtime, info: SessionInfo, position: int, names: Sequence[str]
    ) -> AsyncIterator[bytes]:
        """Gives all that is ready as one piece: a write costs far more than its bytes."""
        key = info.id, info.created_at
        if (feed := self._feeds.get(key)) is None or feed.closed:
            feed = self._feeds[key] = _Feed(info.length)
            runtime.tasks.start_soon(feed.fill, runtime, info.id)
        feed.readers += 1
        try:
            yield _OPENING
            while True:
                if position < feed.first:
                    stop = min(feed.first, position + _PAGE)
                    text = _joined(map(_message, await runtime.sessions.events(info.id, position, stop)), names)
                    if (await runtime.sessions.get(info.id)).created_at != info.created_at:
                        return  # It was deleted while this reader lagged, and the id may now be another user's.
                elif position < (stop := feed.first + len(feed.messages)):
                    text = _joined(islice(feed.messages, position - feed.first, None), names)
                elif feed.closed:
                    break
                else:
                    await feed.grown.wait()
                    continue
                position = stop
                if text:
                    yield text
            if feed.ended:
                yield _END
        except ScaffoldError:
            pass  # the status has been sent, so the client learns of the fault when it reconnects
        finally:
            feed.readers -= 1
            if not feed.readers:
                feed.scope.cancel()
                if self._feeds.get(key) is feed:
                    del self._feeds[key]


class _Feed:
    def __init__(self, first: int) -> None:
        self.first = first
        """The position of the first of `messages`."""
        self.messages: deque[_Message] = deque()
        self.grown = anyio.Event()
        self.scope = anyio.CancelScope()
        self.readers = 0
        self.closed = self.ended = False
        self._size = 0

    async def fill(self, runtime: Runtime, session_id: str) -> None:
        try:
            with self.scope:
                async with runtime.sessions.follow(session_id, self.first) as events:
                    async for event in events:
                        self._add(_message(event))
                self.ended = True
        except Exception as error:  # it would end the runtime, whose task this is
            if not isinstance(error, ScaffoldError):
                logger.exception("The streams of session %s stopped.", session_id)
        finally:
            self.closed = True
            self.grown.set()

    def _add(self, message: _Message) -> None:
        self.messages.append(message)
        self._size += len(message[1])
        while self._size > _KEPT_BYTES and len(self.messages) > 1:
            self._size -= len(self.messages.popleft()[1])
            self.first += 1
        self.grown.set()
        self.grown = anyio.Event()


def _message(event: Event) -> _Message:
    return event.name, b"id: %d\ndata: %b\n\n" % (event.position, msgspec.json.encode(event))


def _joined(messages: Iterable[_Message], names: Sequence[str]) -> bytes:
    return b"".join([text for name, text in messages if not names or any(fnmatchcase(name, each) for each in names)])
