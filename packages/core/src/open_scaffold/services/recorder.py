"""Where model replies are kept for playback."""

from __future__ import annotations

import builtins
from typing import Protocol

import msgspec
from returns.result import Result

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolActivity

AFTER_ALL = 2**31 - 1
"""Begins the `order` of a reply that joins another session's take, and so sorts it last."""


class Recording(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """One reply to the request whose hash is `key`.

    A request may be sent many times. The replies that one session got form a `take`, sorted by `order`.
    """

    key: str
    take: str
    order: tuple[int, ...]
    reply: Reply
    activity: list[StreamChunk | ToolActivity] = []
    """What was streamed besides the reply's own text."""
    added_by: str = ""
    """The session that got it, where it has joined the take of another."""


class RecordedPrompt(msgspec.Struct, frozen=True, rename="camel"):
    """A recorded request. `text` is cut to a bounded size, so that disk stays linear when prompts hold a history."""

    key: str
    agent: str
    model: str
    text: str


class ProviderRecorder(Protocol):
    """Keeps model replies, so that they can be played back.

    For `sessions.erase` it also needs `erase(session_ids)`, which removes each reply whose `take` or `added_by` is one
    of them, and returns a `Result` of how many.
    """

    async def save(self, request: ModelRequest, recording: Recording) -> Result[None, ScaffoldError]:
        """Keep a reply, replacing one of the same key, take and order. It need not be flushed on return."""

    async def load(self, key: str) -> Result[builtins.list[Recording], ScaffoldError]:
        """The replies of the key's latest take, in order; none if it was never recorded."""

    async def list(
        self, agent: str | None = None, limit: int = 200
    ) -> Result[builtins.list[RecordedPrompt], ScaffoldError]:
        """What is recorded, latest first."""

    async def delete(self, key: str | None = None) -> Result[int, ScaffoldError]:
        """Forget one request, or all. Gives how many."""
