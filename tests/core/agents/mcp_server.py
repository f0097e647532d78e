"""A real MCP server: over stdio, or with a listening socket's descriptor as its argument over streamable HTTP."""

import os
import socket
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="ERROR")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    """Add two numbers."""
    await context.report_progress(1, 2, "adding")
    return a + b


@server.tool(name="orders.find")
def find() -> str:
    raise ToolError("No such order.")


@server.tool()
async def draw(context: Context, size: int = 1) -> Image:
    if size > 1:
        await context.report_progress(0, 1)  # so that the reply is a stream of events
    return Image(data=b"\x89PNG" * size, format="png")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def greeting(context: Context) -> str:
    request = context.request_context.request
    return os.environ["GREETING"] if request is None else request.headers["greeting"]


@server.tool()
async def enable(context: Context) -> None:
    server.add_tool(lambda: "All is well.", name="metrics")
    await context.notify_tools_changed()


@server.tool()
async def hang() -> None:
    await anyio.sleep_forever()


@server.tool()
def die_once(marker: str) -> str:
    if not Path(marker).exists():
        Path(marker).touch()
        os._exit(1)
    return "alive"


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
