"""What all the sessions of a runtime share while they run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import anyio
import attrs
from anyio.lowlevel import EventLoopToken

from open_scaffold.concurrency.loop import Loop
from open_scaffold.concurrency.tasks import Turnstile
from open_scaffold.domain.events import Payload
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.machine.decisions import WorkKind
from open_scaffold.engine.models.models import Models
from open_scaffold.engine.models.toolsets import Toolsets

if TYPE_CHECKING:
    import svcs

MAX_THREADS = 256
"""How many sync steps and tools run at once. More wait their turn."""
_DECIDING_AT_ONCE = 128
"""How many sessions may decide and commit at once, so that thousands waking together do not hold the event loop."""


class Guide(Protocol):
    """Stands in for the outside world while a backtest's trial runs. Each method is given a `Session`."""

    async def opened(self, session: Any) -> None: ...

    async def before_call(self, session: Any, function: Any, signature: str) -> None:
        """It may hold back a durable call that a function asks for."""

    def due(self, session: Any) -> Sequence[Payload]:
        """What would have come through the inbox by now. It is asked before each decision."""

    def when_idle(self, session: Any) -> Sequence[Payload]:
        """The same, once there is nothing left to decide."""


@attrs.define(kw_only=True, eq=False)
class Resources:
    log: Log
    sessions: Sessions
    kinds: Mapping[str, WorkKind]
    models: Models
    model: Callable[[str], str | None]
    """Gives the model that replaces an agent's own, if any."""
    toolsets: Toolsets
    services: svcs.Registry | None
    quiet_time: float
    """Seconds that a rerun may take to ask for its next finished call."""
    loop: Loop
    loop_token: EventLoopToken = attrs.field(factory=anyio.lowlevel.current_token)
    threads: anyio.Semaphore = attrs.field(factory=lambda: anyio.Semaphore(MAX_THREADS, fast_acquire=True))
    turnstile: Turnstile = attrs.Factory(lambda self: Turnstile(self.loop, _DECIDING_AT_ONCE), takes_self=True)
    closed: bool = False
    guide: Guide | None = None
    sessions_for_calls: Sessions | None = None
    """What `context().sessions` gives, where that is not `sessions`."""
