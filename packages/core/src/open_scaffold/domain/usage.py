"""What model calls use, and the limits on it."""

from __future__ import annotations

import sys

import msgspec

from open_scaffold.domain.arguments import StructDefinition
from open_scaffold.domain.errors import DefinitionError, ScaffoldError


class Usage(msgspec.Struct, metaclass=StructDefinition, frozen=True, rename="camel"):
    """Tokens and their cost. `input_tokens` includes the cached ones; `usd` is None where no price is known."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            other.usd if self.usd is None else self.usd + (other.usd or 0),
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


def usage_of(error: BaseException) -> Usage | None:
    """What a turn that failed had used, as a failed turn is paid for too."""
    spent = error.details.get("usage") if isinstance(error, ScaffoldError) else None
    return msgspec.convert(spent, Usage) if spent else None


class Budget(msgspec.Struct, metaclass=StructDefinition, frozen=True, kw_only=True, omit_defaults=True):
    """The most that a session and its children may use. It is checked before each model call."""

    usd: float | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        for name, kind, wanted in (("usd", float, "a number"), ("tokens", int, "a whole number")):
            if (amount := getattr(self, name)) is None:
                continue
            is_number = isinstance(amount, int | float) and not isinstance(amount, bool)
            if not (is_number and 0 <= amount <= sys.float_info.max and (kind is float or amount % 1 == 0)):
                raise DefinitionError(f"Budget: {name} must be {wanted} of 0 or more, not {amount!r}.")
            # A budget is logged as it is, and `tokens=1e6` would not be read back as an int.
            msgspec.structs.force_setattr(self, name, kind(amount))

    def spent_by(self, usage: Usage) -> str | None:
        """Which part `usage` has used up, in words."""
        if self.usd is not None and (usage.usd or 0) >= self.usd:
            return f"${usage.usd or 0:.4f} of ${self.usd:g}"
        if self.tokens is not None and usage.tokens >= self.tokens:
            return f"{usage.tokens:,} of {self.tokens:,} tokens"
        return None
