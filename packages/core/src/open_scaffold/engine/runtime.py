"""`Runtime`, the public face of the engine. Nothing in the engine imports it: its parts get a `Log` or `Resources`."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from anyio.abc import TaskGroup

from open_scaffold.concurrency.loop import running_loop
from open_scaffold.domain.definitions.checks import Duration, optional_seconds
from open_scaffold.domain.definitions.workflows import Workflow, workflows_by_name
from open_scaffold.engine.admin.erasure import Eraser
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.calls.kinds import KINDS
from open_scaffold.engine.hosts.advancing import advance
from open_scaffold.engine.hosts.quarantine import Quarantine
from open_scaffold.engine.hosts.scheduler import scheduling
from open_scaffold.engine.hosts.worker import Worker, checked_limits, working
from open_scaffold.engine.live.resources import Resources
from open_scaffold.engine.live.session import Place
from open_scaffold.engine.log.history import History
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.models.models import Models
from open_scaffold.engine.models.playback import Mode
from open_scaffold.engine.models.toolsets import Toolsets
from open_scaffold.services.bus import EventBus
from open_scaffold.services.clock import Clock
from open_scaffold.services.recorder import ProviderRecorder
from open_scaffold.services.registry import ProviderRegistry
from open_scaffold.services.store import EventStore, StateSnapshotStore

if TYPE_CHECKING:
    import svcs


class Runtime:
    """The open database and services that sessions run on, as `open_runtime()` gives them."""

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
        quiet_time: float,
        database: str | os.PathLike[str],
        idle_recorders: Iterable[ProviderRecorder] = (),
        scrub_database: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._database = database
        self.tasks = tasks
        """Tasks started here end with the runtime."""
        self.store = store
        """The `EventStore` that holds the logs."""
        self.bus = bus
        """The `EventBus` that tells this process of new events."""
        self.snapshots = snapshots
        self.clock = clock
        """The `Clock` that sleeps, deadlines and backoff run on."""
        self.services = services
        self.model = model
        log = Log(store, bus, clock, History(store, snapshots))
        self.sessions = Sessions(log)
        """The `Sessions` of this runtime's store."""
        self.sessions._eraser = Eraser(log, [models.recordings.recorder, *idle_recorders], scrub_database)
        self._quarantine = Quarantine()
        self._resources = Resources(
            log=log,
            sessions=self.sessions,
            kinds=KINDS,
            models=models,
            model=lambda agent: model,
            toolsets=Toolsets(tasks),
            services=services,
            quiet_time=quiet_time,
            loop=running_loop(),
        )

    @property
    def providers(self) -> ProviderRegistry:
        """The registry that finds the provider for a model string."""
        return self._resources.models.providers

    @property
    def recorder(self) -> ProviderRecorder:
        """The service that keeps model replies for playback."""
        return self._resources.models.recordings.recorder

    @property
    def mode(self) -> Mode:
        """Whether models are called or their recordings are played."""
        return self._resources.models.recordings.mode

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
        await advance(self._resources, self._quarantine, workflow, session_id, draining, place)

    def scheduler(
        self, workflows: Iterable[Workflow[Any]], *, draining: Callable[[], bool] = lambda: False
    ) -> AbstractAsyncContextManager[None]:
        """Queue the sessions of those workflows' schedules, as a worker does, for other kinds of worker.

        Use it as `async with runtime.scheduler(workflows)`. Once `draining()` is true, it queues no more.
        """
        return scheduling(self._resources.log, workflows_by_name(workflows).values(), draining)

    def worker(
        self,
        workflows: Iterable[Workflow[Any]],
        *,
        concurrency: int = 100,
        grace: Duration | None = 30,
        per: Mapping[str, int] | None = None,
    ) -> AbstractAsyncContextManager[Worker]:
        """Run those workflows' sessions as they become ready: queued, answered, due or interrupted.

        Use it as `async with runtime.worker(workflows)`.

        Args:
            workflows: The workflows whose sessions it runs.
            concurrency: How many sessions it runs at once.
            grace: How long the work in flight has to finish on leaving the block. What is cancelled then runs again
                later.
            per: For each metadata key, how many sessions with one value of it may run at once, across all workers.
        """
        limits = checked_limits(per)

        async def advance_within(workflow: Workflow[Any], session_id: str, *, draining: Callable[[], bool]) -> None:
            await advance(self._resources, self._quarantine, workflow, session_id, draining, None, limits)

        waited = optional_seconds("The worker", "grace", grace)
        return working(self._resources, advance_within, workflows, concurrency, waited, limits)
