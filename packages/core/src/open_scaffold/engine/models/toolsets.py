"""A runtime's connections to servers of tools."""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Sequence

import anyio
from anyio.abc import TaskGroup

from open_scaffold.domain.definitions.tools import ListTools, Tool, Toolset
from open_scaffold.domain.errors import ScaffoldError, ToolError, caused, describe

logger = logging.getLogger("open_scaffold")

UNAVAILABLE = "TOOLS_UNAVAILABLE"


class _Connection:
    def __init__(self) -> None:
        self.settled = anyio.Event()
        self.list_tools: ListTools | None = None
        self.error: ScaffoldError = ToolError("The runtime closed first.", code=UNAVAILABLE)


class Toolsets:
    """Each connection lives in a task of the runtime, from its first use until it is lost or the runtime closes."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._connections: dict[Toolset, _Connection] = {}
        self._context = contextvars.copy_context()

    async def tools(self, toolset: Toolset) -> Sequence[Tool]:
        """Callers that come while it connects share that one attempt, and its failure."""
        if (connection := self._connections.get(toolset)) is None:
            connection = self._connections[toolset] = _Connection()
            # Not in the caller's context: the connection outlives that call and its span.
            self._context.run(self._tasks.start_soon, self._hold, toolset, connection)
        if not connection.settled.is_set():
            await connection.settled.wait()
        if connection.list_tools is None:
            raise connection.error
        return toolset.offer(await connection.list_tools())

    async def _hold(self, toolset: Toolset, connection: _Connection) -> None:
        try:
            async with toolset.connect() as connection.list_tools:
                connection.settled.set()
                try:
                    await anyio.sleep_forever()
                finally:
                    self._forget(toolset, connection)  # at once: closing may take seconds
        except Exception as error:
            connection.error = _typed(error)
            if connection.list_tools is not None:
                logger.warning("%s", connection.error)
        finally:
            self._forget(toolset, connection)
            connection.settled.set()

    def _forget(self, toolset: Toolset, connection: _Connection) -> None:
        if self._connections.get(toolset) is connection:
            del self._connections[toolset]


def _typed(error: Exception) -> ScaffoldError:
    if isinstance(error, ScaffoldError):
        return error
    return caused(ToolError(f"A server of tools failed: {describe(error)}", code=UNAVAILABLE, retryable=True), error)
