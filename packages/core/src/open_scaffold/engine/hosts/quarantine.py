"""Keeps the sessions that are suspected of crashing a process apart from its other sessions."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from open_scaffold.domain.errors import ScaffoldError

_PATIENCE = 30.0
"""The most seconds that suspects and ordinary sessions wait for each other, so that a long step starves nobody."""
_LOOK_AGAIN = 0.02


class Quarantine:
    def __init__(self) -> None:
        self._ordinary = 0
        self._suspects = 0
        self._group: object = None
        self._opens_at = 0.0

    @property
    def closed(self) -> bool:
        """Ordinary sessions must stop at the end of their work in flight, and none may begin."""
        return self._suspects > 0 and time.monotonic() < self._opens_at

    @asynccontextmanager
    async def together(self) -> AsyncIterator[None]:
        while self.closed:
            await anyio.sleep(_LOOK_AGAIN)
        self._ordinary += 1
        try:
            yield
        finally:
            self._ordinary -= 1

    @asynccontextmanager
    async def apart(self, group: object, size: int) -> AsyncIterator[None]:
        """Up to `size` suspects of one group run at a time."""
        give_up = time.monotonic() + _PATIENCE
        while self._suspects and (self._group != group or self._suspects >= size):
            if time.monotonic() > give_up:
                raise ScaffoldError("it must run alone, and another session is doing so.", retryable=True)
            await anyio.sleep(_LOOK_AGAIN)
        if not self._suspects:
            self._group, self._opens_at = group, time.monotonic() + _PATIENCE
        self._suspects += 1
        try:
            while self._ordinary and self.closed:
                await anyio.sleep(_LOOK_AGAIN)
            yield
        finally:
            self._suspects -= 1
