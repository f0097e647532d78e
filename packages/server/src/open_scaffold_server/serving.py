"""Running the app on a port, until a signal says stop."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import anyio
import uvicorn

from open_scaffold import ConfigError, Workflow
from open_scaffold_server.app import App, create_app
from open_scaffold_server.guards import Access, is_loopback

_LINGER = 5.0
"""Seconds that open requests have at shutdown. A client that has stopped reading would never finish."""


async def serve(
    workflows: Iterable[Workflow[Any]] | Workflow[Any] = (),
    *,
    host: str = "127.0.0.1",
    port: int = 42069,
    token: str | None = None,
    on_ready: Callable[[str], object] | None = None,
    on_signal: Callable[[], object] | None = None,
    **settings: Any,
) -> None:
    """Serve `create_app(workflows, token=token, **settings)` on asyncio. Port 0 takes a free one.

    SIGTERM or SIGINT ends the streams, lets the work in flight finish, and returns. A second one does not wait.
    `on_signal` is called at each, inside the signal's handler.
    """
    settings.setdefault("grace", None)
    app = create_app(workflows, token=token, **settings)
    if not is_loopback(host.lower()) and Access.of(token, ()).token is None and settings.get("identify") is None:
        raise ConfigError(
            f"Other machines can reach {host!r}, so the server needs a token there. "
            "Set SCAFFOLD_TOKEN, or leave the host at 127.0.0.1."
        )
    with _listen(host, port) as listener:
        server = _Server(app, lambda: on_ready and on_ready(_url(listener)), on_signal)
        with server.capture_signals(), server.impatience:
            async with app.lifespan():
                try:
                    await server.serve([listener])
                finally:
                    await server.close()


class _Server(uvicorn.Server):
    def __init__(self, app: App, on_ready: Callable[[], object], on_signal: Callable[[], object] | None) -> None:
        super().__init__(
            uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False, timeout_keep_alive=30)
        )
        self.servers = []
        self.impatience = anyio.CancelScope()
        self._backend = app._backend
        self._on_ready = on_ready
        self._on_signal = on_signal
        self._loop = asyncio.get_running_loop()

    async def main_loop(self) -> None:
        self._on_ready()
        await super().main_loop()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own would raise the signal again before the worker has drained."""
        self._loop.call_soon_threadsafe(self.impatience.cancel if self.should_exit else self._backend.take_no_more_work)
        self.should_exit = True
        if self._on_signal is not None:
            self._on_signal()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        with anyio.move_on_after(_LINGER):
            await super().shutdown(sockets)

    async def close(self) -> None:
        """Drop whatever is still open, so that no request outlives the runtime."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            with anyio.CancelScope(shield=True):
                _, unfinished = await asyncio.wait(self.server_state.tasks, timeout=_LINGER)
            for task in unfinished:
                task.cancel()


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigError(f"A port is 0 to 65535, not {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(f"Port {port} is in use on {host}. Stop what holds it, or choose another.") from None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise ConfigError(f"The server cannot listen on {host!r}, port {port}: {reason}.") from None
    # asyncio sets this only where it made the socket. Without it, a reply's second packet waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
