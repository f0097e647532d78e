"""The HTTP client under an MCP connection."""

from __future__ import annotations

import random
from collections.abc import Mapping
from typing import Any

import anyio
import httpx2

from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.providers.faults import retry_after_of

_SLOWING_DOWN = Retry(attempts=6, backoff=0.5)
_LONGEST_WAIT = 60
PASSING_STATUSES = (429, 502, 503, 504)
_DENIALS = (401, 403)


class TurnedAway(httpx2.RequestError):
    """The MCP client hides a response's status, but hands a request's error to the call that made it."""

    def __init__(self, status: int) -> None:
        super().__init__(f"it answered with HTTP status {status}")
        self.status = status


class HttpClient(httpx2.AsyncClient):
    """It waits out a 429. The server has not acted on such a request, so any tool's call is safe to send again."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__(
            headers=dict(headers),
            # How long a call may take is the tool's own `timeout`.
            timeout=httpx2.Timeout(30, read=None),
            # Each call holds a socket until it ends, so with a limit slow calls would fail those behind them.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )
        self.last_status = 0
        self.negotiated = False
        """Until then a refusal is the MCP client's to read: it may only mean that the server's protocol is older."""

    async def send(self, request: httpx2.Request, **settings: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **settings)
        for attempt in range(1, _SLOWING_DOWN.attempts + 1):
            response = await super().send(request, **settings)
            self.last_status = response.status_code
            if response.status_code != 429:
                break
            await response.aclose()
            wait = retry_after_of(response.headers)
            if attempt == _SLOWING_DOWN.attempts or (wait or 0) > _LONGEST_WAIT:
                raise TurnedAway(429)
            await anyio.sleep(_SLOWING_DOWN.delay(attempt, random.random()) if wait is None else wait)
        if self.negotiated and response.status_code in (*PASSING_STATUSES, *_DENIALS):
            await response.aclose()
            raise TurnedAway(response.status_code)
        return response
