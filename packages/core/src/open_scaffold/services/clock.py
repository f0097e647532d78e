"""The time that sleeps, deadlines and backoff run on."""

from datetime import datetime
from typing import Protocol


class Clock(Protocol):
    """The time that sleeps, deadlines and backoff run on."""

    def now(self) -> datetime:
        """The present, with a time zone."""

    async def sleep_until(self, when: datetime) -> None:
        """Return once the clock has reached `when`."""
