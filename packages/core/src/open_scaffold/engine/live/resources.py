"""What all the sessions of a runtime share while they run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import anyio
import attrs
from anyio.lowlevel import EventLoopToken

from open_scaffold.concurrency.loop import Loop
from open_scaffold.concurrency.tasks import Turnstile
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


@attrs.define(kw_only=True, eq=False)
class Resources:
    log: Log
    sessions: Sessions
    kinds: Mapping[str, WorkKind]
    models: Models
    model: str | None
    """Replaces every agent's model."""
    toolsets: Toolsets
    services: svcs.Registry | None
    quiet_time: float
    """Seconds that a rerun may take to ask for its next finished call."""
    loop: Loop
    loop_token: EventLoopToken = attrs.field(factory=anyio.lowlevel.current_token)
    threads: anyio.Semaphore = attrs.field(factory=lambda: anyio.Semaphore(MAX_THREADS, fast_acquire=True))
    turnstile: Turnstile = attrs.Factory(lambda self: Turnstile(self.loop, _DECIDING_AT_ONCE), takes_self=True)
    closed: bool = False
