"""Reading a reply that a host streams as server-sent events."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import anyio

from open_scaffold.domain.errors import ProviderError, ScaffoldError, caused, describe
from open_scaffold.providers.faults import not_a_stream

if TYPE_CHECKING:
    from open_scaffold.providers.hosted import Turn

_LARGEST_EVENT = 256 * 1024 * 1024
_KEPT_BYTES = 64 * 1024
_PING = re.compile(r'\s*(\{\s*"type"\s*:\s*"(ping|keepalive)"|\Z)')
_EVENT_STREAM = re.compile(rb"\s*((data|event|id|retry)?:|\Z)")


async def read_events(response: Any, turn: Turn, *, model: str, address: str, patience: float | None) -> None:
    """Give `turn` each event: the SDKs' own iterators cannot tell a whole reply from a broken-off one.

    After an error it reads on to the end, which leaves no generator half run and the connection reusable.
    `patience` is how many seconds may pass with nothing but pings.
    """
    start = bytearray()
    failure: ScaffoldError | None = None
    heard = False
    with anyio.move_on_after(patience) as waiting:
        try:
            async for event in _events(response, start):
                if event.event != "ping" and not _PING.match(event.data):
                    heard = True
                    failure = failure or _offer(model, turn, event.data.strip())
                    if patience is not None:
                        waiting.deadline = anyio.current_time() + patience
        except Exception as error:
            if not (failure or turn.ended):
                message = f"The connection to {address} broke during the reply of {model!r}: {describe(error)}"
                raise ProviderError("NETWORK", message) from error
    if failure:
        raise failure
    if turn.ended:
        return
    if waiting.cancelled_caught:
        raise ProviderError(
            "NETWORK",
            f"The reply of {model!r} timed out: {address} sent no part of it for {patience:g} seconds. "
            "To wait longer, set options={'timeout': SECONDS}.",
        )
    if not (heard or _EVENT_STREAM.match(start)):
        raise not_a_stream(model, start.decode(errors="replace"))
    raise ProviderError("NETWORK", f"The stream from {address} ended before the reply of {model!r} did.")


def _events(response: Any, start: bytearray) -> Any:
    """The body is passed through a response of our own, as some hosts mislabel a stream or leave its end open."""
    import httpx2

    async def body() -> AsyncIterator[bytes]:
        async for chunk in response.iter_bytes():
            start.extend(chunk[: _KEPT_BYTES - len(start)])
            yield chunk
        yield b"\n\n"

    headers = {"content-type": "text/event-stream"}
    labelled = httpx2.Response(200, headers=headers, content=body(), request=response.http_request)
    return httpx2.EventSource(labelled, max_event_size=_LARGEST_EVENT)


def _offer(model: str, turn: Turn, data: str) -> ScaffoldError | None:
    try:
        turn.read_event(data)
    except ScaffoldError as error:
        return error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return caused(ProviderError("NETWORK", f"{model!r} sent an event that cannot be read: {data[:200]}"), error)
    return None
