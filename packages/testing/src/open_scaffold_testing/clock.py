"""A clock that moves only when a test moves it."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

import anyio


class ManualClock:
    """A clock that moves only when a test moves it.

    Pass it as `open_runtime(clock=)`. Sleeps, question timeouts and retry backoff then wait for `advance`.
    """

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self._sleepers: dict[anyio.Event, datetime] = {}
        self.move_to(start)

    def now(self) -> datetime:
        return self._now

    async def sleep_until(self, when: datetime) -> None:
        woken = anyio.Event()
        self._sleepers[woken] = when
        try:
            await (anyio.lowlevel.checkpoint() if when <= self._now else woken.wait())
        finally:
            del self._sleepers[woken]

    def advance(self, duration: float | timedelta) -> None:
        """Move on by seconds or a `timedelta`, waking whatever is then due."""
        span = duration if isinstance(duration, timedelta) else timedelta(seconds=duration)
        if span < timedelta(0):
            raise ValueError(f"advance takes a duration of 0 or more, not {duration!r}. To go back, use move_to.")
        self.move_to(self._now + span)

    def move_to(self, when: datetime) -> None:
        """Set the time, to a session's `wake_at` for example. It may lie in the past."""
        if not isinstance(when, datetime) or when.tzinfo is None:
            raise ValueError(f"The clock takes a datetime with a time zone, not {when!r}.")
        self._now = when
        for woken, due in self._sleepers.items():
            if due <= when:
                woken.set()
