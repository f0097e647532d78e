"""Reading a log as it grows. A follower holds up nobody and misses nothing: when it lags, it reads the store."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Self

from msgspec.structs import astuple, replace

from open_scaffold.concurrency.loop import running_loop
from open_scaffold.concurrency.tasks import Wakeup
from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import InvalidInput
from open_scaffold.domain.session import ENDED
from open_scaffold.services.bus import EventBus
from open_scaffold.services.paging import read_page
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore

_BUFFERED = 1_000
"""The most events that a follower holds, however slowly it is read."""
_ENDINGS = (ev.WorkflowCompleted, ev.WorkflowFailed, ev.WorkflowAborted)


def for_a_reader(event: ev.Event) -> ev.Event:
    """The cursor keeps parts of a new event, such as an output or a question. A reader may edit it, so gets a copy."""
    payload = event.payload
    has_containers = any(part and isinstance(part, list | dict) for part in astuple(payload))
    is_shared = has_containers and type(payload) is not ev.StateUpdated
    return replace(event, payload=copy.deepcopy(payload)) if is_shared else event


class Follower:
    """An async context manager that gives an async iterator of events. It ends when the session does."""

    def __init__(
        self, store: EventStore, bus: EventBus, session_id: str, start: int, names: str | Iterable[str] | None
    ) -> None:
        self._store = store
        self._bus = bus
        self._session_id = session_id
        self._patterns = None if names is None else [names] if isinstance(names, str) else list(names)
        self._events: deque[ev.Event] = deque()
        self._next = start
        """The position after the last event that was buffered."""
        self._behind = True
        self._reading = False
        self._ended = False
        self._stopping = False
        self._wakeup = Wakeup(running_loop())
        self._unsubscribe: Callable[[], None] | None = None

    async def __aenter__(self) -> Self:
        unwrap(await self._store.get(self._session_id))
        self._unsubscribe = self._bus.subscribe(self._session_id, self._on_bus)
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._unsubscribe is not None:
            self._unsubscribe()
        self._unsubscribe = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ev.Event:
        while True:
            if self._events:
                event = self._events.popleft()
                if self._patterns is None or any(fnmatchcase(event.name, pattern) for pattern in self._patterns):
                    return event
            elif self._ended:
                raise StopAsyncIteration
            elif self._behind:
                await self._read_store()
            elif self._unsubscribe is None:
                raise InvalidInput("Live events are read inside `async with sessions.follow(id) as events:`.")
            else:
                await self._wakeup.wait()

    def stop_at_end(self) -> None:
        """End once the log's present end has been read, although the session has not ended."""
        self._stopping = self._behind = True
        self._wakeup.set()

    async def _read_store(self) -> None:
        self._behind, self._reading, stopping = False, True, self._stopping
        try:
            info = unwrap(await self._store.get(self._session_id))
            if self._next < info.length:
                page = await read_page(self._store, info.id, self._next, min(self._next + _BUFFERED, info.length))
                self._events.extend(page.events)
                self._next = page.stop
        except BaseException:
            self._behind = True
            raise
        finally:
            self._reading = False
        self._behind |= self._next < info.length
        self._ended = self._next >= info.length and (stopping or info.status in ENDED)

    def _on_bus(self, session_id: str, events: Sequence[ev.Event]) -> None:
        fits = len(self._events) + len(events) <= _BUFFERED
        if events and events[0].position == self._next and fits and not self._reading:
            self._events.extend(map(for_a_reader, events))
            self._next += len(events)
            self._behind |= isinstance(events[-1].payload, _ENDINGS)
        else:
            self._behind = True
        self._wakeup.set()
