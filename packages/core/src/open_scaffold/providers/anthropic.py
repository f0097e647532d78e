"""Anthropic's Messages API."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from contextlib import AbstractAsyncContextManager
from typing import Any

from open_scaffold.domain.errors import ProviderError, ScaffoldError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.providers.anthropic_messages import Block, Conversation, content_blocks
from open_scaffold.providers.faults import REFUSES_THINKING, context_filled, host_error, refused, truncated
from open_scaffold.providers.hosted import NO_KEY, HostedProvider, Turn, tool_arguments
from open_scaffold.providers.hosts import ANTHROPIC, Host
from open_scaffold.providers.schemas import OutputFormat
from open_scaffold.services.provider import Stream

DEFAULT_MAX_TOKENS = 16_384
_MOST_UNIONS = 16
"""In a schema that the API is to enforce. It refuses a request with more."""
_MOST_PAUSES = 10
_LONG_SYSTEM = 2048
"""Characters. A shorter system prompt is too short for the API to cache by itself."""
_DELTA_FIELDS = {
    "text_delta": ("text",),
    "thinking_delta": ("thinking",),
    "signature_delta": ("signature",),
    "input_json_delta": ("partial_json",),
    "compaction_delta": ("content", "encrypted_content"),
}
_BILLED_APART = ("compaction", "advisor_message")
"""The iterations that a reply's own counts leave out."""
_WANTS_THINKING = re.compile(r"Expected `?thinking|must start with a thinking block")


class AnthropicProvider(HostedProvider):
    """Anthropic's Messages API. Keywords besides `api_key` and `base_url` go to `anthropic.AsyncAnthropic`."""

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

    @property
    def _host_rules(self) -> Host:
        return ANTHROPIC

    def _key_headers(self, client: Any, key: str) -> dict[str, str]:
        return dict(client.with_options(api_key=key).auth_headers)

    def _turn(self, request: ModelRequest, stream: Stream) -> Turn:
        return _MessagesTurn(request, stream, own_host=self.base_url == self._default_url)

    def _send(self, client: Any, body: dict[str, Any], **sdk_options: Any) -> AbstractAsyncContextManager[Any]:
        # The SDK walks each named argument, which is slow for a long history. `extra_body` overrides the empty one.
        named = {name: body.pop(name) for name in ("model", "max_tokens", "stream")}
        response: AbstractAsyncContextManager[Any] = client.messages.with_streaming_response.create(
            **named, messages=[], extra_body=body, **sdk_options
        )
        return response


class _MessagesTurn(Turn):
    def __init__(self, request: ModelRequest, stream: Stream, *, own_host: bool) -> None:
        self._request = request
        self._stream = stream
        self._own_host = own_host
        self._format = None if request.output_schema is None else OutputFormat.of(request.output_schema)
        self._conversation: Conversation
        self._afresh = False
        self._left_out: set[str] = set()
        """The fields of the body that the host has refused."""
        self._finished: list[Block] = []
        """The blocks of the responses that have ended. There are several responses where the host pauses."""
        self._blocks: dict[int, Block] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._accounts: list[dict[str, Any]] = [{"usage": {}}]
        """One for each response."""
        self._stop: dict[str, Any] = {}

    def body(self, options: dict[str, Any]) -> dict[str, Any]:
        request = self._request
        budget = (options.get("thinking") or {}).get("budget_tokens", 0)
        body = {"model": request.model_name, "max_tokens": DEFAULT_MAX_TOKENS + budget}
        body |= {"cache_control": {"type": "ephemeral"}, **options}
        body["system"] = _joined(options.get("system"), self._ask_for_format(body))
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ] + list(options.get("tools") or ())
        setting = [body.get(name) for name in ("model", "system", "tools")]
        self._conversation = Conversation(request.messages, setting, afresh=self._afresh)
        if self._finished and (container := self._stop.get("container")):
            body.setdefault("container", container["id"])
        body = {name: value for name, value in body.items() if value is not None and name not in self._left_out}
        if "cache_control" in body and isinstance(system := body.get("system"), str) and len(system) >= _LONG_SYSTEM:
            # The request's own mark serves its later turns. This one serves other prompts of the same agent.
            body["system"] = [{"type": "text", "text": system, "cache_control": body["cache_control"]}]
        return body | {"messages": self._conversation.messages(self._finished), "stream": True}

    def read_event(self, data: str) -> None:
        event = json.loads(data)
        match event.get("type", "error"):
            case "message_start":
                if model := event["message"].get("model"):
                    self._accounts[-1]["model"] = model
                self._count(event["message"].get("usage"))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] in ("text", "thinking"):
                    self._add(event["index"], block["type"], block.get(block["type"], ""))
            case "content_block_delta":
                for field in _DELTA_FIELDS.get(event["delta"]["type"], ()):
                    self._add(event["index"], field, event["delta"].get(field))
            case "message_delta":
                self._count(event.get("usage"))
                self._stop = event["delta"]
                self.ended = bool(self._stop.get("stop_reason"))
            case "message_stop":
                self.ended = True
            case "error":
                raise host_error(self._request.model, None, event)

    def gives_way_to(self, refusal: ScaffoldError) -> bool:
        if refusal.code != "INVALID_REQUEST" or self._blocks:
            return False
        if _WANTS_THINKING.search(refusal.message):
            # Older models cannot go on thinking in a tool loop whose last turn has no thinking.
            return self._leave_out("thinking")
        if REFUSES_THINKING.search(refusal.message) and self._conversation.has_thinking:
            self._afresh = True
            return True
        is_ours = "cache_control" not in self._request.options
        return is_ours and "cache_control" in refusal.message and self._leave_out("cache_control")

    def goes_on(self) -> bool:
        """The API pauses a long run of its own tools, and continues when it is sent the reply so far."""
        for (index, field), pieces in self._pieces.items():
            block = self._blocks.setdefault(index, {"type": "text"})
            if field == "partial_json":
                block["input"] = tool_arguments("".join(pieces))
            else:
                block[field] = "".join(pieces)
        self._finished += [block for _, block in sorted(self._blocks.items())]
        self._blocks.clear()
        self._pieces.clear()
        if self._stop.get("stop_reason") != "pause_turn" or len(self._accounts) > _MOST_PAUSES:
            return False
        self._accounts.append({"usage": {}})
        self._stop["stop_reason"], self.ended = None, False
        return True

    def reply(self) -> Reply:
        self._check_stop_reason()
        text = "".join(block.get("text", "") for block in self._finished if block["type"] == "text")
        calls = [
            ToolCall(block["name"], block.get("input", {}), block.get("id", ""))
            for block in self._finished
            if block["type"] == "tool_use"
        ]
        return Reply(
            self._format.restore(text) if self._format and not calls else text,
            calls,
            self.usage,
            self._conversation.provider_data(self._finished),
        )

    def _ask_for_format(self, body: dict[str, Any]) -> str | None:
        """Puts the output's schema in `body` where the host can enforce it, and gives the system prompt."""
        from anthropic import transform_schema

        request, output = self._request, self._format
        if output is None:
            return request.system
        # On a host that serves other models in this protocol, a format may leave no way to call a tool.
        bars_tools = request.tools and not (self._own_host or "claude" in request.model_name)
        enforced = output.strict and not output.recursive and output.unions <= _MOST_UNIONS and not bars_tools
        if enforced:
            schema = {"type": "json_schema", "schema": transform_schema(output.schema)}
            body["output_config"] = {**(body.get("output_config") or {}), "format": schema}
        # Another host that speaks this protocol may ignore the format.
        return request.system if enforced and self._own_host else output.system_with_schema(request.system)

    def _leave_out(self, field: str) -> bool:
        is_new = field not in self._left_out
        self._left_out.add(field)
        return is_new

    def _add(self, index: int, field: str, piece: str | None) -> None:
        if piece:
            self._pieces[index, field].append(piece)
            if field in ("text", "thinking"):
                self._stream(StreamChunk("text" if field == "text" else "thinking", piece))

    def _count(self, counts: dict[str, Any] | None) -> None:
        """Each count is a running total, and an event may leave some out."""
        self._accounts[-1]["usage"] |= {name: count for name, count in (counts or {}).items() if count is not None}
        self.bills = [bill for account in self._accounts if account["usage"] for bill in _bills(account)]
        self.usage = sum((usage_of(bill["usage"]) for bill in self.bills), Usage()) if self.bills else None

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
                raise ProviderError("TRUNCATED", f"{model!r} kept pausing in its own tools. Ask for less at once.")


def usage_of(counts: dict[str, Any]) -> Usage:
    """Anthropic counts fresh, cached and newly cached input apart."""
    read, written = counts.get("cache_read_input_tokens") or 0, counts.get("cache_creation_input_tokens") or 0
    fresh = counts.get("input_tokens") or 0
    return Usage(fresh + read + written, counts.get("output_tokens") or 0, None, read, written)


def _bills(account: dict[str, Any]) -> list[dict[str, Any]]:
    """A response's own bill, and one for each piece of work that is billed apart, perhaps for another model."""
    return [account] + [
        account | {"usage": work} | ({"model": work["model"]} if work.get("model") else {})
        for work in account["usage"].get("iterations", ())
        if work.get("type") in _BILLED_APART
    ]


def _joined(option: str | list[Block] | None, own: str | None) -> str | list[Block] | None:
    """The option comes first, so that a cache mark in it holds while the agent's own text changes."""
    if option is None or isinstance(option, str):
        return "\n\n".join(text for text in (option, own) if text and text.strip()) or None
    return [*option, *content_blocks(own or "")]
