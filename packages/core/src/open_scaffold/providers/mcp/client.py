"""One connection to an MCP server, through the official client."""

from __future__ import annotations

import logging
import math
import os
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TextIO

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from open_scaffold.concurrency.tasks import task_group
from open_scaffold.domain.answers import schema_fault
from open_scaffold.domain.definitions.tools import Listing, ListTools, Tool
from open_scaffold.domain.errors import StateError, ToolError, describe
from open_scaffold.domain.messages import Part, ToolSpec
from open_scaffold.engine.calls.context import context
from open_scaffold.engine.calls.tools import truncate_for_model
from open_scaffold.engine.models.toolsets import UNAVAILABLE
from open_scaffold.providers.mcp.http import PASSING_STATUSES, HttpClient, TurnedAway
from open_scaffold.providers.mcp.results import content_of
from open_scaffold.providers.mcp.servers import McpServer

logger = logging.getLogger("open_scaffold.mcp")

_MAX_PAGES = 100
_LARGEST_EVENT = 64 * 1024 * 1024
"""The client's default, 1 MiB, is less than one screenshot may take."""
_CANNOT_SPAWN = (FileNotFoundError, PermissionError, NotADirectoryError)
_LISTING_LIFE = 1
"""Seconds. The newest protocol tells of changes only on a stream kept open for them, and asking again is cheaper."""
_LISTING_PATIENCE = 5
"""Seconds that a turn waits for a newer list of tools, from a server that may be busy, before it uses the last."""


@asynccontextmanager
async def connected(server: McpServer) -> AsyncIterator[ListTools]:
    """The server's tools. If the connection is lost the block is cancelled, and a `ToolError` says so."""
    connection, stderr = _Connection(server), _Stderr(server.label)
    cause: BaseException | None = None
    try:
        with connection.scope:
            async with Client(connection.transport(stderr), cache=None) as client:
                await connection.open(client)
                try:
                    yield connection.list_tools
                finally:
                    connection.dropped.set()
                return
    except Exception as error:
        cause = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
    status = connection.http.last_status if connection.http else 0
    refused = None if connection.ready or status < 400 else status
    if refused is not None:
        reason = f"it answered with HTTP status {refused}"
    elif cause is not None:
        reason = _reason(cause)
    elif connection.ready or connection.hung_up:
        reason = "it closed the connection"
    else:
        reason = f"it did not answer within connect_timeout={server.connect_timeout:g} s"
    said = await stderr.last_words()
    raise ToolError(
        f"{server.label} {'was lost' if connection.ready else 'cannot be reached'}: {reason}.{said}",
        code=UNAVAILABLE,
        retryable=not isinstance(cause, _CANNOT_SPAWN) and refused not in (401, 403, 404, 405),
    ) from cause


def _reason(error: BaseException) -> str:
    if isinstance(error.__cause__, TurnedAway):
        return str(error.__cause__)
    return describe(error.__cause__ if isinstance(error.__cause__, httpx2.NetworkError) else error)


class _Connection:
    client: Client

    def __init__(self, server: McpServer) -> None:
        self.server = server
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + server.connect_timeout)
        self.ready = False
        self.hung_up = False
        self.http: HttpClient | None = None
        self.dropped = anyio.Event()
        self._calls = 0
        self._listing = Listing([])
        self._relisting = anyio.Lock()
        self._good_until = math.inf
        self._changeable = False
        self._doubted = False
        """A call was cut off, so the server must answer once more before a model is offered its tools."""

    async def open(self, client: Client) -> None:
        self.client = client
        self._changeable = bool((tools := client.server_capabilities.tools) and tools.list_changed)
        await self._list()
        self.scope.deadline, self.ready = math.inf, True
        if self.http:
            self.http.negotiated = True

    @asynccontextmanager
    async def transport(self, stderr: _Stderr) -> AsyncIterator[Any]:
        """The client does not report a server that ends while idle, so its messages pass through here."""
        server = self.server
        async with AsyncExitStack() as stack:
            if isinstance(server.target, str):
                self.http = await stack.enter_async_context(HttpClient(server.headers))
                opening = streamable_http_client(
                    server.target,
                    http_client=self.http,
                    max_sse_event_size=_LARGEST_EVENT,
                    keep_open_on_network_error=True,
                )
            else:
                command, *arguments = server.target
                program = StdioServerParameters(command=command, args=arguments, env=dict(server.env), cwd=server.cwd)
                opening = stdio_client(program, stack.enter_context(stderr.pipe()))
            incoming, outgoing = await stack.enter_async_context(opening)
            send, receive = anyio.create_memory_object_stream[Any]()
            stack.enter_context(send)
            stack.enter_context(receive)

            async def relay() -> None:
                async for message in incoming:
                    # Noted here, in order, so that it is known before a result that follows it.
                    if isinstance(message, SessionMessage) and _tells_of_new_tools(message.message):
                        self._good_until = -math.inf
                    await send.send(message)
                self.hung_up = True
                self.scope.cancel()

            (await stack.enter_async_context(task_group())).start_soon(relay)
            yield receive, outgoing

    async def list_tools(self) -> Listing:
        if self._relisting.locked() or anyio.current_time() >= self._good_until:
            asked_at = anyio.current_time()
            async with self._relisting:
                if asked_at >= self._good_until:
                    await self._relist()
        return self._listing

    async def _list(self) -> None:
        expires = self._changeable and self.client.protocol_version in MODERN_PROTOCOL_VERSIONS
        # Set first, so that a change during the request is not forgotten.
        self._good_until = anyio.current_time() + _LISTING_LIFE if expires else math.inf
        try:
            tools = [self._tool(each) for each in await _listed(self.client)]
        except BaseException:
            self._good_until = -math.inf
            raise
        earlier = {*self._listing.withdrawn, *(each.name for each in self._listing.tools)}
        self._listing = Listing(tools, earlier - {each.name for each in tools})

    async def _relist(self) -> None:
        doubted, label = self._doubted, self.server.label
        try:
            with anyio.fail_after(self.server.connect_timeout if doubted else _LISTING_PATIENCE):
                await self._list()
            self._doubted = False
        except Exception as error:
            gone = isinstance(error, SessionNotFoundError) or self.scope.cancel_called
            if not (gone or doubted):
                logger.warning("%s did not list its tools again, so the last list is used: %s", label, _reason(error))
                self._good_until = anyio.current_time() + _LISTING_LIFE
                return
            if gone or not self._calls:
                await self._drop()
            message = f"{label} cannot be reached: {_reason(error)}."
            raise ToolError(message, code=UNAVAILABLE, retryable=True) from error

    async def _drop(self) -> None:
        self.scope.cancel()
        await self.dropped.wait()  # so that the next use connects afresh

    def _tool(self, listed: types.Tool) -> Tool:
        schema = {"type": "object", "properties": {}, **listed.input_schema}

        def parse(arguments: dict[str, Any]) -> dict[str, Any]:
            if fault := schema_fault(schema, arguments):
                raise StateError(fault)
            return arguments

        async def run(**arguments: Any) -> list[Part] | str:
            return content_of(await self._call(listed.name, arguments))

        spec = ToolSpec(listed.name, listed.description or listed.title or "", schema)
        return Tool(spec, run, parse, instructions=truncate_for_model((self.client.instructions or "").strip()))

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        report = context().progress

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report(progress / total if total else 0, message or "")

        self._calls += 1
        try:
            return await self.client.call_tool(name, arguments, progress_callback=on_progress)
        except MCPError as error:
            raise await self._failure(error) from error
        finally:
            self._calls -= 1
            if self._changeable:  # word of a change that this call made may come after its result
                self._good_until = -math.inf

    async def _failure(self, error: MCPError) -> ToolError:
        label, cause = self.server.label, error.__cause__
        if isinstance(cause, TurnedAway):
            passing = cause.status in PASSING_STATUSES
            unsure = " The call may or may not have taken effect." if cause.status >= 500 else ""
            return ToolError(f"{label} failed the call: {cause}.{unsure}", code=UNAVAILABLE, retryable=passing)
        if not isinstance(error, ConnectionClosedError | SessionNotFoundError):
            return ToolError(f"{label} refused the call: {error}")
        # A restarted HTTP server does not know the session of its predecessor.
        if self.http is None or isinstance(error, SessionNotFoundError):
            await self._drop()
        else:  # the other calls have sockets of their own
            self._doubted, self._good_until = True, -math.inf
        return ToolError(
            f"{label} was lost during the call ({error}). The call may or may not have taken effect.",
            code=UNAVAILABLE,
            retryable=True,
        )


def _tells_of_new_tools(message: types.JSONRPCMessage) -> bool:
    return isinstance(message, types.JSONRPCNotification) and message.method == "notifications/tools/list_changed"


class _Stderr:
    """What a server's process writes goes to the logger, and its last lines into the error if it fails."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._lines: deque[str] = deque(maxlen=5)
        self._reader: threading.Thread | None = None

    def pipe(self) -> TextIO:
        reading, writing = os.pipe()
        self._reader = threading.Thread(target=self._read, args=(reading,), daemon=True)
        self._reader.start()
        return open(writing, "w")

    async def last_words(self) -> str:
        if self._reader is not None:
            await anyio.to_thread.run_sync(self._reader.join, 1)
        return "".join(f"\n  {line}" for line in list(self._lines))

    def _read(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as pipe:
            while line := pipe.readline(1000):
                self._lines.append(line.rstrip())
                logger.debug("%s: %s", self._label, line.rstrip())


async def _listed(client: Client) -> list[types.Tool]:
    """An empty cursor is a cursor like any other. Some servers end with one all the same, and then start over."""
    tools: dict[str, types.Tool] = {}
    followed: set[str | None] = set()
    cursor = None
    for _ in range(_MAX_PAGES):
        followed.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor != "" or isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise
            break
        tools |= {each.name: each for each in page.tools}
        if (cursor := page.next_cursor) in followed:
            break
    else:
        raise ToolError(f"its list of tools has more than {_MAX_PAGES} pages")
    return list(tools.values())
