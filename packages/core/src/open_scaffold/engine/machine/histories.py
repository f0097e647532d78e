"""What an agent's earlier turns have worked out about its messages, so that a turn costs only what is new in them.

Theory of operation
-------------------
A message goes through three forms on its way to a model: what the agent's `prompt` gave, the JSON text in the cursor,
and the `Message` in the request, which is also hashed. Each step remembers what it was last given, and does its work
again only for what differs. State is read-only and shares whatever an update left alone, and the cursor keeps the texts
that an edit left alone. So most of a history is the very same objects, which `==` on two lists passes over at once.

So none of this needs to be told of a fork, an edit or a deploy, and losing it costs one slow turn.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable
from itertools import compress, count
from typing import Any, Protocol, Self

import attrs
import msgspec

from open_scaffold.domain.errors import DefinitionError
from open_scaffold.domain.messages import Message, Part
from open_scaffold.domain.prompt_text import PromptText, decode_after, json_text
from open_scaffold.domain.prompts import as_messages
from open_scaffold.domain.state import is_read_only
from open_scaffold.domain.values import plain

MAX_HISTORIES = 32
"""For each session. An agent has one for each item of a fan-out."""
_FEWEST_MESSAGES = 8


class _Seen:
    """A list as it was last time."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self.doubtful: set[int] = set()
        """The places where only the same object will do, as `==` takes 1 for True, and ignores the order of keys."""

    def replace(self, items: list[Any], always: Iterable[int] = ()) -> list[int]:
        """Gives the places, in order, that have changed or are new. Those in `always` count as changed."""
        old, size = self._items, min(len(self._items), len(items))
        if size < len(old):
            self.doubtful = {place for place in self.doubtful if place < size}
        old[size:] = items[size:]
        changed = {place for place in self.doubtful if old[place] is not items[place]}
        changed.update(place for place in always if place < size)
        for place in changed:
            old[place] = items[place]
        if old != items:
            changed.update(compress(count(), map(operator.is_not, old, items)))
            old[:] = items
        self.doubtful -= changed
        return [*sorted(changed), *range(size, len(items))]

    def kept(self, messages: list[Message]) -> int:
        """Like `replace`, but gives how many at the start have not changed."""
        changed = self.replace(messages)
        self.doubtful.update(place for place in changed if _has_free_form(messages[place]))
        return changed[0] if changed else len(messages)


def _has_free_form(message: Message) -> bool:
    return bool(message.tool_calls or message.provider_data)


class GivenMessages:
    """From what `prompt` gives to JSON texts."""

    def __init__(self) -> None:
        self._seen = _Seen()
        self._writable: list[int] = []
        """A message that is no part of the state may have been changed in place, so it is encoded at every turn."""
        self.texts: list[str] = []
        self._kept = 0

    def update(self, given: list[Any], logged: list[str]) -> int:
        """Gives how many of the `logged` texts the new ones begin with."""
        if was_logged := self.texts == logged:
            self.texts[self._kept :] = logged[self._kept :]  # These equal strings become the same objects.
        try:
            kept = self._encode(given)
        except BaseException:
            self._seen, self.texts = _Seen(), []
            raise
        if not was_logged:
            kept = next(compress(count(), map(operator.ne, self.texts, logged)), min(len(self.texts), len(logged)))
            self.texts[:kept] = logged[:kept]
        self._kept = kept
        return kept

    def _encode(self, given: list[Any]) -> int:
        """Gives how many texts at the start are as they were."""
        places = self._seen.replace(given, self._writable)
        unknown = [given[place] for place in places]
        if any(isinstance(each, Part) for each in unknown):  # The list is the parts of one message.
            self._seen, self.texts = _Seen(), [text for _, text in _encoded(given)]
            return 0
        try:
            encoded = _encoded(unknown)
        except DefinitionError:
            _encoded(given)  # This error names the message by its place in the whole.
            raise
        del self.texts[len(given) :]
        kept = len(self.texts)
        self._writable = [place for place in places if not is_read_only(given[place])]
        for place, (message, text) in zip(places, encoded, strict=True):
            # A class of the user's own may leave its content out of `==`.
            if _has_free_form(message) or not (type(given[place]) is Message or isinstance(given[place], dict)):
                self._seen.doubtful.add(place)
            if self.texts[place : place + 1] != [text]:
                self.texts[place : place + 1], kept = [text], min(kept, place)
        return kept


def _encoded(given: list[Any]) -> list[tuple[Message, str]]:
    try:
        return [(message, json_text(message)) for message in as_messages(given)]
    except UnicodeEncodeError:
        return [(message, json_text(message)) for message in as_messages(plain(given, "the prompt"))]


def _unshared(message: Message) -> Message:
    return message if isinstance(message.content, str) and not _has_free_form(message) else copy.deepcopy(message)


class DecodedMessages:
    """From the cursor's texts to messages."""

    def __init__(self) -> None:
        self._seen = _Seen()
        self._messages: list[Message] = []
        self._as_decoded: list[Message] = []
        """A provider can change the lists and dicts in a message that it is given. These copies show if one has."""
        self._system_places: list[int] = []

    def of(self, prompt: PromptText) -> tuple[list[Message], list[Message]]:
        """New lists of the messages that have the role `system`, and of the others."""
        if self._messages != self._as_decoded:
            self._seen = _Seen()
        changed = self._seen.replace(prompt.messages)
        kept = changed[0] if changed else len(prompt.messages)
        self._messages[kept:] = added = decode_after(kept, prompt.messages).messages
        self._as_decoded[kept:] = map(_unshared, added)
        self._system_places = [place for place in self._system_places if place < kept]
        self._system_places += (place for place, each in enumerate(added, kept) if each.role == "system")
        others = self._messages.copy()
        return [others.pop(place) for place in reversed(self._system_places)][::-1], others


class ChangedMessages:
    """From messages to others, one for one."""

    def __init__(self) -> None:
        self._seen = _Seen()
        self._after: list[Message] = []

    def of(self, messages: list[Message], change: Callable[[Message], Message]) -> list[Message]:
        kept = self._seen.kept(messages)
        self._after[kept:] = map(change, messages[kept:])
        return self._after.copy()


class Hash(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...
    def copy(self) -> Self: ...
    def hexdigest(self) -> str: ...


class RunningHash:
    """The hash of a JSON text that has a list of messages in it."""

    def __init__(self) -> None:
        self._opening: bytes | None = None
        self._seen = _Seen()
        self._stops: list[tuple[int, Hash, int]] = []
        """After so many messages, the hash so far and the bytes that it has had."""

    def of(
        self,
        new: Callable[[bytes], Hash],
        encoder: msgspec.json.Encoder,
        opening: bytes,
        messages: list[Message],
        closing: bytes,
    ) -> tuple[str, int]:
        """The digest and the size of that text. The first two arguments must be the same at each call."""
        if opening != self._opening:
            self._opening, self._stops = opening, [(0, new(opening + b"["), len(opening) + 1)]
        kept = self._seen.kept(messages)
        while self._stops[-1][0] > kept:
            self._stops.pop()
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
