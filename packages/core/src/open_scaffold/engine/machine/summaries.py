"""The messages that an agent's turn sends, and which of them a summary is to replace."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import accumulate

import attrs
import msgspec

from open_scaffold.domain.messages import Message, Prompt
from open_scaffold.domain.tokens import message_tokens
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.open_calls import AgentCall, Summary
from open_scaffold.engine.machine.turns import decode_prompt

_INTRODUCTION = "[The earlier messages of this conversation have been replaced by this summary.]"


@attrs.frozen
class Conversation:
    system: str | None
    messages: list[Message]
    """All of them, whether summed up or not."""
    summary: Summary | None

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

        The latest `keep` stay, as far as they fit in half of `room`. One summary takes in no more than `room` tokens,
        and never parts a tool call from its result.
        """
        rest = self.messages[self.covered :]
        before = [0, *accumulate(message_tokens([message]) for message in rest)]
        cuts = [index for index, message in enumerate(rest) if message.role != "tool"] or [0]
        wanted = max((index for index in cuts if index <= len(rest) - keep), default=0)
        wanted = next(
            (index for index in cuts if index >= wanted and before[-1] - before[index] <= room // 2), cuts[-1]
        )
        room -= message_tokens(self.sent[:1]) if self.summary else 0
        possible = [index for index in cuts if 0 < index <= wanted]
        return self.covered + max(
            (index for index in possible if before[index] <= room), default=min(possible, default=0)
        )


def conversation_of(cursor: Cursor, call: AgentCall) -> Conversation:
    prompt = decode_prompt(call.prompt or "")
    system = [prompt.system, *(message.text for message in prompt.messages if message.role == "system")]
    messages = [*(message for message in prompt.messages if message.role != "system"), *call.messages]
    summary = call.summary or (_earlier_summary(cursor, messages) if call.compacts else None)
    return Conversation("\n\n".join(filter(None, system)) or None, messages, summary)


def prompt_sent(cursor: Cursor, call: AgentCall) -> Prompt:
    conversation = conversation_of(cursor, call)
    if conversation.summary is not None:
        return Prompt(conversation.sent, conversation.system)
    first = decode_prompt(call.prompt or "")
    return Prompt([*first.messages, *call.messages], first.system)


def digest_of(messages: Sequence[Message]) -> str:
    """It begins with a digest of the last message alone, which rules most histories out at little cost."""
    return _digest(messages[-1:]) + _digest(messages)


def _earlier_summary(cursor: Cursor, messages: list[Message]) -> Summary | None:
    for summary in sorted(cursor.summaries, key=lambda each: -each.count):
        count = summary.count
        is_cut = count < len(messages) and messages[count].role != "tool"
        if (
            is_cut
            and summary.digest.startswith(_digest(messages[count - 1 : count]))
            and summary.digest == digest_of(messages[:count])
        ):
            return summary
    return None


def _digest(messages: Sequence[Message]) -> str:
    return hashlib.blake2b(msgspec.json.encode(messages, order="sorted"), digest_size=10).hexdigest()
