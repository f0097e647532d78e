"""One model turn: played back or queued, sent, priced and recorded."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, get_args

import anyio
import msgspec
from returns.result import Failure, Success

from open_scaffold.domain.errors import ConfigError, ProviderError, ScaffoldError, StoreError, describe, suggest
from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.domain.tokens import estimated_usage
from open_scaffold.domain.usage import Budget, Usage
from open_scaffold.engine.failures import contained
from open_scaffold.engine.ignored_text import IgnoredText
from open_scaffold.engine.limits import Limit, Limiter
from open_scaffold.engine.playback import not_recorded, request_bytes, request_key
from open_scaffold.engine.prices import Price, PriceList, unpriced
from open_scaffold.engine.replies import Tap, normalised
from open_scaffold.engine.user_code import from_elsewhere
from open_scaffold.services.clock import Clock
from open_scaffold.services.provider import Provider, Stream
from open_scaffold.services.recorder import ProviderRecorder, Recording
from open_scaffold.services.registry import ProviderRegistry
from open_scaffold.services.results import unwrap

Mode = Literal["live", "playback", "auto"]

logger = logging.getLogger("open_scaffold.models")

_BYTES_PER_TOKEN = 4
_AFTER_ALL = 2**31 - 1
"""Leads the order of a reply added to another session's take, whose own orders mean nothing to this one."""


class Models:
    """What all of a runtime's sessions call models through."""

    def __init__(
        self,
        *,
        providers: ProviderRegistry,
        recorder: ProviderRecorder,
        mode: Mode,
        limits: Mapping[str, Limit],
        prices: Mapping[str, Price],
        clock: Clock,
        ignored: IgnoredText | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise ConfigError(f"There is no mode {mode!r}. {suggest(mode, get_args(Mode))}")
        self.providers = providers
        self.recorder = recorder
        self.mode = mode
        self._ignored = ignored or IgnoredText()
        self._limiter = Limiter(limits, clock)
        self._prices = PriceList(prices)

    async def complete(
        self,
        request: ModelRequest,
        stream: Stream,
        *,
        take: str,
        order: tuple[int, ...],
        occurrence: Callable[[str], Awaitable[int]],
        admit: Callable[[], Awaitable[None]],
        timeout: float | None,
        budgets: Sequence[Budget],
    ) -> tuple[Reply, str]:
        """The reply and the request's key. Raises `ScaffoldError`; tokens spent on it are in `details["usage"]`.

        `occurrence(key)` says how often the session has sent this request before. `admit()` may refuse the call,
        and is asked after any wait. `timeout` covers the call alone.
        """
        masked = self._ignored.masked(request)
        encoded = request_bytes(masked)
        key = request_key(encoded)
        tap = Tap(stream)
        needs_price = any(budget.usd is not None for budget in budgets)
        if self.mode != "live":
            nth = await occurrence(key)
            recorded = unwrap(await self.recorder.load(key))
            if nth < len(recorded):
                await admit()
                reply = await self._play(request, recorded[nth], tap, needs_price)
                return await self._charged(request, reply, needs_price) if budgets else reply, key
            if self.mode == "playback":
                raise await not_recorded(self.recorder, masked, key, replies=len(recorded))
            if recorded and recorded[0].take != take:
                take, order = recorded[0].take, (_AFTER_ALL, nth)

        provider = unwrap(self.providers.resolve(request.model))
        reports_cost = getattr(provider, "reports_cost", True)
        if needs_price and not reports_cost:
            await self._require_price(request.model, None)
        size = len(encoded if masked is request else request_bytes(request))
        async with self._limiter.ticket(request.model, size // _BYTES_PER_TOKEN) as ticket:
            try:
                await admit()
            except BaseException:
                ticket.unused()
                raise
            try:
                reply = normalised(await _ask(provider, request, tap, timeout), key)
            except ScaffoldError as error:
                if error.code == "RATE_LIMITED" and error.retryable:
                    ticket.hold_back(error.details.get("retryAfter"))
                if spent := error.details.get("usage"):
                    usage = await self._prices.priced(
                        request.model, msgspec.convert(spent, Usage), reported=reports_cost
                    )
                    error.details["usage"] = msgspec.to_builtins(usage)
                    ticket.used(usage.tokens)
                raise
            if reply.usage:
                ticket.used(reply.usage.tokens)
                usage = await self._prices.priced(request.model, reply.usage, reported=reports_cost)
                reply = msgspec.structs.replace(reply, usage=usage)
        await self._record(masked, Recording(key, take, order, reply, tap.finish(reply.output)))
        return await self._charged(request, reply, needs_price) if budgets else reply, key

    async def _charged(self, request: ModelRequest, reply: Reply, needs_price: bool) -> Reply:
        """Under a budget no reply is free: one whose tokens were not counted is charged by its size."""
        if reply.usage is None or not reply.usage.tokens:
            estimate = msgspec.structs.replace(estimated_usage(request, reply), usd=reply.usage and reply.usage.usd)
            reply = msgspec.structs.replace(reply, usage=await self._prices.priced(request.model, estimate))
        if needs_price:
            await self._require_price(request.model, reply.usage)
        return reply

    async def _play(self, request: ModelRequest, recording: Recording, tap: Tap, needs_price: bool) -> Reply:
        reply = normalised(recording.reply, recording.key)
        if reply.usage:
            # A listed price was put in when the reply was recorded, so the list is loaded only for a budget.
            usage = await self._prices.priced(request.model, reply.usage, listed=needs_price)
            reply = msgspec.structs.replace(reply, usage=usage)
        for piece in recording.activity:
            tap(piece)
        tap.finish(reply.output)
        return reply

    async def _require_price(self, model: str, usage: Usage | None) -> None:
        if (usage is None or usage.usd is None) and not await self._prices.tariff(model):
            raise unpriced(model, usage)

    async def _record(self, request: ModelRequest, recording: Recording) -> None:
        """The reply is paid for, so no fault of the recorder may lose it."""
        try:
            unwrap(await self.recorder.save(request, recording))
        except Exception as error:
            logger.warning("The reply to agent %r was not recorded: %s", request.agent, describe(error))


async def _ask(provider: Provider, request: ModelRequest, stream: Stream, timeout: float | None) -> Reply:
    if timeout is None:
        return await _call(provider, request, stream)
    with anyio.move_on_after(timeout):
        return await _call(provider, request, stream)
    raise ProviderError(
        "TIMEOUT",
        f"{request.model!r} did not finish within {timeout:g} s. Raise the agent's timeout if it needs longer.",
        retryable=True,
    )


async def _call(provider: Provider, request: ModelRequest, stream: Stream) -> Reply:
    try:
        with contained():
            result = await provider.complete(request, stream)
    except Exception as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ScaffoldError) and not isinstance(error, StoreError):
            raise error from error.__cause__
        raise ProviderError("PROVIDER_FAILED", f"The provider of {request.model!r} raised {describe(error)}") from error
    if isinstance(result, Success) and isinstance(reply := result.unwrap(), Reply):
        return reply
    if isinstance(result, Failure) and isinstance(result.failure(), ScaffoldError):
        error = result.failure()
        raise from_elsewhere(error) if isinstance(error, StoreError) else error
    raise ProviderError(
        "PROVIDER_FAILED",
        f"{type(provider).__name__}.complete must return Success(Reply) or Failure(ScaffoldError), not {result!r:.200}",
    )
