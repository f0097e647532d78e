"""Anthropic's Messages API."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import AbstractAsyncContextManager
from typing import Any

from open_scaffold.domain.errors import ProviderError
from open_scaffold.domain.messages import Image, Message, ModelRequest, Reply, StreamChunk, Text, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.providers.faults import context_filled, host_error, refused, truncated
from open_scaffold.providers.hosted import NO_KEY, HostedProvider, Turn, tool_arguments
from open_scaffold.providers.schemas import OutputFormat, with_root_inlined
from open_scaffold.services.provider import Stream

Block = dict[str, Any]

DEFAULT_MAX_TOKENS = 16_384
_MOST_UNIONS = 16
"""In a schema that the API is to enforce. It refuses a request with more."""
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicProvider(HostedProvider):
    """`AnthropicProvider(api_key=, base_url=)`; other keywords go to `anthropic.AsyncAnthropic`."""

    _name = "anthropic"
    _sdk = "anthropic"
    _key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    _url_variable = "ANTHROPIC_BASE_URL"
    _default_url = "https://api.anthropic.com"

    def _new_client(self) -> Any:
        import anthropic

        keyword = "auth_token" if self._key_variable == "ANTHROPIC_AUTH_TOKEN" else "api_key"
        arguments: dict[str, Any] = {keyword: self._key or NO_KEY, **self._client_options}
        client = anthropic.AsyncAnthropic(**arguments)
        _ = client.messages  # The SDK loads this on first use; here that is off the event loop.
        return client

    def _turn(self, request: ModelRequest, stream: Stream) -> Turn:
        return _MessagesTurn(request, stream, own_host=self.base_url == self._default_url)

    def _send(self, client: Any, body: dict[str, Any], **sdk_options: Any) -> AbstractAsyncContextManager[Any]:
        named = {name: body.pop(name) for name in ("model", "messages", "max_tokens", "stream")}
        response: AbstractAsyncContextManager[Any] = client.messages.with_streaming_response.create(
            **named, extra_body=body, **sdk_options
        )
        return response


class _MessagesTurn(Turn):
    def __init__(self, request: ModelRequest, stream: Stream, *, own_host: bool) -> None:
        self._request = request
        self._stream = stream
        self._own_host = own_host
        self._format = None if request.output_schema is None else OutputFormat.of(request.output_schema)
        self._blocks: dict[int, Block] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._counts: dict[str, int] = {}
        self._stop: dict[str, Any] = {}

    def body(self, options: dict[str, Any]) -> dict[str, Any]:
        from anthropic import transform_schema

        request, system = self._request, self._request.system
        budget = (options.get("thinking") or {}).get("budget_tokens", 0)
        body = {"model": request.model_name, "max_tokens": DEFAULT_MAX_TOKENS + budget, **options}
        if output := self._format:
            enforced = output.strict and not output.recursive and output.unions <= _MOST_UNIONS
            if enforced:
                schema = {"type": "json_schema", "schema": transform_schema(output.schema)}
                body["output_config"] = {**options.get("output_config", {}), "format": schema}
            # Another host that speaks this protocol may ignore the format.
            if not (enforced and self._own_host):
                system = output.told(system)
        if system:
            body["system"] = system
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": with_root_inlined(tool.parameters)}
                for tool in request.tools
            ] + list(options.get("tools", ()))
        return body | {"messages": _messages(request.messages), "stream": True}

    def take(self, data: str) -> None:
        event = json.loads(data)
        match event.get("type", "error"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] in ("text", "thinking"):
                    self._add(event["index"], block["type"], block.get(block["type"], ""))
            case "content_block_delta":
                if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                    self._add(event["index"], field, event["delta"][field])
            case "message_delta":
                self._count(event.get("usage"))
                self._stop = event["delta"]
                self.ended = bool(self._stop.get("stop_reason"))
            case "message_stop":
                self.ended = True
            case "error":
                raise host_error(self._request.model, None, event)

    def reply(self) -> Reply:
        self._check_stop_reason()
        for (index, field), pieces in self._pieces.items():
            block = self._blocks.setdefault(index, {"type": "text"})
            if field == "partial_json":
                block["input"] = tool_arguments("".join(pieces))
            else:
                block[field] = "".join(pieces)
        blocks = [block for _, block in sorted(self._blocks.items())]
        text = "".join(block.get("text", "") for block in blocks if block["type"] == "text")
        calls = [
            ToolCall(block["name"], block.get("input", {}), block.get("id", ""))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        has_own_blocks = any(block["type"] not in ("text", "tool_use") for block in blocks)
        return Reply(
            self._format.restore(text) if self._format and not calls else text,
            calls,
            self.usage,
            {"anthropic": [_outline(block) for block in blocks]} if has_own_blocks else None,
        )

    def _add(self, index: int, field: str, piece: str) -> None:
        if piece:
            self._pieces[index, field].append(piece)
            if field in ("text", "thinking"):
                self._stream(StreamChunk("text" if field == "text" else "thinking", piece))

    def _count(self, counts: dict[str, Any] | None) -> None:
        """Each count is a running total, and an event may leave some out."""
        self._counts |= {name: count for name, count in (counts or {}).items() if isinstance(count, int)}
        self.usage = usage_of(self._counts) if self._counts else None

    def _check_stop_reason(self) -> None:
        model = self._request.model
        match self._stop.get("stop_reason"):
            case "max_tokens":
                raise truncated(model)
            case "refusal":
                raise refused(model, (self._stop.get("stop_details") or {}).get("explanation"))
            case "model_context_window_exceeded":
                raise context_filled(model)
            case "schema_enforcement_failed":
                raise ProviderError("INVALID_OUTPUT", f"{model!r} could not keep to the output type. Simplify it.")
            case "pause_turn":
                raise ProviderError("TRUNCATED", f"{model!r} paused in its server-side tools. Ask for less at once.")


def usage_of(counts: dict[str, Any]) -> Usage:
    """Anthropic counts fresh, cached and newly cached input apart."""
    read, written = counts.get("cache_read_input_tokens") or 0, counts.get("cache_creation_input_tokens") or 0
    fresh = counts.get("input_tokens") or 0
    return Usage(fresh + read + written, counts.get("output_tokens") or 0, None, read, written)


def content_blocks(content: str | list[Text | Image]) -> list[Block]:
    """The API refuses empty text."""
    parts = [Text(content)] if isinstance(content, str) else content
    return [
        _image(part) if isinstance(part, Image) else {"type": "text", "text": part.text}
        for part in parts
        if isinstance(part, Image) or part.text.strip()
    ]


def _image(image: Image) -> Block:
    if not image.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    header, _, data = image.url.removeprefix("data:").partition(",")
    return {"type": "image", "source": {"type": "base64", "media_type": header.partition(";")[0], "data": data}}


def _messages(messages: list[Message]) -> list[dict[str, Any]]:
    """Neighbours of one role are joined, as all the results of one turn's tools must be in one message."""
    sent: list[dict[str, Any]] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "assistant":
            blocks = _assistant_blocks(message)
        elif message.role == "tool":
            blocks = [_tool_result(message)]
        else:
            blocks = content_blocks(message.content)
        if sent and sent[-1]["role"] == role:
            sent[-1]["content"] += blocks
        elif blocks:
            sent.append({"role": role, "content": blocks})
    for each in sent:
        # On hosts that copy the protocol, some chat templates garble text that comes as a block.
        if [block["type"] for block in each["content"]] == ["text"]:
            each["content"] = each["content"][0]["text"]
    return sent


def _tool_result(message: Message) -> Block:
    result: Block = {"type": "tool_result", "tool_use_id": message.tool_call_id}
    if not message.is_error:
        content = message.content if isinstance(message.content, str) else content_blocks(message.content)
        return result | {"content": content}
    # The API takes only text as an error, and refuses none. It would refuse every later turn too.
    return result | {"content": message.text.strip() or "The tool failed.", "is_error": True}


def _outline(block: Block) -> Block:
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
    outline = (message.provider_data or {}).get("anthropic", [])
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
