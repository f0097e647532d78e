"""One model turn, as it passes along the chain in `models.py`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

import attrs

from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.machine.histories import KnownHistory
from open_scaffold.engine.models.replies import Tap


@attrs.define(kw_only=True)
class Turn:
    request: ModelRequest
    stream: Tap
    session_id: str = ""
    call: str = ""
    take: str
    """Whose recordings this one joins: at first the session's own."""
    order: tuple[int, ...]
    """Its place among those recordings."""
    occurrence: Callable[[str], Awaitable[int]]
    """Given a request's key, says how often the session has sent that request before."""
    admit: Callable[[], Awaitable[None]]
    """May refuse the turn, and is asked after any wait."""
    timeout: float | None
    """Covers the provider's call alone."""
    budgets: Sequence[Budget]
    has_fallback: bool = False
    """Another model can take it, so it does not wait for a provider that has asked for a pause."""
    known: KnownHistory = attrs.Factory(KnownHistory)
    key: str = ""
    """The request's key among the recordings. The chain fills this in, and the two below."""
    recorded_as: ModelRequest = attrs.Factory(lambda self: self.request, takes_self=True)
    size: int = 0
    """The request's bytes."""

    @property
    def needs_price(self) -> bool:
        return any(budget.usd is not None for budget in self.budgets)


Send = Callable[[Turn], Awaitable[Reply]]
"""The rest of the chain. It raises `ScaffoldError`, with the tokens that were spent in `details["usage"]`."""
