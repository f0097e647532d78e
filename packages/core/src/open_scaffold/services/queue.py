"""What an `EventStore` needs besides, for priorities, for a worker's limits and for its versions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Protocol, cast

from returns.result import Result

from open_scaffold.domain.errors import ConfigError, ScaffoldError
from open_scaffold.domain.session import SessionInfo
from open_scaffold.services.store import EventStore, Lease, Ready


class Versions(dict[str, int]):
    """The `workflows` that a worker gives to `ready`: each name, with the highest version that its code can run.

    A store that knows nothing of versions sees only the names.
    """


def can_run(workflows: Collection[str], workflow: str, version: int | None) -> bool:
    """Whether a session of one of those workflows is old enough for whoever asks."""
    return not isinstance(workflows, Versions) or (version or 0) <= workflows[workflow]


class Queue(Protocol):
    """A session holds a place while it has no parent and a live lease. So a process that dies leaks none."""

    async def ready_within(
        self,
        workflows: Collection[str],
        now: datetime,
        limit: int,
        per: Mapping[str, int],
        held: Sequence[SessionInfo],
        passed_over: Collection[str],
    ) -> Result[Ready, ScaffoldError]:
        """Like `ready`, but only as many as there are places for. `held` have one too; `passed_over` get none."""

    async def acquire_within(self, session_id: str, per: Mapping[str, int]) -> Result[Lease, ScaffoldError]:
        """Like `acquire`, but also `SessionBusy` if there is no place. Counting and taking are one write."""


def as_queue(store: EventStore, option: str) -> Queue:
    for method in ("ready_within", "acquire_within"):
        if not hasattr(store, method):
            raise ConfigError(
                f"{option} needs a store with the method {method}, which {type(store).__name__} lacks. "
                "Add it, as the guide to your own store shows, or use a built-in store."
            )
    return cast("Queue", store)
