"""The queue in front of each provider, which a runtime's sessions share."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import anyio
import attrs

from open_scaffold.domain.arguments import definition
from open_scaffold.domain.errors import ConfigError, ProviderError, ScaffoldError
from open_scaffold.domain.messages import Reply
from open_scaffold.domain.tokens import BYTES_PER_TOKEN
from open_scaffold.domain.usage import usage_of
from open_scaffold.engine.models.turns import Send, Turn
from open_scaffold.services.clock import Clock

WINDOW = timedelta(minutes=1)
DEFAULT_HOLD_SECONDS = 1.0


def _positive(_: object, field: attrs.Attribute[Any], value: object) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise ConfigError(f"Limit: {field.name} must be a whole number of 1 or more, not {value!r}.")


@definition
@attrs.frozen(kw_only=True)
class Limit:
    """How hard a model may be used: the most calls at once, and the most requests and tokens in any minute."""

    concurrency: int | None = attrs.field(default=None, validator=_positive)
    rpm: int | None = attrs.field(default=None, validator=_positive)
    tpm: int | None = attrs.field(default=None, validator=_positive)


@attrs.define(eq=False)
class _Sent:
    at: datetime
    tokens: int
    expired: bool = False


class _Gate:
    """One `Limit`, with the calls of the last minute."""

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self.slots = anyio.Semaphore(limit.concurrency, fast_acquire=True) if limit.concurrency else None
        self.line = anyio.Lock(fast_acquire=True)
        self.sent: deque[_Sent] = deque()
        self.tokens = 0

    def opens_at(self, now: datetime, tokens: int) -> datetime:
        """When to look again. A call larger than the whole allowance goes alone."""
        while self.sent and self.sent[0].at + WINDOW <= now:
            oldest = self.sent.popleft()
            oldest.expired = True
            self.tokens -= oldest.tokens
        rpm, tpm = self.limit.rpm, self.limit.tpm
        full = (rpm and len(self.sent) >= rpm) or (tpm and self.tokens and self.tokens + tokens > tpm)
        return self.sent[0].at + WINDOW if full else now

    def enter(self, now: datetime, tokens: int) -> _Sent:
        self.sent.append(sent := _Sent(now, tokens))
        self.tokens += tokens
        return sent

    def correct(self, sent: _Sent, tokens: int) -> None:
        if not sent.expired:
            self.tokens += tokens - sent.tokens
            sent.tokens = tokens


class Ticket:
    """One call's place in the queue. Entering it waits until the call may go."""

    def __init__(self, gates: list[_Gate], holds: dict[str, datetime], prefix: str, tokens: int, clock: Clock) -> None:
        self._gates = gates
        self._holds = holds
        self._prefix = prefix
        self._tokens = tokens
        self._clock = clock
        self._slots: list[anyio.Semaphore] = []
        self._sent: list[tuple[_Gate, _Sent]] = []

    async def __aenter__(self) -> Ticket:
        try:
            for gate in self._gates:
                if gate.slots:
                    await gate.slots.acquire()
                    self._slots.append(gate.slots)
            if self._gates:
                # Only the head of the line watches the clock, so calls go in the order they came.
                async with self._gates[0].line:
                    await self._wait_for_room()
            elif self._prefix in self._holds:
                await self._wait_for_room()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._slots:
            self._slots.pop().release()

    def used(self, tokens: int) -> None:
        """Replace the estimate by what the call really used."""
        for gate, sent in self._sent:
            gate.correct(sent, tokens)

    def unused(self) -> None:
        """Give the allowance back: the call was not sent after all."""
        self.used(0)
        for gate, sent in self._sent:
            if not sent.expired:
                gate.sent.remove(sent)

    def hold_back(self, seconds: float | None) -> None:
        """Keep all of this provider's callers waiting, after a 429."""
        until = self._clock.now() + timedelta(seconds=DEFAULT_HOLD_SECONDS if seconds is None else seconds)
        self._holds[self._prefix] = max(until, self._holds.get(self._prefix, until))

    async def _wait_for_room(self) -> None:
        while True:
            now = self._clock.now()
            times = [self._holds.get(self._prefix, now), *(gate.opens_at(now, self._tokens) for gate in self._gates)]
            if max(times) <= now:
                break
            await self._clock.sleep_until(max(times))
        self._holds.pop(self._prefix, None)
        self._sent = [(gate, gate.enter(now, self._tokens)) for gate in self._gates]


class Limiter:
    """A call obeys both the limit of its whole model string and that of its prefix."""

    def __init__(self, limits: Mapping[str, Limit], clock: Clock) -> None:
        for name, limit in limits.items():
            if not isinstance(limit, Limit):
                raise ConfigError(f"limits[{name!r}] must be a Limit, such as Limit(rpm=60), not {limit!r}.")
        self._gates = {name: _Gate(limit) for name, limit in limits.items()}
        self._holds: dict[str, datetime] = {}
        self._clock = clock

    async def limit(self, send: Send, turn: Turn) -> Reply:
        """The link of a turn's chain that waits for room, and then counts what the turn used."""
        prefix, now = turn.request.model.partition(":")[0], self._clock.now()
        if turn.has_fallback and (wait := self._holds.get(prefix, now) - now) > timedelta(0):
            raise ProviderError("RATE_LIMITED", f"{prefix!r} has asked for a pause.", retry_after=wait)
        async with self._ticket(turn.request.model, turn.size // BYTES_PER_TOKEN) as ticket:
            try:
                await turn.admit()
            except BaseException:
                ticket.unused()
                raise
            try:
                reply = await send(turn)
            except ScaffoldError as error:
                if error.code == "RATE_LIMITED" and error.retryable:
                    ticket.hold_back(error.details.get("retryAfter"))
                if spent := usage_of(error):
                    ticket.used(spent.tokens)
                raise
            if reply.usage:
                ticket.used(reply.usage.tokens)
            return reply

    def _ticket(self, model: str, estimated_tokens: int) -> Ticket:
        prefix = model.partition(":")[0]
        gates = [self._gates[name] for name in dict.fromkeys((model, prefix)) if name in self._gates]
        return Ticket(gates, self._holds, prefix, estimated_tokens, self._clock)
