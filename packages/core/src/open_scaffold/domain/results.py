"""What a run gives back, and what its observer is told."""

from __future__ import annotations

from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from open_scaffold.domain.questions import InputRequest
from open_scaffold.domain.session import Status
from open_scaffold.domain.usage import Usage

S = TypeVar("S", default=Any, covariant=True)


@attrs.frozen
class WorkflowResult(Generic[S]):
    """Where a session stands when a run stops. `state` is the caller's own copy; `reason` is an abort's."""

    session_id: str
    status: Status
    state: S
    phase: str | None
    pending: list[InputRequest]
    usage: Usage
    reason: str | None = None


@attrs.frozen
class AgentInfo:
    """An agent's call. `output`, `duration_ms` and `usage`, which cover all its turns, are set once it completes."""

    agent: str
    call: str
    item: int | None
    model: str | None
    attempt: int
    output: Any = None
    duration_ms: int = 0
    usage: Usage | None = None
