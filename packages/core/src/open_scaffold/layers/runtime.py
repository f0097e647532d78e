"""`open_runtime`: the one place where services are wired together."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from open_scaffold.concurrency.tasks import lasting_task_group
from open_scaffold.domain.definitions.checks import Duration, seconds
from open_scaffold.domain.errors import ConfigError
from open_scaffold.engine.models.ignored_text import IgnoredText
from open_scaffold.engine.models.limits import Limit
from open_scaffold.engine.models.models import Models
from open_scaffold.engine.models.playback import Mode, check_mode
from open_scaffold.engine.models.prices import Price
from open_scaffold.engine.runtime import Runtime
from open_scaffold.layers.bus import EventBusLive
from open_scaffold.layers.clock import SystemClock
from open_scaffold.layers.database import default_database, open_database
from open_scaffold.layers.sql import EventStoreLive, ProviderRecorderLive, StateSnapshotStoreLive
from open_scaffold.providers.registry import ProviderRegistryLive
from open_scaffold.services.bus import EventBus
from open_scaffold.services.clock import Clock
from open_scaffold.services.provider import Provider
from open_scaffold.services.recorder import ProviderRecorder
from open_scaffold.services.store import EventStore, StateSnapshotStore

if TYPE_CHECKING:
    import svcs


@asynccontextmanager
async def open_runtime(
    database: str | os.PathLike[str] | None = None,
    *,
    providers: Mapping[str, Provider] | None = None,
    mode: Mode = "live",
    recordings: str | os.PathLike[str] | None = None,
    record: bool = True,
    ignore_in_recordings: Iterable[str | re.Pattern[str]] | None = None,
    model: str | None = None,
    limits: Mapping[str, Limit] | None = None,
    prices: Mapping[str, Price] | None = None,
    services: svcs.Registry | None = None,
    read_only: bool = False,
    lock_timeout: Duration = 30,
    quiet_time: Duration = 2,
    store: EventStore | None = None,
    bus: EventBus | None = None,
    snapshots: StateSnapshotStore | None = None,
    recorder: ProviderRecorder | None = None,
    clock: Clock | None = None,
) -> AsyncIterator[Runtime]:
    """Open a `Runtime`, for as long as the block: `async with open_runtime() as runtime`.

    Args:
        database: A path or an address. It defaults to `SCAFFOLD_DATABASE`, or else to `./scaffold.db`.
        providers: A `Provider` for each model string or prefix, besides the built-in ones.
        mode: Whether models are called or their recordings are played. See `Mode`.
        recordings: A folder to keep the recordings in. By default they are in the database.
        record: With `False`, no new recordings are kept. Those that exist can still be played.
        ignore_in_recordings: Regular expressions for text that differs on each run, such as a new id or date. Text that
            matches does not decide which recording is played.
        model: A model string that replaces every agent's model.
        limits: A `Limit` for each model string or prefix.
        prices: A `Price` for each model string or prefix.
        services: An `svcs.Registry` for `context().services`. It is closed with the runtime.
        read_only: Only read the database, which is then not created or upgraded. A PostgreSQL user who may not write
            gets this unasked.
        lock_timeout: How long a locked database is waited for.
        quiet_time: The longest that a branch of a durable function may spend between two of its calls. A rerun that
            takes longer to ask for a finished call again has diverged.
        store: Your own `EventStore`. With it and no `database`, snapshots and recordings are kept in memory.
        bus: Your own `EventBus`.
        snapshots: Your own `StateSnapshotStore`.
        recorder: Your own `ProviderRecorder`, in place of `recordings`.
        clock: Your own `Clock`.
    """
    check_mode(mode)
    if not isinstance(record, bool):
        raise ConfigError(f"record takes True or False, not {record!r:.80}. A folder goes in recordings.")
    if recordings is not None and recorder is not None:
        raise ConfigError("Give recordings (a folder) or recorder (a service), not both.")
    ignored = IgnoredText(ignore_in_recordings)
    if recordings is not None:
        from open_scaffold.layers.recording_folder import RecordingFolder

        recorder = RecordingFolder(recordings)
    if database is None:
        database = default_database() if store is None else ":memory:"
    clock = clock or SystemClock()
    registry = ProviderRegistryLive(providers or {})
    async with AsyncExitStack() as stack:
        waited = seconds("open_runtime", "lock_timeout", lock_timeout)
        opened = await stack.enter_async_context(open_database(database, lock_timeout=waited, read_only=read_only))
        stack.push_async_callback(_close, registry, services)
        tasks = await stack.enter_async_context(lasting_task_group())
        runtime = Runtime(
            store=EventStoreLive(opened) if store is None else store,
            bus=EventBusLive() if bus is None else bus,
            snapshots=StateSnapshotStoreLive(opened) if snapshots is None else snapshots,
            models=Models(
                providers=registry,
                recorder=ProviderRecorderLive(opened) if recorder is None else recorder,
                mode=mode,
                limits=limits or {},
                prices=prices or {},
                clock=clock,
                ignored=ignored,
                records=record,
            ),
            model=model,
            clock=clock,
            services=services,
            tasks=tasks,
            database=database,
            # Earlier runs may have recorded in the database, so an erasure looks there too.
            idle_recorders=[] if recorder is None else [ProviderRecorderLive(opened)],
            scrub_database=None if store is None else opened.scrub,
            quiet_time=seconds("open_runtime", "quiet_time", quiet_time),
        )
        tasks.start_soon(runtime.store.watch, lambda session_id: runtime.bus.publish(session_id, ()))
        try:
            yield runtime
        finally:
            runtime._resources.closed = True


async def _close(registry: ProviderRegistryLive, services: svcs.Registry | None) -> None:
    with anyio.CancelScope(shield=True):
        await registry.aclose()
        if services is not None:
            await services.aclose()
