"""What an agent's earlier turns have worked out about its messages, so that a turn costs only what is new in them.

Theory of operation
-------------------
A message goes through three forms on its way to a model: what the agent's `prompt` gave, the JSON text in the cursor,
and the `Message` in the request, which is also hashed. Each step remembers the objects that it was last given, and does
its work again only from the first that is not the very same object. That is safe because they cannot change: state is
read-only and shares whatever an update left alone, and the cursor keeps the texts that an edit left alone.

So none of this needs to be told of a fork, an edit or a deploy, and losing it costs one slow turn.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, count
from typing import Any, Protocol, Self

import attrs
import msgspec

from open_scaffold.domain.messages import Message, Part
from open_scaffold.domain.prompt_text import PromptText, decode_after, json_text
from open_scaffold.domain.prompts import as_messages
from open_scaffold.domain.state import is_read_only
from open_scaffold.domain.values import plain

MAX_HISTORIES = 32
"""For each session. An agent has one for each item of a fan-out."""
_FEWEST_MESSAGES = 8
_MAY_CHANGE = object()


def _differences(old: Iterable[Any], new: Iterable[Any], differ: Any = operator.is_not) -> Iterable[int]:
    """The indexes at which they differ, as far as the shorter goes. The loop runs in C."""
    return compress(count(), map(differ, old, new))


def _shared(old: Sequence[Any], new: Sequence[Any], differ: Any = operator.is_not) -> int:
    return next(iter(_differences(old, new, differ)), min(len(old), len(new)))


class GivenMessages:
    """From what `prompt` gives to JSON texts."""

    def __init__(self) -> None:
        self._given: list[Any] = []
        self.texts: list[str] = []

    def update(self, given: Sequence[Any]) -> None:
        """A message that is not part of the state may have been changed in place, so it is always encoded."""
        places = [*_differences(self._given, given), *range(len(self._given), len(given))]
        unknown = [given[place] for place in places]
        if any(isinstance(each, Part) for each in unknown):  # The list is the parts of one message.
            self._given, self.texts = [_MAY_CHANGE], _encoded(given)
            return
        try:
            texts = _encoded(unknown)
        except Exception:
            _encoded(given)  # This error names the message by its place in the whole.
            raise
        del self._given[len(given) :], self.texts[len(given) :]
        for place, message, text in zip(places, unknown, texts, strict=True):
            self._given[place : place + 1] = [message if is_read_only(message) else _MAY_CHANGE]
            self.texts[place : place + 1] = [text]

    def shared_with(self, last: PromptText) -> int:
        """How many messages both begin with. It takes the cursor's strings for those, which then compare at once."""
        kept = _shared(self.texts, last.messages, operator.ne)
        self.texts[:kept] = last.messages[:kept]
        return kept


def _encoded(given: Sequence[Any]) -> list[str]:
    try:
        return [*map(json_text, as_messages(given))]
    except UnicodeEncodeError:
        return [*map(json_text, as_messages(plain(given, "the prompt")))]


class DecodedMessages:
    """From the cursor's texts to messages."""

    def __init__(self) -> None:
        self._texts: Sequence[str] = ()
        self._messages: list[Message] = []
        self._system_places: list[int] = []

    def of(self, prompt: PromptText) -> tuple[list[Message], list[Message]]:
        """New lists of the messages that have the role `system`, and of the others."""
        if prompt.messages is not self._texts:
            kept = _shared(self._texts, prompt.messages)
            added = decode_after(kept, prompt.messages).messages
            self._texts, self._messages[kept:] = prompt.messages, added
            self._system_places = [place for place in self._system_places if place < kept]
            self._system_places += (place for place, each in enumerate(added, kept) if each.role == "system")
        others = self._messages.copy()
        return [others.pop(place) for place in reversed(self._system_places)][::-1], others


class ChangedMessages:
    """From messages to others, one for one."""

    def __init__(self) -> None:
        self._before: list[Message] = []
        self._after: list[Message] = []

    def of(self, messages: Sequence[Message], change: Callable[[Message], Message]) -> list[Message]:
        kept = _shared(self._before, messages)
        self._after[kept:] = map(change, messages[kept:])
        self._before[kept:] = messages[kept:]
        return self._after.copy()


class Hash(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...
    def copy(self) -> Self: ...
    def hexdigest(self) -> str: ...


class RunningHash:
    """The hash of a JSON text that has a list of messages in it."""

    def __init__(self) -> None:
        self._opening: bytes | None = None
        self._messages: list[Message] = []
        self._stops: list[tuple[int, Hash, int]] = []
        """After so many messages, the hash so far and the bytes that it has had."""

    def of(
        self,
        new: Callable[[bytes], Hash],
        encoder: msgspec.json.Encoder,
        opening: bytes,
        messages: Sequence[Message],
        closing: bytes,
    ) -> tuple[str, int]:
        """The digest and the size of that text. The first two arguments must be the same at each call."""
        if opening != self._opening:
            self._opening, self._messages, self._stops = opening, [], [(0, new(opening + b"["), len(opening) + 1)]
        kept = _shared(self._messages, messages)
        while self._stops[-1][0] > kept:
            self._stops.pop()
        self._messages[kept:] = messages[kept:]
        # The stop at `kept` serves a prompt whose last messages are replaced at every turn.
        for stop in (kept, len(messages)):
            start, before, size = self._stops[-1]
            if stop > start:
                listed, comma = memoryview(encoder.encode(messages[start:stop]))[1:-1], b"," if start else b""
                further = before.copy()
                further.update(comma)
                further.update(listed)
                self._stops.append((stop, further, size + len(comma) + len(listed)))
        _, before, size = self._stops[-1]
        whole = before.copy()
        whole.update(b"]" + closing)
        return whole.hexdigest(), size + 1 + len(closing)


@attrs.define
class KnownHistory:
    given: GivenMessages = attrs.Factory(GivenMessages)
    decoded: DecodedMessages = attrs.Factory(DecodedMessages)
    summed_up: RunningHash = attrs.Factory(RunningHash)
    sent: RunningHash = attrs.Factory(RunningHash)
    masked: ChangedMessages = attrs.Factory(ChangedMessages)
    recorded: RunningHash = attrs.Factory(RunningHash)
    """These last two are used only where recordings ignore some text."""


class KnownHistories:
    def __init__(self) -> None:
        self._known: dict[tuple[str, int | None], KnownHistory] = {}
        """The least recently used first."""

    def of(self, agent: str, item: int | None, messages: int) -> KnownHistory:
        """One for only a few `messages` is not worth keeping."""
        if messages < _FEWEST_MESSAGES:
            return KnownHistory()
        known = self._known.pop((agent, item), None)
        self._known[agent, item] = known = known or KnownHistory()
        if len(self._known) > MAX_HISTORIES:
            del self._known[next(iter(self._known))]
        return known
