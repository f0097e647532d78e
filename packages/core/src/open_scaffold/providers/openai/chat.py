"""One turn of Chat Completions, as OpenAI and the hosts that copy it stream it."""

from __future__ import annotations

import json
from typing import Any

import attrs

from open_scaffold.domain.errors import ProviderError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolSpec
from open_scaffold.domain.usage import Usage
from open_scaffold.providers.faults import context_filled, host_error, refused, truncated
from open_scaffold.providers.hosted import Turn, tool_arguments
from open_scaffold.providers.hosts import Host
from open_scaffold.providers.openai.chat_messages import Keeper, chat_messages
from open_scaffold.providers.openai.common import TOOL_OPTIONS, Asking, json_text, read_call
from open_scaffold.providers.openai.think_tags import ThinkTags
from open_scaffold.providers.schemas import OutputFormat
from open_scaffold.services.provider import Stream

_STREAMED_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}
"""The kinds of OpenRouter's `reasoning_details` that come in pieces, each with the field that grows."""


@attrs.define
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = attrs.field(factory=list)
    extra_content: Any = None

    def is_followed_by(self, id: str, name: str, arguments: str) -> bool:
        """Whether a piece begins another call. Some hosts give every call the same index, and some no id either."""
        if id and self.id:
            return id != self.id
        if name and self.name and name != self.name:
            return True
        if not (arguments.lstrip().startswith("{") and (so_far := "".join(self.arguments).strip()).endswith("}")):
            return False
        return isinstance(tool_arguments(so_far), dict)


class ChatTurn(Turn):
    flavor = "chat"

    def __init__(self, request: ModelRequest, stream: Stream, host: Host, keeper: Keeper) -> None:
        self._request = request
        self._stream = stream
        self._host = host
        self._keeper = keeper
        schema = request.output_schema
        self._format = None if schema is None else OutputFormat.of(schema, strict=host.takes_schemas)
        self._tags = ThinkTags(self._think, self._say)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._details: list[dict[str, Any]] = []
        self._refusal: list[str] = []
        self._calls: list[_PartialCall] = []
        self._call_at: dict[int | None, _PartialCall] = {}
        self._finish_reason: str | None = None
        self._bill: dict[str, Any] = {}

    def body(self, options: dict[str, Any]) -> dict[str, Any]:
        request, host, system = self._request, self._host, self._request.system
        body = {"model": request.model_name, "stream_options": {"include_usage": True}, **options}
        if "max_tokens" in body:
            body[host.token_limit] = body.pop("max_tokens")
        asking = Asking.of(request, host)
        if output := self._format:
            schema = {"name": "output", "schema": output.schema, "strict": output.strict}
            by_schema = {"type": "json_schema", "json_schema": schema}
            if asking.sends_format:
                body.setdefault("response_format", by_schema if host.takes_schemas else {"type": "json_object"})
            enforced = output.strict and body.get("response_format") is by_schema
            if asking.tells_schema or (asking.sends_format and not enforced):
                system = output.system_with_schema(system)
        if not asking.offers_tools:
            body |= dict.fromkeys(TOOL_OPTIONS)
        elif request.tools:
            body["tools"] = [*map(_tool, request.tools), *options.get("tools", ())]
        messages = [{"role": "system", "content": system}] if system else []
        body |= {"messages": messages + chat_messages(request, self._keeper), "stream": True}
        return {name: value for name, value in body.items() if value is not None}

    def read_event(self, data: str) -> None:
        if data == "[DONE]":
            self.ended = True
            return
        chunk = json.loads(data)
        if tier := chunk.get("service_tier"):
            self._bill["service_tier"] = tier
        if counts := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self.usage = _usage(counts)
            self._bill["usage"] = counts | {"completion_tokens": self.usage.output_tokens}
            self.bills = [self._bill]
        if chunk.get("error"):
            self._take_error(chunk)
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._take_delta(choice.get("delta") or {})
                if reason := choice.get("finish_reason"):
                    self._finish_reason, self.ended = reason, True

    def reply(self) -> Reply:
        self._tags.finish()
        model = self._request.model
        if self._refusal or self._finish_reason in ("content_filter", "sensitive"):
            raise refused(model, "".join(self._refusal) or "the host's content filter stopped the reply")
        if self._finish_reason in ("length", "model_length"):
            raise truncated(model)
        if self._finish_reason == "model_context_window_exceeded":
            raise context_filled(model)
        if self._finish_reason in ("error", "network_error", "insufficient_system_resource"):
            raise ProviderError("NETWORK", f"The host of {model!r} failed in the middle of the reply.")
        calls = [read_call(call.name, "".join(call.arguments), call.id) for call in self._calls]
        text = "".join(self._text)
        # Hosts that send these want them back. Gemini signs each call.
        signatures = [call.extra_content for call in self._calls]
        kept = {
            "reasoning_content": "".join(self._reasoning),
            "reasoning_details": self._details,
            "extra_content": any(signatures) and signatures,
        }
        return Reply(
            self._format.restore(text) if self._format and not calls else text,
            calls,
            self.usage,
            self._keeper.provider_data(kept),
        )

    def _take_error(self, chunk: dict[str, Any]) -> None:
        model, error = self._request.model, chunk["error"]
        if self._finish_reason == "length":
            # OpenRouter reports a reply that reached its limit twice: by the finish reason, then as an error.
            raise truncated(model)
        if not (isinstance(error, dict) and error.get("code") == "tool_use_failed"):
            raise host_error(model, None, chunk)
        # Groq checks a call itself. Passed on, a bad one gets the runtime's answer, from which the model can learn.
        match tool_arguments(error.get("failed_generation") or ""):
            case {"name": str(name), "arguments": arguments}:
                self._calls.append(_PartialCall(name=name, arguments=[json_text(arguments)]))
                self.ended = True
            case _:
                said = f"{model!r} made no usable tool call: {error.get('message')}"
                raise ProviderError("INVALID_OUTPUT", said, retryable=True)

    def _take_delta(self, delta: dict[str, Any]) -> None:
        details = delta.get("reasoning_details") or ()
        for detail in details:
            self._take_detail(detail)
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(reasoning)
        # A host may give the same thinking in more than one of these.
        in_details = "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
        self._think(reasoning or delta.get("reasoning") or in_details)
        self._take_content(delta.get("content") or "")
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        for piece in delta.get("tool_calls") or ():
            self._take_call(piece)

    def _take_content(self, content: str | list[dict[str, Any]]) -> None:
        """Mistral's reasoning models send a list of parts."""
        if isinstance(content, str):
            self._tags.feed(content)
            return
        for part in content:
            if part.get("type") == "thinking":
                thinking = part.get("thinking") or ""
                self._think(thinking if isinstance(thinking, str) else "".join(p.get("text", "") for p in thinking))
            else:
                self._tags.feed(part.get("text") or "")

    def _take_detail(self, piece: dict[str, Any]) -> None:
        """A signature holds for a whole block, so the block's pieces are joined before it goes back."""
        last = self._details[-1] if self._details else {}
        field = _STREAMED_DETAILS.get(piece.get("type", ""))
        if field and all(last.get(name) == piece.get(name) for name in ("type", "index")) and not last.get("signature"):
            joined = (last.get(field) or "") + (piece.get(field) or "")
            last |= {name: value for name, value in piece.items() if value} | {field: joined}
        else:
            self._details.append(piece)

    def _take_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        id, name = piece.get("id") or "", function.get("name") or ""
        arguments = "" if function.get("arguments") is None else json_text(function["arguments"])
        call = self._call_at.get(piece.get("index"))
        if call is None or call.is_followed_by(id, name, arguments):
            call = self._call_at[piece.get("index")] = _PartialCall(name=call.name if call else "")
            self._calls.append(call)
        call.id = id or call.id
        call.name = name or call.name
        call.extra_content = piece.get("extra_content") or call.extra_content
        call.arguments.append(arguments)

    def _think(self, thinking: str) -> None:
        if thinking:
            self._stream(StreamChunk("thinking", thinking))

    def _say(self, text: str) -> None:
        if text:
            self._text.append(text)
            self._stream(StreamChunk("text", text))


def _usage(counts: dict[str, Any]) -> Usage:
    cached = counts.get("prompt_tokens_details") or {}
    prompt = counts.get("prompt_tokens") or 0
    return Usage(
        prompt,
        # Gemini and xAI bill thinking as output, but count it only in the total.
        max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - prompt),
        _reported_cost(counts),
        cache_read_tokens=cached.get("cached_tokens") or counts.get("cached_tokens") or 0,
        cache_write_tokens=cached.get("cache_write_tokens") or 0,
    )


def _reported_cost(counts: dict[str, Any]) -> float | None:
    """On a key of the user's own, OpenRouter's `cost` is only its fee, and the model's host bills the rest."""
    if not isinstance(cost := counts.get("cost"), int | float):
        return None
    upstream = (counts.get("cost_details") or {}).get("upstream_inference_cost") if counts.get("is_byok") else None
    return float(cost + (upstream or 0))


def _tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
