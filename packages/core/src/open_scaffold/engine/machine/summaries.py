"""The messages that an agent's turn sends, and which of them a summary is to replace."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate

import attrs
import msgspec

from open_scaffold.domain.messages import Message, Prompt, Text
from open_scaffold.domain.text import shortened
from open_scaffold.domain.tokens import BYTES_PER_TOKEN, message_tokens
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.histories import KnownHistory, RunningHash
from open_scaffold.engine.machine.open_calls import AgentCall, Summary

_INTRODUCTION = "[The earlier messages of this conversation have been replaced by this summary.]"
_SHORTEST = 100
"""No text is cut to fewer characters."""
_INSTRUCTIONS = (
    "Summarise this conversation for the assistant, who will go on with only your summary. Keep the task and every "
    "instruction, fact, name, id, decision and tool result that may still matter, and say what remains to be done. "
    "Write at most {words} words, and nothing but the summary."
)
_new_hash = partial(hashlib.blake2b, digest_size=10)
_sorted = msgspec.json.Encoder(order="sorted")


@attrs.frozen
class Conversation:
    system: str | None
    messages: list[Message]
    """All of them, whether summed up or not."""
    summary: Summary | None
    from_prompt: int
    """How many of the messages the prompt gave. The call's own turns added the rest."""
    running_hash: RunningHash

    @property
    def covered(self) -> int:
        return self.summary.count if self.summary else 0

    @property
    def sent(self) -> list[Message]:
        if self.summary is None:
            return self.messages
        return [Message("user", f"{_INTRODUCTION}\n\n{self.summary.text}"), *self.messages[self.covered :]]

    def cut(self, keep: int, room: int) -> int:
        """How many messages the next summary should stand for. It is `covered` if there is nothing more to sum up.

        The latest `keep` stay, as far as they fit in half of `room`. One summary takes in about `room` tokens at most,
        unless a single message is that large, and never parts a tool call from its result.
        """
        rest = self.messages[self.covered :]
        before = [0, *accumulate(message_tokens([message]) for message in rest)]
        cuts = [index for index, message in enumerate(rest) if message.role != "tool"] or [0]
        wanted = max((index for index in cuts if index <= len(rest) - keep), default=0)
        wanted = next(
            (index for index in cuts if index >= wanted and before[-1] - before[index] <= room // 2), cuts[-1]
        )
        free = room - (message_tokens(self.sent[:1]) if self.summary else 0)
        possible = [index for index in cuts if 0 < index <= wanted]
        fitting = max((index for index in possible if before[index] <= free), default=0)
        # A few short messages before a huge one are not worth a summary of their own.
        worthwhile = next((index for index in possible if before[index] >= room // 4), wanted)
        return self.covered + max(fitting, worthwhile)

    def summary_prompt(self, count: int, room: int) -> Prompt:
        """The messages go as one text, which every host takes without the tools that they mention."""
        earlier = [_as_text(self.sent[0])] if self.summary else []
        # A quarter is added for the short messages that `cut` may put before one that fills the room.
        texts = fitted([_as_text(message) for message in self.messages[self.covered : count]], room + room // 4)
        text = "\n\n".join([*earlier, *texts])
        return Prompt([Message("user", text)], _INSTRUCTIONS.format(words=min(room // 8, 2_000)))

    def begins_with(self, count: int, digest: str) -> bool:
        """Whether a summary with this count and digest can stand for the first messages."""
        messages = self.messages
        is_cut = count < len(messages) and messages[count].role != "tool"
        return is_cut and digest.startswith(_digest(messages[count - 1 : count])) and digest == self.digest(count)

    def digest(self, count: int) -> str:
        """Of the first messages. It begins with one of the last alone, which rules most histories out at once."""
        first = self.messages[:count]
        return _digest(first[-1:]) + self.running_hash.of(_new_hash, _sorted, b"", first, b"")[0]

    def better_summary(self, summaries: Iterable[Summary]) -> Summary | None:
        """Of these, the one that stands for the most messages, if that is more than are summed up now."""
        further = sorted((each for each in summaries if each.count > self.covered), key=lambda each: -each.count)
        return next((each for each in further if self.begins_with(each.count, each.digest)), None)


def conversation_of(cursor: Cursor, call: AgentCall, known: KnownHistory | None = None) -> Conversation:
    assert call.prompt is not None
    known = known or KnownHistory()
    notes, messages = known.decoded.of(call.prompt)
    system = "\n\n".join(filter(None, [call.prompt.system, *(note.text for note in notes)])) or None
    messages += call.messages
    conversation = Conversation(system, messages, call.summary, len(messages) - len(call.messages), known.summed_up)
    if call.summary is not None or not call.compacts:
        return conversation
    earlier = (each for each in cursor.summaries if each.number <= call.summaries_seen)
    return attrs.evolve(conversation, summary=conversation.better_summary(earlier))


def prompt_sent(cursor: Cursor, call: AgentCall) -> Prompt:
    conversation = conversation_of(cursor, call)
    if conversation.summary is not None:
        return Prompt(conversation.sent, conversation.system)
    assert call.prompt is not None
    first = call.prompt.decoded()
    return Prompt([*first.messages, *call.messages], first.system)


def fitted(texts: Sequence[str], tokens: int) -> list[str]:
    """Shortens the longest texts until all fit, so that one huge tool result does not crowd out the others."""
    sizes, left = [len(text.encode()) for text in texts], tokens * BYTES_PER_TOKEN
    for done, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - done)):
            return [
                shortened(text, max(len(text) * share // size, _SHORTEST)) if size > share else text
                for text, size in zip(texts, sizes, strict=True)
            ]
        left -= size
    return list(texts)


def _as_text(message: Message) -> str:
    parts = [Text(message.content)] if isinstance(message.content, str) else message.content
    said = [part.text if isinstance(part, Text) else f"<{part.__struct_config__.tag}>" for part in parts]
    calls = [f"-> {call.name}({msgspec.json.encode(call.arguments).decode()})" for call in message.tool_calls]
    return "\n".join(filter(None, [f"[{message.role}]", *said, *calls]))


def _digest(messages: Sequence[Message]) -> str:
    return _new_hash(_sorted.encode(messages)).hexdigest()
