"""A model turn is a short chain. Each link does one thing, and passes the turn on to the rest.

    charge > playback > record > price > limits > the provider

A turn that is played back goes no further than `playback`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import anyio
from returns.result import Failure, Success

from open_scaffold.domain.errors import ProviderError, ScaffoldError, StoreError, describe
from open_scaffold.domain.messages import Reply
from open_scaffold.engine.containment import contained
from open_scaffold.engine.machine.user_code import from_elsewhere
from open_scaffold.engine.models.ignored_text import IgnoredText
from open_scaffold.engine.models.limits import Limit, Limiter
from open_scaffold.engine.models.playback import Mode, Recordings
from open_scaffold.engine.models.prices import Price, PriceList
from open_scaffold.engine.models.replies import normalised
from open_scaffold.engine.models.turns import Send, Turn
from open_scaffold.services.clock import Clock
from open_scaffold.services.provider import Provider
from open_scaffold.services.recorder import ProviderRecorder
from open_scaffold.services.registry import ProviderRegistry
from open_scaffold.services.results import unwrap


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
        records: bool = True,
    ) -> None:
        self.providers = providers
        self.prices, self._limiter = PriceList(prices, providers), Limiter(limits, clock)
        self.use(Recordings(recorder, mode, ignored or IgnoredText(), records))

    def use(self, recordings: Recordings) -> None:
        self.recordings = recordings
        self.complete: Send = self._ask
        links = (self.prices.charge, recordings.play, recordings.record, self.prices.price, self._limiter.limit)
        for link in reversed(links):
            self.complete = partial(link, self.complete)

    async def _ask(self, turn: Turn) -> Reply:
        provider = unwrap(self.providers.resolve(turn.request.model))
        if turn.timeout is None:
            return normalised(await _call(provider, turn), turn.key)
        with anyio.move_on_after(turn.timeout):
            return normalised(await _call(provider, turn), turn.key)
        message = f"{turn.request.model!r} did not finish within {turn.timeout:g} s."
        raise ProviderError("TIMEOUT", f"{message} Raise the agent's timeout if it needs longer.", retryable=True)


async def _call(provider: Provider, turn: Turn) -> Reply:
    try:
        with contained():
            result = await provider.complete(turn.request, turn.stream)
    except Exception as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ScaffoldError) and not isinstance(error, StoreError):
            raise error from error.__cause__
        message = f"The provider of {turn.request.model!r} raised {describe(error)}"
        raise ProviderError("PROVIDER_FAILED", message) from error
    if isinstance(result, Success) and isinstance(reply := result.unwrap(), Reply):
        return reply
    if isinstance(result, Failure) and isinstance(error := result.failure(), ScaffoldError):
        raise from_elsewhere(error) if isinstance(error, StoreError) else error
    raise ProviderError(
        "PROVIDER_FAILED",
        f"{type(provider).__name__}.complete must return Success(Reply) or Failure(ScaffoldError), not {result!r:.200}",
    )
