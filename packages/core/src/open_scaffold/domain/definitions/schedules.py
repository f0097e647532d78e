"""When a workflow starts by itself."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import attrs

from open_scaffold.domain.arguments import definition
from open_scaffold.domain.errors import DefinitionError, InvalidInput, StateError, nearest
from open_scaffold.domain.values import plain

_FIELDS = "A cron line has five fields: minute, hour, day of month, month and day of week, as in '0 3 * * *'."


@definition
@attrs.frozen
class Schedule:
    """The times at which a worker starts a workflow, as `workflow(schedule=)` and `@durable(schedule=)` take them.

    Each time starts one session, however many workers there are. After downtime, only the latest missed time does.
    """

    cron: str
    """A cron line of five fields, as Debian's cron reads it."""
    timezone: str = attrs.field(default="UTC", kw_only=True)
    """The IANA name of the zone that the line is read in, such as `Europe/Berlin`."""
    input: Any = attrs.field(default=None, kw_only=True)
    """The input of each session."""
    _zone: tzinfo = attrs.field(init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        from cronsim import CronSim, CronSimError  # here, so that a program with no schedule never loads it

        where = f"Schedule({self.cron!r:.80})"
        if not isinstance(self.cron, str) or len(self.cron.split()) != 5:
            raise DefinitionError(f"{where}: {_FIELDS}")
        try:
            next(CronSim(self.cron, datetime(2000, 1, 1, tzinfo=UTC)))
            plain(self.input, "the input")
        except CronSimError as error:
            raise DefinitionError(f"{where}: {error}. {_FIELDS}") from None
        except StopIteration:
            raise DefinitionError(f"{where}: no date matches it. Check its day, month and day of week.") from None
        except StateError as error:
            raise DefinitionError(f"{where}: {error.message}") from None
        object.__setattr__(self, "_zone", _zone_named(where, self.timezone))

    def next_after(self, moment: datetime) -> datetime:
        """Return its first time that is later than `moment`, in its own zone."""
        from cronsim import CronSim

        if not isinstance(moment, datetime) or moment.tzinfo is None:
            raise InvalidInput(f"next_after takes a datetime with a time zone, not {moment!r:.80}.")
        # In the hour that comes twice, cronsim may give a time of the first pass. Only UTC tells the two apart.
        times = CronSim(self.cron, moment.astimezone(self._zone))
        return next(time for time in times if time.astimezone(UTC) > moment.astimezone(UTC))


def latest_time(schedule: Schedule, due: datetime, now: datetime) -> datetime:
    """The last time up to `now`, given one that is `due`. It bisects, as years of minutes may have been missed."""
    due, bound = due.astimezone(UTC), now.astimezone(UTC)
    while bound - due > timedelta(seconds=1):
        middle = due + (bound - due) / 2
        if (found := schedule.next_after(middle).astimezone(UTC)) <= bound:
            due = found
        else:
            bound = middle
    return due


def _zone_named(where: str, name: object) -> tzinfo:
    if name == "UTC":
        return UTC
    import zoneinfo

    if not isinstance(name, str):
        raise DefinitionError(f"{where}: timezone must be a name, such as 'Europe/Berlin', not {name!r:.80}.")
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        near = nearest(name, sorted(zoneinfo.available_timezones()))
        fix = f"Did you mean {near!r}?" if near else "Give an IANA name, such as 'Europe/Berlin'."
        raise DefinitionError(f"{where}: there is no time zone {name!r:.80}. {fix}") from None
