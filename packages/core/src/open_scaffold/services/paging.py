"""What an `EventStore` may have besides, so that a log of very large events is read in little memory."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, Protocol, cast

from returns.result import Result

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.events import Event
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, Lease


class Page(NamedTuple):
    events: list[Event]
    stop: int
    size: int
    """The bytes that the store went through, or 0 if it does not say."""


class Paging(Protocol):
    async def read_page(
        self, session_id: str, start: int, stop: int, names: Collection[str] | None = None
    ) -> Result[tuple[list[Event], int, int], ScaffoldError]: ...

    def bytes_appended(self, lease: Lease) -> int: ...


def has_quicker(store: EventStore, method: str, usual: str) -> bool:
    """Whether that optional method may stand in for the usual one, which a subclass may have overridden alone."""
    for cls in type(store).__mro__:
        if method in vars(cls) or usual in vars(cls):
            return vars(cls).get(method) is not None
    return False


async def read_page(
    store: EventStore, session_id: str, start: int, stop: int, names: Collection[str] | None = None
) -> Page:
    """The page may end before `stop`. `names` only spares work: events of other names may come too."""
    if has_quicker(store, "read_page", "read"):
        return Page(*unwrap(await cast(Paging, store).read_page(session_id, start, stop, names)))
    events = unwrap(await store.read(session_id, start, stop))
    return Page(events, start + len(events), 0)


def bytes_appended(store: EventStore, lease: Lease | None) -> int:
    return cast(Paging, store).bytes_appended(lease) if lease and hasattr(type(store), "bytes_appended") else 0
