"""What is in memory while a step or tool makes durable calls. None of it outlives the attempt."""

from __future__ import annotations

import contextvars
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, Literal

import attrs

from open_scaffold.concurrency.tasks import Wakeup
from open_scaffold.engine.machine.open_calls import Call


@attrs.define(eq=False)
class Claim:
    """A durable call that a running function has asked for. The interpreter starts only calls that are claimed."""

    signature: str
    work: Any
    arguments: tuple[Any, ...]
    input: Any
    ended: Wakeup
    variables: contextvars.Context = attrs.field(factory=contextvars.copy_context)
    """The caller's, which the call runs with."""
    awaited: bool = True
    """Once false, nothing more of the call is started, and it is parked when its tasks have ended."""


class Function:
    """One attempt of a step or tool, from its first durable call on."""

    def __init__(self, call: Call, task: object, at_rest: Wakeup) -> None:
        self.id = call.id
        self.task = task
        self.claims: dict[str, Claim] = {}
        self.claimed: Counter[str] = Counter()
        """How many of those have each signature."""
        self.unclaimed: defaultdict[str, deque[int]] = defaultdict(deque)
        """By signature, the logged calls that this attempt has not asked for yet."""
        for index, inner in enumerate(call.inner):
            self.unclaimed[inner.signature].append(index)
        self.unclaimed_results = Counter(inner.name for inner in call.inner if inner.ended_at is not None)
        ended = ((inner.began_at, index) for index, inner in enumerate(call.inner) if inner.ended_at is not None)
        self.behind = OrderedDict((index, began_at) for began_at, index in sorted(ended))
        """By index, where each unclaimed finished call began, earliest first."""
        self.errors = sorted((inner.ended_at or 0 for inner in call.inner if inner.error is not None), reverse=True)
        """Where the logged errors that it has not been given yet ended, earliest last."""
        self.asked = 0
        """How many calls it has asked for."""
        self.has_branches = False
        self.doubts = 0
        """How many of its calls are held back until other branches have caught up with the log."""
        self.idle_since: float | None = None
        self.state: Literal["running", "returned", "suspending", "diverged", "cancelled", "closed"] = "running"
        self.at_rest = at_rest
        """Set when it has returned, and none of its calls has a task."""
