"""A summary, made in place of an agent's turn when its history has grown too large."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

import anyio
import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.compact import Compact
from open_scaffold.domain.errors import ProviderError
from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.domain.tokens import message_tokens, request_tokens
from open_scaffold.engine.calls.steps import elapsed_ms
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine.open_calls import AgentCall
from open_scaffold.engine.machine.summaries import Conversation, fitted

_SMALLEST_WINDOW = 50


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


async def made_by_another(session: Session, call: AgentCall, conversation: Conversation) -> ev.AgentCompacted | None:
    """Calls that run side by side on one history share a summary: one asks for it, and the others wait."""
    while (summary := conversation.better_summary(session.cursor.summaries)) is None:
        for (count, digest), ended in session.summing_up.items():
            if count > conversation.covered and conversation.begins_with(count, digest):
                await ended.wait()
                break
        else:
            return None
    made = (summary.text, summary.count, summary.digest)
    return ev.AgentCompacted(call.id, call.name, call.model or "", *made, item=call.item)


def summary_request(compact: Compact, call: AgentCall, conversation: Conversation, count: int) -> ModelRequest:
    prompt = conversation.summary_prompt(count, _room(compact, call) or 0)
    model = compact.model or call.model or ""
    return ModelRequest(agent=call.name, model=model, system=prompt.system, messages=prompt.messages)


async def sum_up(
    session: Session,
    compact: Compact,
    call: AgentCall,
    conversation: Conversation,
    count: int,
    request: ModelRequest,
    send: Callable[[ModelRequest], Awaitable[tuple[Reply, str]]],
) -> ev.AgentCompacted:
    request = replace(request, model=session.resources.model(call.name) or request.model)
    began, digest = time.perf_counter(), conversation.digest(count)
    session.summing_up[count, digest] = anyio.Event()
    try:
        reply, key = await send(request)
    finally:
        session.summing_up.pop((count, digest)).set()
    if not reply.output.strip():
        details = {"usage": msgspec.to_builtins(reply.usage)}
        raise ProviderError(
            "INVALID_OUTPUT", f"{request.model!r} gave an empty summary.", retryable=True, details=details
        )
    room, earlier = _room(compact, call) or 0, conversation.summary
    # A summary that ignores its limit would leave no room for the messages, and so call for the next at once.
    (text,) = fitted([reply.output], room // 3)
    # The state may not keep this call's own messages, and then the next call needs the summary of the prompt again.
    is_needed = conversation.covered <= conversation.from_prompt < count
    compacted = ev.AgentCompacted(
        call.id, call.name, reply.model or request.model, text, count, digest, reply.usage, key, call.item
    )
    replaces = earlier.digest if earlier and not is_needed else None
    return replace(compacted, duration_ms=elapsed_ms(began), tokens=room, replaces=replaces)


def smaller_window(call: AgentCall, conversation: Conversation, refused: ModelRequest) -> int | None:
    """After the model has found a request too long: the size to compact to, or None if that cannot help."""
    window = min(request_tokens(refused), call.window or request_tokens(refused)) // 2
    return window if window >= _SMALLEST_WINDOW and conversation.cut(1, window) > conversation.covered else None


def _room(compact: Compact, call: AgentCall) -> int | None:
    return min(filter(None, (compact.tokens, call.window)), default=None)
