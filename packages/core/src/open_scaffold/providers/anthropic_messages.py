"""A conversation in the form of Anthropic's Messages API."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from open_scaffold.domain.messages import File, Message, Part, Text

Block = dict[str, Any]

_THINKING = ("thinking", "redacted_thinking")
_BLOCKS = "anthropic"
_PREFIX = "anthropic-prefix"
_AFRESH = "anthropic-afresh"
"""In `provider_data`: a reply's blocks, a digest of all that led to it, and whether earlier thinking was refused."""


class Conversation:
    """Claude binds thinking to the system prompt, tools and messages before it, and refuses it behind any others.

    So a reply keeps a digest of those, and its thinking is sent back only while the digest still matches.
    `setting` is what comes before the messages. `afresh` leaves out all thinking, now and on later turns.
    """

    def __init__(self, history: list[Message], setting: object, *, afresh: bool) -> None:
        self.has_thinking = False
        self._afresh = afresh
        self._turns: list[tuple[str, list[Block]]] = []
        self._digest = hashlib.sha256(json.dumps(setting, sort_keys=True).encode())
        restarts = (at for at, message in enumerate(history) if _AFRESH in (message.provider_data or {}))
        first_kept = len(history) if afresh else max(restarts, default=0)
        for at, message in enumerate(history):
            if message.role == "assistant":
                blocks = self._assistant(message, may_think=at >= first_kept)
            else:
                blocks = [_tool_result(message)] if message.role == "tool" else content_blocks(message.content)
            self._digest.update(json.dumps(blocks, sort_keys=True).encode())
            self._turns.append(("assistant" if message.role == "assistant" else "user", blocks))

    def messages(self, begun: list[Block]) -> list[dict[str, Any]]:
        """`begun` is a reply that the host has paused, and is to go on with."""
        said = [block for block in begun if block["type"] != "text" or block.get("text", "").strip()]
        sent: list[dict[str, Any]] = []
        for role, blocks in [*self._turns, ("assistant", said)]:
            # Neighbours of one role are joined, as all the results of one turn's tools must be in one message.
            if sent and sent[-1]["role"] == role:
                sent[-1]["content"] += blocks
            elif blocks:
                sent.append({"role": role, "content": list(blocks)})
        for each in sent:
            # On hosts that copy the protocol, some chat templates garble text that comes as a block.
            if [block["type"] for block in each["content"]] == ["text"]:
                each["content"] = each["content"][0]["text"]
        return sent

    def provider_data(self, reply: list[Block]) -> dict[str, Any] | None:
        """What the reply to this conversation must keep, to be sent back on a later turn."""
        kept: dict[str, Any] = {_AFRESH: True} if self._afresh else {}
        if any(block["type"] not in ("text", "tool_use") for block in reply):
            kept[_BLOCKS] = [_outlined(block) for block in reply]
        if any(block["type"] in _THINKING for block in reply):
            kept[_PREFIX] = self._prefix
        return kept or None

    @property
    def _prefix(self) -> str:
        return self._digest.hexdigest()[:16]

    def _assistant(self, message: Message, *, may_think: bool) -> list[Block]:
        blocks = _assistant_blocks(message)
        # A reply that was stored without a digest is left for the host to judge.
        if may_think and (message.provider_data or {}).get(_PREFIX, self._prefix) == self._prefix:
            self.has_thinking |= any(block["type"] in _THINKING for block in blocks)
            return blocks
        return [block for block in blocks if block["type"] not in _THINKING]


def content_blocks(content: str | list[Part]) -> list[Block]:
    """For parts that `mended` has let through. The API refuses empty text."""
    parts = [Text(content)] if isinstance(content, str) else content
    return [_block(part) for part in parts if not isinstance(part, Text) or part.text.strip()]


def _block(part: Part) -> Block:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, File):
        return {"type": "document", "source": _source(part.url)} | ({"title": part.name} if part.name else {})
    return {"type": "image", "source": _source(part.url)}


def _source(url: str) -> Block:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.removeprefix("data:").partition(",")
    return {"type": "base64", "media_type": header.partition(";")[0], "data": data}


def _tool_result(message: Message) -> Block:
    result: Block = {"type": "tool_result", "tool_use_id": message.tool_call_id}
    if not message.is_error:
        content = message.content if isinstance(message.content, str) else content_blocks(message.content)
        return result | {"content": content}
    # The API takes only text as an error, and refuses none. It would refuse every later turn too.
    return result | {"content": message.text.strip() or "The tool failed.", "is_error": True}


def _outlined(block: Block) -> Block:
    """Thinking is kept whole. Text and tool calls are in the message already, so only their places are kept."""
    if block["type"] == "text":
        return {"type": "text", "length": len(block.get("text", ""))}
    return {"type": "tool_use"} if block["type"] == "tool_use" else block


def _assistant_blocks(message: Message) -> list[Block]:
    text = message.text
    calls = [
        {
            "type": "tool_use",
            "id": call.id,
            "name": call.name,
            "input": call.arguments if isinstance(call.arguments, dict) else {"INVALID_JSON": call.arguments},
        }
        for call in message.tool_calls
    ]
    outline = (message.provider_data or {}).get(_BLOCKS, [])
    texts_left = sum(block["type"] == "text" for block in outline)
    blocks: list[Block] = []
    for block in outline:
        if block["type"] == "text":
            texts_left -= 1
            length = block["length"] if texts_left else len(text)
            blocks += content_blocks(text[:length])
            text = text[length:]
        elif block["type"] == "tool_use":
            blocks += calls[:1]
            calls = calls[1:]
        else:
            blocks.append(block)
    return blocks + content_blocks(text) + calls
