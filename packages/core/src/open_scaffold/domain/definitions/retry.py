"""When failed work is tried again."""

import attrs

from open_scaffold.domain.arguments import definition
from open_scaffold.domain.definitions.checks import Duration, check_count, seconds


def _backoff(duration: Duration) -> float:
    return seconds("Retry", "backoff", duration)


def _max_backoff(duration: Duration) -> float:
    return seconds("Retry", "max_backoff", duration)


@definition
@attrs.frozen
class Retry:
    """How often failed work is tried, and how long it waits between attempts.

    `attempts` counts the first. The wait starts at `backoff` and doubles, up to `max_backoff`, with jitter.
    """

    attempts: int = 3
    backoff: float = attrs.field(default=1.0, converter=_backoff)
    max_backoff: float = attrs.field(default=300.0, converter=_max_backoff)

    def __attrs_post_init__(self) -> None:
        check_count("Retry", "attempts", self.attempts)

    def delay(self, failures: int, chance: float) -> float:
        """Seconds to wait after that many failures. `chance`, from 0 to 1, adds up to a quarter."""
        doubled = self.backoff * 2.0 ** min(failures - 1, 64)
        return min(doubled, max(self.max_backoff, self.backoff)) * (1 + chance / 4)


PROVIDER_RETRY = Retry(attempts=4, backoff=0.5)
"""For rate limits and network faults of work that sets no `retry`."""

BUSY_RETRY = Retry(attempts=9, backoff=0.5, max_backoff=30)
"""In its place for a host that is overloaded, which takes longer to pass. The waits add up to 90 seconds or more."""
