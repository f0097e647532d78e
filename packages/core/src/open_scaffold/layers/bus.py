"""The event bus of one process."""

import logging
from collections.abc import Callable, Sequence

from open_scaffold.domain.events import Event
from open_scaffold.services.bus import Listener

logger = logging.getLogger("open_scaffold")


class EventBusLive:
    """The event bus within one process.

    It calls listeners in the order that they subscribed, those of one session before those of all sessions.
    """

    def __init__(self) -> None:
        self._listeners: dict[str | None, dict[object, Listener]] = {}

    def publish(self, session_id: str, events: Sequence[Event]) -> None:
        for topic in (session_id, None):
            listeners = self._listeners.get(topic)
            if not listeners:
                continue
            for subscription, listener in tuple(listeners.items()):
                if subscription not in listeners:  # an earlier listener stopped it
                    continue
                try:
                    listener(session_id, events)
                except Exception:
                    logger.exception("A listener to session %r raised.", session_id)

    def subscribe(self, session_id: str | None, listener: Listener) -> Callable[[], None]:
        subscription = object()
        listeners = self._listeners.setdefault(session_id, {})
        listeners[subscription] = listener

        def stop() -> None:
            if listeners.pop(subscription, None) is not None and not listeners:
                del self._listeners[session_id]

        return stop
