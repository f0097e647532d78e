"""What model calls use, and the limits on it."""

from __future__ import annotations

import msgspec

from open_scaffold.domain.errors import DefinitionError


class Usage(msgspec.Struct, frozen=True, rename="camel"):
    """Tokens and their cost. `input_tokens` includes the cached ones; `usd` is None where no price is known."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            other.usd if self.usd is None else self.usd + (other.usd or 0),
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


class Budget(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The most that a session and its children may use. It is checked before each model call."""

    usd: float | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        for name, amount in (("usd", self.usd), ("tokens", self.tokens)):
            if amount is not None and not (isinstance(amount, int | float) and 0 <= amount < float("inf")):
                raise DefinitionError(f"Budget: {name} must be a number of 0 or more, not {amount!r}.")

    def spent_by(self, usage: Usage) -> str | None:
        """Which part `usage` has used up, in words."""
        if self.usd is not None and (usage.usd or 0) >= self.usd:
            return f"${usage.usd or 0:.4f} of ${self.usd:g}"
        if self.tokens is not None and usage.tokens >= self.tokens:
            return f"{usage.tokens:,} of {self.tokens:,} tokens"
        return None
