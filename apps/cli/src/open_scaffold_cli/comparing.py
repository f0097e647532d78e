"""How two sessions differ."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec
from msgspec import UNSET

from open_scaffold import Event
from open_scaffold import events as ev

_INCIDENTAL_EVENTS = (
    ev.Delta,
    ev.Progress,
    ev.ChildProgressed,
    ev.WorkflowForked,
    ev.WorkflowPausing,
    ev.WorkflowPaused,
    ev.WorkflowResumed,
)
_INCIDENTAL_FIELDS = {"id", "sessionId", "parent", "durationMs", "wakeAt", "deadline", "recording", "providerData"}


class Change(msgspec.Struct, frozen=True):
    """The values at a JSON Pointer. A side that has none there is left out."""

    path: str
    a: Any = UNSET
    b: Any = UNSET


def changes(a: Any, b: Any, path: str = "") -> Iterator[Change]:
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            token = str(key).replace("~", "~0").replace("/", "~1")
            yield from changes(a.get(key, UNSET), b.get(key, UNSET), f"{path}/{token}")
    elif a != b or isinstance(a, bool) != isinstance(b, bool):
        yield Change(path, a, b)


async def first_difference(a: AsyncIterator[Event], b: AsyncIterator[Event]) -> dict[str, Event | None] | None:
    """The first pair of events that differ by more than ids, timing, streaming and pauses. None is a log's end."""
    while True:
        left, right = await _next_of_substance(a), await _next_of_substance(b)
        if left is None and right is None:
            return None
        if left is None or right is None or _substance(left) != _substance(right):
            return {"a": left, "b": right}


async def _next_of_substance(events: AsyncIterator[Event]) -> Event | None:
    async for event in events:
        if not isinstance(event.payload, _INCIDENTAL_EVENTS):
            return event
    return None


def _substance(event: Event) -> tuple[str, dict[str, Any]]:
    fields = msgspec.to_builtins(event.payload)
    return event.name, {name: value for name, value in fields.items() if name not in _INCIDENTAL_FIELDS}
