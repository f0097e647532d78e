"""What tokens cost."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import anyio.to_thread
import attrs
import msgspec
from msgspec.structs import replace

from open_scaffold.domain.arguments import definition
from open_scaffold.domain.errors import ConfigError, ScaffoldError
from open_scaffold.domain.messages import Reply
from open_scaffold.domain.tokens import estimated_usage
from open_scaffold.domain.usage import Usage, usage_of
from open_scaffold.engine.models.turns import Send, Turn
from open_scaffold.services.registry import ProviderRegistry
from open_scaffold.services.results import unwrap

Tariff = Callable[[Usage], float]

_LISTED_AS = {"openai-chat": "openai", "openai-responses": "openai", "glm": "zai"}
_NEVER_LISTED = frozenset({"ollama", "claude-code"})


def _amount(_: object, field: attrs.Attribute[Any], value: object) -> None:
    if value is None and field.default is None:
        return
    if not (isinstance(value, int | float) and 0 <= value < float("inf")):
        raise ConfigError(f"Price: {field.name} must be 0 or more US dollars per million tokens, not {value!r}.")


@definition
@attrs.frozen(kw_only=True)
class Price:
    """US dollars per million tokens. Cached tokens cost the same as other input unless they have a price here."""

    input: float = attrs.field(validator=_amount)
    output: float = attrs.field(validator=_amount)
    cache_read: float | None = attrs.field(default=None, validator=_amount)
    cache_write: float | None = attrs.field(default=None, validator=_amount)

    def cost(self, usage: Usage) -> float:
        """Return what that usage costs, in US dollars."""
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        return (
            fresh * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * (self.input if self.cache_read is None else self.cache_read)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
        ) / 1_000_000


class PriceList:
    """The user's own prices, and behind them the ones bundled with genai-prices."""

    def __init__(self, prices: Mapping[str, Price], providers: ProviderRegistry) -> None:
        for name, price in prices.items():
            if not isinstance(price, Price):
                raise ConfigError(f"prices[{name!r}] must be a Price, such as Price(input=1, output=5), not {price!r}.")
        self._own = dict(prices)
        self._listed: dict[str, Tariff | None] = {}
        self._providers = providers

    async def charge(self, send: Send, turn: Turn) -> Reply:
        """The first link of a turn's chain. Under a budget no reply is free, whether it is new or played back."""
        reply = await send(turn)
        model, usage = reply.model or turn.request.model, reply.usage
        if turn.budgets and not (usage and usage.tokens):
            usage = replace(estimated_usage(turn.request, reply), usd=usage.usd if usage else None)
        if usage is not None and usage.usd is None:
            # A listed price was put in when the reply was new, so the list is loaded here only for a budget.
            usage = await self.priced(model, usage, listed=turn.needs_price)
            if turn.needs_price and usage.usd is None:
                raise unpriced(model, usage)
        return reply if usage is reply.usage else replace(reply, usage=usage)

    async def price(self, send: Send, turn: Turn) -> Reply:
        """The link that puts a cost on a new reply, and on a failed one."""
        model = turn.request.model
        reported = getattr(unwrap(self._providers.resolve(model)), "reports_cost", True)
        if turn.needs_price and not reported and not await self.tariff(model):
            raise unpriced(model)
        try:
            reply = await send(turn)
        except ScaffoldError as error:
            if spent := usage_of(error):
                error.details["usage"] = msgspec.to_builtins(await self.priced(model, spent, reported=reported))
            raise
        model = reply.model or model
        return replace(reply, usage=await self.priced(model, reply.usage, reported=reported)) if reply.usage else reply

    async def tariff(self, model: str, *, listed: bool = True) -> Tariff | None:
        if price := self._own_price(model):
            return price.cost
        if not listed or model.partition(":")[0] in _NEVER_LISTED:
            return None
        if model not in self._listed:
            # The first look-up loads the whole list, which takes about a second.
            self._listed[model] = await anyio.to_thread.run_sync(_listed_tariff, model)
        return self._listed[model]

    async def priced(self, model: str, usage: Usage, *, listed: bool = True, reported: bool = True) -> Usage:
        """A cost that the provider `reported` stands. One that it worked out from list prices yields to the user's."""
        is_open = usage.usd is None or (not reported and self._own_price(model) is not None)
        if is_open and usage.tokens and (tariff := await self.tariff(model, listed=listed)):
            return replace(usage, usd=tariff(usage))
        return usage

    def _own_price(self, model: str) -> Price | None:
        return self._own.get(model) or self._own.get(model.partition(":")[0])


def unpriced(model: str, usage: Usage | None = None) -> ConfigError:
    return ConfigError(
        f"The budget is in dollars, but no price is known for {model!r}. Give one with "
        f"open_runtime(prices={{{model!r}: Price(input=..., output=...)}}), or use Budget(tokens=...).",
        code="UNPRICED_MODEL",
        details={"usage": msgspec.to_builtins(usage)} if usage else None,
    )


@cache
def _listed_tariff(model: str) -> Tariff | None:
    import genai_prices

    prefix, _, name = model.partition(":")

    @lru_cache(maxsize=64)
    def cost(usage: Usage) -> float:
        tokens = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(genai_prices.calc_price(tokens, name, provider_id=_LISTED_AS.get(prefix, prefix)).total_price)

    try:
        cost(Usage())
    except LookupError:
        return None
    return cost
