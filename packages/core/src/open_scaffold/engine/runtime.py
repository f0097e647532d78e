"""The context that the interpreter is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from open_scaffold.domain.definitions.checks import Duration, optional_seconds
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.engine.advancing import advance
from open_scaffold.engine.history import History
from open_scaffold.engine.loop import running_loop
from open_scaffold.engine.models import Mode, Models
from open_scaffold.engine.quarantine import Quarantine
from open_scaffold.engine.session import Place, Session
from open_scaffold.engine.sessions import Sessions
from open_scaffold.engine.tasks import Turnstile
from open_scaffold.engine.toolsets import Toolsets
from open_scaffold.engine.worker import Worker, working
from open_scaffold.services.bus import EventBus
from open_scaffold.services.clock import Clock
from open_scaffold.services.recorder import ProviderRecorder
from open_scaffold.services.registry import ProviderRegistry
from open_scaffold.services.store import EventStore, StateSnapshotStore

if TYPE_CHECKING:
    import svcs

MAX_THREADS = 256
"""How many sync steps and tools run at once. More wait their turn."""
_DECIDING_AT_ONCE = 128
"""How many sessions may decide and commit at once, so that thousands waking together do not hold the event loop."""


class Runtime:
    """Made by `open_runtime`."""

    def __init__(
        self,
        *,
        store: EventStore,
        bus: EventBus,
        snapshots: StateSnapshotStore,
        models: Models,
        model: str | None,
        clock: Clock,
        services: svcs.Registry | None,
        tasks: TaskGroup,
    ) -> None:
        self.tasks = tasks
        """Tasks started here end with the runtime."""
        self.store = store
        self.bus = bus
        self.snapshots = snapshots
        self.clock = clock
        self.services = services
        self.models = models
        self.model = model
        self.closed = False
        self.loop = running_loop()
        self.history = History(store, snapshots)
        self.sessions = Sessions(self)
        self.toolsets = Toolsets(tasks)
        self.running: dict[str, Session] = {}
        self.threads = anyio.Semaphore(MAX_THREADS, fast_acquire=True)
        self.quarantine = Quarantine()
        self.turnstile = Turnstile(self.loop, _DECIDING_AT_ONCE)
        self.loop_token = anyio.lowlevel.current_token()

    @property
    def providers(self) -> ProviderRegistry:
        return self.models.providers

    @property
    def recorder(self) -> ProviderRecorder:
        return self.models.recorder

    @property
    def mode(self) -> Mode:
        return self.models.mode

    async def advance(
        self,
        workflow: Workflow[Any],
        session_id: str,
        *,
        draining: Callable[[], bool] = lambda: False,
        place: Place | None = None,
    ) -> None:
        """Run a stored session until it waits or ends, as a worker does. This is for building other kinds of worker.

        A failure of the session is logged, not raised. What keeps it from running is raised, such as `SessionBusy`.
        Once `draining()` is true, the work in flight finishes and the session is left queued.

        `await place(child_id)` may have another worker advance a child, with the same `workflow` and its own
        `place`. The parent follows the child while that worker runs it, and otherwise runs it itself.
        """
        await advance(self, workflow, session_id, draining, place)

    def worker(
        self, workflows: Iterable[Workflow[Any]], *, concurrency: int = 100, grace: Duration | None = 30
    ) -> AbstractAsyncContextManager[Worker]:
        """Run those workflows' sessions as they become ready: queued, answered, due or interrupted.

        On leaving the block, work in flight has `grace` to finish. What is cancelled then runs again later.
        """
        return working(self, workflows, concurrency, optional_seconds("The worker", "grace", grace))
