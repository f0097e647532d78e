"""The state at any position of a log."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from msgspec import UNSET

from open_scaffold.domain.errors import InvalidInput
from open_scaffold.domain.events import Event, StateUpdated
from open_scaffold.domain.state.codecs.codec import Json
from open_scaffold.domain.state.patching.patches import apply_in_place, copy_json


def compute_state_at(events: Iterable[Event], position: int | None = None) -> Json:
    """The state, in JSON form, after the first `position` events (by default, all). None before the first state."""
    log = list(events)
    if position is not None and (type(position) is not int or not 0 <= position <= len(log)):
        raise InvalidInput(f"There is no position {position!r}: give a whole number from 0 to {len(log)}.")
    updates = [event.payload for event in log[:position] if isinstance(event.payload, StateUpdated)]
    start = next((index for index in reversed(range(len(updates))) if updates[index].state is not UNSET), None)
    if start is None:
        return None
    patches = chain.from_iterable(update.patches or () for update in updates[start + 1 :])
    return apply_in_place(copy_json(updates[start].state), patches)
