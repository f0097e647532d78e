"""Requests to one server, with every failure turned into a typed error."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote

import anyio
import httpx
import msgspec

from open_scaffold import ConfigError, InvalidInput, ScaffoldError, SessionNotFound, StoreError

T = TypeVar("T")


class _Refusal(msgspec.Struct):
    error: dict[str, Any]


class Wire:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._place = str(http.base_url.copy_with(username=None, password=None)).rstrip("/")

    async def call(self, method: str, path: str, gives: type[T], *, body: object = None, **options: Any) -> T:
        if body is not None:
            options |= {"content": _encoded(body), "headers": {"Content-Type": "application/json"}}
        response = await self._send(method, path, stream=False, **options)
        with self.decoding():
            return msgspec.json.decode(response.content or b"null", type=gives)

    @asynccontextmanager
    async def stream(self, path: str, **options: Any) -> AsyncIterator[tuple[httpx.Headers, AsyncIterator[bytes]]]:
        """The headers and the body of a GET. Read it under `reaching`."""
        response = await self._send("GET", path, stream=True, **options)
        try:
            async with unwinding(response.aiter_bytes()) as chunks:
                yield response.headers, chunks
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            reason = str(error).rstrip(".") or type(error).__name__
            message = f"The server at {self._place} cannot be reached ({reason}). Check that it is running."
            raise StoreError(message, code="UNREACHABLE") from error

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise self.stranger(str(error)) from error

    def stranger(self, sign: str) -> ConfigError:
        return ConfigError(
            f"{self._place} does not answer as an Open Scaffold server ({sign}). "
            "Check the address, and the prefix that the app is mounted under.",
            code="BAD_RESPONSE",
        )

    async def _send(self, method: str, path: str, *, stream: bool, **options: Any) -> httpx.Response:
        query = {name: value for name, value in options.pop("query", {}).items() if value is not None}
        try:
            request = self._http.build_request(method, path, params=query, **options)
        except (UnicodeError, httpx.InvalidURL) as error:
            raise InvalidInput(f"An argument cannot go in a URL: {error}.") from None
        with self.reaching():
            response = await self._http.send(request, stream=stream)
            if response.is_success:
                return response
            content = await response.aread()
        with suppress(msgspec.DecodeError):
            raise ScaffoldError.from_dict(msgspec.json.decode(content, type=_Refusal).error)
        if response.is_server_error:  # a proxy, while the server behind it restarts
            raise StoreError(f"{self._place} answered with status {response.status_code}.", code="UNREACHABLE")
        raise self.stranger(f"status {response.status_code}")


@asynccontextmanager
async def unwinding(items: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
    """httpx and httpx2 nest async generators and close none. Being cancelled at the innermost unwinds them all."""
    try:
        yield items
    finally:
        with anyio.CancelScope() as scope, suppress(httpx.HTTPError):
            scope.cancel()
            async for _ in items:
                pass


def session_path(id: str, rest: str = "") -> str:
    if not isinstance(id, str) or not id.isprintable() or "/" in id or id in ("", ".", "..") or len(id) > 1_000:
        raise SessionNotFound(f"There is no session {id!r:.80}.")
    return f"/sessions/{quote(id, safe='')}{rest}"


def _encoded(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except (TypeError, UnicodeError) as error:
        raise InvalidInput(f"An argument cannot be sent as JSON: {error}.") from None
