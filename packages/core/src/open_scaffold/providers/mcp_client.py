"""One connection to an MCP server, through the official client."""

from __future__ import annotations

import logging
import math
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TextIO

import anyio
import httpx2
import mcp_types as types
import msgspec
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from open_scaffold.domain.answers import schema_fault
from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.errors import StateError, ToolError, describe
from open_scaffold.domain.messages import Image, Text, ToolSpec
from open_scaffold.engine.context import context
from open_scaffold.engine.tasks import task_group
from open_scaffold.engine.toolsets import UNAVAILABLE
from open_scaffold.providers.mcp_servers import McpServer

logger = logging.getLogger("open_scaffold.mcp")

_MAX_PAGES = 100
_LARGEST_EVENT = 64 * 1024 * 1024
"""The client's default, 1 MiB, is less than one screenshot may take."""
_CANNOT_SPAWN = (FileNotFoundError, PermissionError, NotADirectoryError)
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@asynccontextmanager
async def connected(server: McpServer) -> AsyncIterator[Sequence[Tool]]:
    """The server's tools. If the connection is lost the block is cancelled, and a `ToolError` says so."""
    connection, stderr = _Connection(server), _Stderr(server.label)
    cause: BaseException | None = None
    try:
        with connection.scope:
            async with Client(connection.transport(stderr), cache=None) as client:
                tools = [connection.tool(client, each) for each in await _listed(client)]
                connection.scope.deadline, connection.ready = math.inf, True
                try:
                    yield tools
                finally:
                    connection.dropped.set()
                return
    except Exception as error:
        cause = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
    refused = None if connection.ready or connection.status < 400 else connection.status
    if refused is not None:
        reason = f"it answered with HTTP status {refused}"
    elif cause is not None:
        reason = describe(cause)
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


class _Connection:
    def __init__(self, server: McpServer) -> None:
        self.server = server
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + server.connect_timeout)
        self.ready = False
        self.hung_up = False
        self.status = 0
        """Of the last HTTP response. The client's own errors leave it out."""
        self.dropped = anyio.Event()

    @asynccontextmanager
    async def transport(self, stderr: _Stderr) -> AsyncIterator[Any]:
        """The client does not report a server that ends while idle, so its messages pass through here."""
        server = self.server
        async with AsyncExitStack() as stack:
            if isinstance(server.target, str):
                # No read timeout: how long a call may take is the tool's own `timeout`.
                http = httpx2.AsyncClient(headers=dict(server.headers), timeout=httpx2.Timeout(30, read=None))
                http.event_hooks = {"response": [self._note_status]}
                await stack.enter_async_context(http)
                opening = streamable_http_client(server.target, http_client=http, max_sse_event_size=_LARGEST_EVENT)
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
                    await send.send(message)
                self.hung_up = True
                self.scope.cancel()

            (await stack.enter_async_context(task_group())).start_soon(relay)
            yield receive, outgoing

    async def _note_status(self, response: httpx2.Response) -> None:
        self.status = response.status_code

    def tool(self, client: Client, listed: types.Tool) -> Tool:
        schema = {"type": "object", "properties": {}, **listed.input_schema}

        def parse(arguments: dict[str, Any]) -> dict[str, Any]:
            if fault := schema_fault(schema, arguments):
                raise StateError(fault)
            return arguments

        async def run(**arguments: Any) -> list[Text | Image] | str:
            return _content(await self._call(client, listed.name, arguments))

        return Tool(ToolSpec(listed.name, listed.description or listed.title or "", schema), run, parse)

    async def _call(self, client: Client, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        report = context().progress

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report(progress / total if total else 0, message or "")

        try:
            return await client.call_tool(name, arguments, progress_callback=on_progress)
        except MCPError as error:
            # A restarted HTTP server does not know the session of its predecessor.
            if not isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise ToolError(f"{self.server.label} refused the call: {error}") from error
            self.scope.cancel()
            await self.dropped.wait()  # so that the next use connects afresh
            raise ToolError(
                f"{self.server.label} was lost during the call ({error}). The call may or may not have taken effect.",
                code=UNAVAILABLE,
                retryable=True,
            ) from error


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
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ToolError(f"its list of tools has more than {_MAX_PAGES} pages")


def _content(result: types.CallToolResult) -> list[Text | Image] | str:
    parts = [_part(block) for block in result.content]
    if not parts and result.structured_content is not None:
        parts = [Text(msgspec.json.encode(result.structured_content).decode())]
    text = "\n".join(part.text for part in parts if isinstance(part, Text))
    if result.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    return parts if any(isinstance(part, Image) for part in parts) else text


def _part(block: types.ContentBlock) -> Text | Image:
    if isinstance(block, types.TextContent):
        return Text(block.text)
    if isinstance(block, types.ImageContent) and block.mime_type in _IMAGE_TYPES:
        return Image(f"data:{block.mime_type};base64,{block.data}")
    if isinstance(block, types.ResourceLink):
        return Text(f"[Resource {block.name}: {block.uri}]")
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return Text(block.resource.text)
    return Text(f"[Left out: {block.type} content that a model cannot be sent.]")
