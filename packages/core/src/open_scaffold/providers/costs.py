"""What a host bills for a reply, at its list prices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import anyio.to_thread
import msgspec

from open_scaffold.domain.usage import Usage
from open_scaffold.providers.hosts import Host

_PRICED_BY = ("service_tier", "speed")


async def billed(
    usage: Usage, host: Host, model_name: str, bills: Sequence[Mapping[str, Any]], flavor: str = "default"
) -> Usage:
    """`usage` with the cost of what token counts leave out: one-hour cache writes, web searches, the service tier.

    Each bill is shaped as the API's whole response is: `usage`, and perhaps `service_tier`, and `model` where another
    model did the work. `flavor` is genai-prices' name for the API. A cost that the host itself gave stands.
    For a provider whose `reports_cost` is false, the runtime puts the user's own prices before this one.
    """
    if usage.usd is not None or host.listed_as is None or not bills:
        return usage
    # The first look-up loads the whole list, which takes about a second.
    usd = await anyio.to_thread.run_sync(_cost, host.listed_as, model_name, bills, flavor)
    return msgspec.structs.replace(usage, usd=usd)


def _cost(listed_as: str, model_name: str, bills: Sequence[Mapping[str, Any]], flavor: str) -> float | None:
    import genai_prices

    total = 0.0
    for bill in bills:
        said = {**bill, **(bill.get("usage") or {})}
        context = {name: said[name] for name in _PRICED_BY if isinstance(said.get(name), str)}
        try:
            used = genai_prices.extract_usage({"model": model_name, **bill}, provider_id=listed_as, api_flavor=flavor)
            total += float(used.calc_price(price_context=context).total_price)
        except (LookupError, ValueError):
            return None  # The runtime then prices the token counts, if it can.
    return total
