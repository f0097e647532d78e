"""How committed events reach the readers in this process."""

from collections.abc import Callable, Sequence
from typing import Protocol

from open_scaffold.domain.events import Event

Listener = Callable[[str, Sequence[Event]], None]
"""Called on the event loop with a session's id and its new events. It must not block."""


class EventBus(Protocol):
    """Tells the readers in this process of committed events.

    The bus is only a short cut: a reader that sees a gap reads the store.
    """

    def publish(self, session_id: str, events: Sequence[Event]) -> None:
        """Tell the listeners, without waiting. No events means: the session changed, look in the store."""

    def subscribe(self, session_id: str | None, listener: Listener) -> Callable[[], None]:
        """Listen to one session, or with None to all. Gives the function that stops it."""
