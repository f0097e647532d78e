"""What is known about a session without reading its log."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

import msgspec

from open_scaffold.domain.events import Style
from open_scaffold.domain.questions import InputRequest
from open_scaffold.domain.usage import Budget, Usage

Status = Literal["queued", "running", "waiting", "paused", "interrupted", "completed", "failed", "aborted"]
"""Where a session stands.

- `queued`: it is ready, and nobody runs it yet.
- `running`: a live process is writing it.
- `waiting`: it needs an answer, or a timer to fire.
- `paused`: it was paused, or is a new fork.
- `interrupted`: it was running, and its process is gone.
- `failed`: it raised an error that no handler took. It can be resumed.
- `completed` and `aborted`: it is over, and can only be forked.
"""

FINAL: frozenset[Status] = frozenset({"completed", "aborted"})
"""Nothing follows these."""

ENDED: frozenset[Status] = FINAL | {"failed"}
"""The statuses of a session that has ended. Nothing follows them unless someone resumes the session."""


class SessionInfo(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A summary of a session's log, written in the same commit as its events."""

    id: str
    workflow: str
    status: Status
    length: int
    created_at: datetime
    updated_at: datetime
    version: int | None = None
    """None until the workflow's code has first run."""
    phase: str | None = None
    pending: list[InputRequest] = []
    usage: Usage = Usage()
    budget: Budget | None = None
    metadata: dict[str, Any] = {}
    parent: str | None = None
    """The session whose `subflow` this is."""
    forked_from: str | None = None
    forked_at: int | None = None
    wake_at: datetime | None = None
    error: dict[str, Any] | None = None
    signals: list[str] = []
    """The names of the signals that it, or a child of it, waits for."""
    style: Style = "phases"
    """Whether `workflow`, `@durable` or `chat` made its workflow."""
    priority: int = 0
    """Of the sessions that are ready, a worker takes those with a higher one first."""


class Letter(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A message in a session's inbox. Of several with one `key`, only the first is kept."""

    key: str
    kind: Literal["answer", "signal", "pause", "resume", "abort", "wake", "message", "cancel"]
    value: Any = None
    request_id: str | None = None
    """An answer's question, or a signal's name."""
    by: str | None = None
    timed_out: bool = False
    shape: Any = None
