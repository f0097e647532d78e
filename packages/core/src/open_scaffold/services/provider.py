"""What answers a model turn."""

from collections.abc import Callable
from typing import Protocol

from returns.result import Result

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolActivity

Stream = Callable[[StreamChunk | ToolActivity], None]
"""Takes each piece of a reply as it comes. Call it on the event loop; it never blocks."""


class Provider(Protocol):
    """Answers a model turn.

    If it has an `aclose()` method, that is awaited when the runtime that made the provider closes.
    """

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        """Run one turn, with no retries. Tokens that a failed turn used go in the error's `details["usage"]`."""
