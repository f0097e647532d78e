"""The real time."""

from datetime import UTC, datetime

import anyio

_LONGEST_NAP = 30.0
"""The event loop's own clock stops while a laptop sleeps, so a long wait looks at the real time again and again."""


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    async def sleep_until(self, when: datetime) -> None:
        while (left := (when - self.now()).total_seconds()) > 0:
            await anyio.sleep(min(left, _LONGEST_NAP))
