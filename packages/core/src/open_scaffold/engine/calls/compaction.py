"""The request for a summary, made in place of an agent's turn when its history has grown too large."""

from __future__ import annotations

import msgspec

from open_scaffold.domain.definitions.compact import Compact
from open_scaffold.domain.messages import Message, ModelRequest, Text
from open_scaffold.domain.text import shortened
from open_scaffold.domain.tokens import BYTES_PER_TOKEN, message_tokens, request_tokens
from open_scaffold.engine.machine.open_calls import AgentCall
from open_scaffold.engine.machine.summaries import Conversation

_SMALLEST_WINDOW = 50
_INSTRUCTIONS = (
    "Summarise this conversation for the assistant, who will go on with only your summary. Keep the task and every "
    "instruction, fact, name, id, decision and tool result that may still matter, and say what remains to be done. "
    "Write at most {words} words, and nothing but the summary."
)


def to_sum_up(compact: Compact, call: AgentCall, conversation: Conversation, request: ModelRequest) -> int | None:
    """How many messages to sum up before this request can be sent, if any."""
    room = _room(compact, call)
    if room is None or request_tokens(request) <= room:
        return None
    count = conversation.cut(compact.keep, room)
    gain = message_tokens(conversation.messages[conversation.covered : count])
    # Where the system prompt or the tools take most of the room, a summary at every turn would gain little, and would
    # spoil the host's cache each time.
    return count if gain >= (room // 4 if call.window is None else 1) else None


def summary_request(compact: Compact, call: AgentCall, conversation: Conversation, count: int) -> ModelRequest:
    """The messages go as one text, which every host takes without the tools that they mention."""
    room = _room(compact, call) or 0
    summed_up = conversation.sent[: len(conversation.sent) - (len(conversation.messages) - count)]
    text = shortened("\n\n".join(map(_as_text, summed_up)), room * BYTES_PER_TOKEN + 200)
    system = _INSTRUCTIONS.format(words=min(room // 8, 2_000))
    model = compact.model or call.model or ""
    return ModelRequest(agent=call.name, model=model, system=system, messages=[Message("user", text)])


def smaller_window(call: AgentCall, conversation: Conversation, refused: ModelRequest) -> int | None:
    """After the model has found a request too long: the size to compact to, or None if that cannot help."""
    window = min(request_tokens(refused), call.window or request_tokens(refused)) // 2
    return window if window >= _SMALLEST_WINDOW and conversation.cut(1, window) > conversation.covered else None


def _room(compact: Compact, call: AgentCall) -> int | None:
    return min(filter(None, (compact.tokens, call.window)), default=None)


def _as_text(message: Message) -> str:
    parts = [Text(message.content)] if isinstance(message.content, str) else message.content
    said = [part.text if isinstance(part, Text) else f"<{part.__struct_config__.tag}>" for part in parts]
    calls = [f"-> {call.name}({msgspec.json.encode(call.arguments).decode()})" for call in message.tool_calls]
    return "\n".join(filter(None, [f"[{message.role}]", *said, *calls]))
