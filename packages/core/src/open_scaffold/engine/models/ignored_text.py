"""Text that differs on each run, such as a new id or date, and so must not decide which recording is played."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec.structs import replace

from open_scaffold.domain.errors import ConfigError
from open_scaffold.domain.messages import Message, ModelRequest, Text
from open_scaffold.engine.machine.histories import ChangedMessages

PLACEHOLDER = "<ignored>"
"""It goes into the keys of users' recordings, so it can never change."""


class IgnoredText:
    """The patterns of `open_runtime(ignore_in_recordings=...)`."""

    def __init__(self, patterns: Iterable[str | re.Pattern[str]] | None = None) -> None:
        if isinstance(patterns, str | bytes) or not isinstance(patterns, Iterable | None):
            raise ConfigError(
                f"ignore_in_recordings takes a list of regular expressions, not {patterns!r:.80}. "
                "Write it like [r'order-\\d+']."
            )
        self._patterns = [_compiled(pattern) for pattern in patterns or ()]

    def masked(self, request: ModelRequest, known: ChangedMessages) -> ModelRequest:
        """The request as recordings know it, with a placeholder for each match in its system prompt and messages."""
        if not self._patterns:
            return request
        system = request.system and self._masked_text(request.system)
        return replace(request, system=system, messages=known.of(request.messages, self._masked_message))

    def _masked_message(self, message: Message) -> Message:
        if isinstance(message.content, str):
            return replace(message, content=self._masked_text(message.content))
        parts = [Text(self._masked_text(part.text)) if isinstance(part, Text) else part for part in message.content]
        return replace(message, content=parts)

    def _masked_text(self, text: str) -> str:
        """Every pattern sees the original text, so their order does not matter. Matches that overlap count as one."""
        spans = sorted(match.span() for pattern in self._patterns for match in pattern.finditer(text) if match[0])
        kept, position = [], 0
        for start, stop in spans:
            if start >= position:
                kept.append(text[position:start])
            position = max(position, stop)
        return PLACEHOLDER.join([*kept, text[position:]])


def _compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    where = f"ignore_in_recordings holds {source!r:.80}"
    if not isinstance(source, str):
        raise ConfigError(f"{where}, which is not text. Give each regular expression as a str, or compiled from one.")
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(f"{where}, which is no regular expression: {error}. For plain text, use re.escape.") from None
    if compiled.fullmatch(""):
        raise ConfigError(f"{where}, which matches empty text. Make it match at least one character, as with + for *.")
    return compiled
