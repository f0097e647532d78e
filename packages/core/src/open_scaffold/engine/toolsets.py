"""A runtime's connections to servers of tools."""

from __future__ import annotations

from collections.abc import Sequence

import anyio
from anyio.abc import TaskGroup, TaskStatus

from open_scaffold.domain.definitions.tools import Tool, Toolset


class Toolsets:
    """Each connection lives in a task of the runtime, from its first use until the runtime closes."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._connected: dict[Toolset, Sequence[Tool]] = {}
        self._locks: dict[Toolset, anyio.Lock] = {}

    async def tools(self, toolset: Toolset) -> Sequence[Tool]:
        async with self._locks.setdefault(toolset, anyio.Lock()):
            if toolset not in self._connected:
                self._connected[toolset] = await self._tasks.start(self._hold, toolset)
            return self._connected[toolset]

    async def _hold(self, toolset: Toolset, *, task_status: TaskStatus[Sequence[Tool]]) -> None:
        async with toolset.connect() as tools:
            task_status.started(tools)
            await anyio.sleep_forever()
