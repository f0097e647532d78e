"""OpenAI's Chat Completions API, and the hosts that copy it."""

from __future__ import annotations

import json
import os
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar
from urllib.parse import urlsplit

import attrs

from open_scaffold.domain.errors import ProviderError
from open_scaffold.domain.messages import Image, Message, ModelRequest, Reply, StreamChunk, Text, ToolCall, ToolSpec
from open_scaffold.domain.usage import Usage
from open_scaffold.providers.faults import context_filled, host_error, refused, truncated
from open_scaffold.providers.hosted import NO_KEY, HostedProvider, Turn, tool_arguments
from open_scaffold.providers.schemas import OutputFormat, with_root_inlined
from open_scaffold.services.provider import Stream


class OpenAIProvider(HostedProvider):
    """`OpenAIProvider(api_key=, base_url=)`; other keywords go to `openai.AsyncOpenAI`."""

    _name = "openai"
    _sdk = "openai"
    _key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    _url_variable = "OPENAI_BASE_URL"
    _default_url = "https://api.openai.com/v1"
    _takes_schemas: ClassVar[bool] = True
    """False for a host that has JSON mode only."""

    def _new_client(self) -> Any:
        import openai

        key = self._key or NO_KEY
        arguments: dict[str, Any] = {"api_key": key, **self._client_options}
        if self._name != "openai":
            # The SDK adds these from OPENAI_* variables, which are not meant for another company's host.
            custom = [
                line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            ]
            dropped = dict.fromkeys(filter(None, ["OpenAI-Organization", "OpenAI-Project", *custom]), openai.Omit())
            given = arguments.get("default_headers", {})
            arguments["default_headers"] = {**dropped, "Authorization": f"Bearer {key}", **given}
        client = openai.AsyncOpenAI(**arguments)
        _ = client.chat.completions  # The SDK loads this on first use; here that is off the event loop.
        return client

    def _turn(self, request: ModelRequest, stream: Stream) -> Turn:
        return _ChatTurn(self, request, stream)

    def _send(self, client: Any, body: dict[str, Any], **sdk_options: Any) -> AbstractAsyncContextManager[Any]:
        named = {name: body.pop(name) for name in ("model", "messages", "stream")}
        response: AbstractAsyncContextManager[Any] = client.chat.completions.with_streaming_response.create(
            **named, extra_body=body, **sdk_options
        )
        return response


class GLMProvider(OpenAIProvider):
    """Z.ai's GLM models."""

    _name = "glm"
    _key_variables = ("ZAI_API_KEY", "GLM_API_KEY")
    _url_variable = "GLM_BASE_URL"
    _default_url = "https://api.z.ai/api/paas/v4"
    _takes_schemas = False


class OllamaProvider(OpenAIProvider):
    """An Ollama server, by default the one on this machine."""

    _name = "ollama"
    _key_variables = ("OLLAMA_API_KEY",)
    _url_variable = "OLLAMA_HOST"
    _default_url = "127.0.0.1"
    _needs_key = False

    def _url_from_environment(self) -> str:
        """As for Ollama's own tools, the variable may leave out the scheme and the port."""
        url = super()._url_from_environment().rstrip("/").removesuffix("/v1")
        if "://" not in url:
            host, slash, path = url.partition("/")
            port = "" if host.rpartition("]")[2].count(":") else ":11434"
            url = f"http://{host}{port}{slash}{path}"
        return f"{url}/v1"


@attrs.define
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = attrs.field(factory=list)
    extra_content: Any = None


class _ChatTurn(Turn):
    def __init__(self, provider: OpenAIProvider, request: ModelRequest, stream: Stream) -> None:
        self._provider = provider
        self._request = request
        self._stream = stream
        schema = request.output_schema
        self._format = None if schema is None else OutputFormat.of(schema, strict=provider._takes_schemas)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_PartialCall] = []
        self._call_at: dict[int | None, _PartialCall] = {}
        self._finish_reason: str | None = None

    def body(self, options: dict[str, Any]) -> dict[str, Any]:
        request, system = self._request, self._request.system
        body = {"model": request.model_name, "stream_options": {"include_usage": True}, **options}
        if "max_tokens" in body and f".{urlsplit(self._provider.base_url).hostname}".endswith(".api.openai.com"):
            # OpenAI's reasoning models refuse the older name, and some other hosts know only that.
            body["max_completion_tokens"] = body.pop("max_tokens")
        if output := self._format:
            schema = {"name": "output", "schema": output.schema, "strict": output.strict}
            by_schema = {"type": "json_schema", "json_schema": schema}
            body.setdefault("response_format", by_schema if self._provider._takes_schemas else {"type": "json_object"})
            if not output.strict or body["response_format"] is not by_schema:
                system = output.told(system)
        if request.tools:
            body["tools"] = [*map(_tool, request.tools), *options.get("tools", ())]
        messages = [{"role": "system", "content": system}] if system else []
        body |= {"messages": messages + _messages(request.messages, self._provider._name), "stream": True}
        return {name: value for name, value in body.items() if value is not None}

    def take(self, data: str) -> None:
        if data == "[DONE]":
            self.ended = True
            return
        chunk = json.loads(data)
        if counts := chunk.get("usage"):
            self.usage = _usage(counts)
        if chunk.get("error"):
            # OpenRouter reports a reply that reached its limit twice: by the finish reason, then as an error.
            model = self._request.model
            raise truncated(model) if self._finish_reason == "length" else host_error(model, None, chunk)
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._take_delta(choice.get("delta") or {})
                if reason := choice.get("finish_reason"):
                    self._finish_reason, self.ended = reason, True

    def reply(self) -> Reply:
        model = self._request.model
        if self._refusal or self._finish_reason in ("content_filter", "sensitive"):
            raise refused(model, "".join(self._refusal) or "the host's content filter stopped the reply")
        if self._finish_reason == "length":
            raise truncated(model)
        if self._finish_reason == "model_context_window_exceeded":
            raise context_filled(model)
        if self._finish_reason in ("error", "network_error", "insufficient_system_resource"):
            raise ProviderError("NETWORK", f"The host of {model!r} failed in the middle of the reply.")
        calls = [ToolCall(call.name, tool_arguments("".join(call.arguments)), call.id) for call in self._calls]
        text = "".join(self._text)
        # Hosts that send these want them back for as long as the tool calls go on. Gemini signs each call.
        kept: dict[str, Any] = {"reasoning_content": "".join(self._reasoning)} if self._reasoning else {}
        if any(call.extra_content for call in self._calls):
            kept["extra_content"] = [call.extra_content for call in self._calls]
        return Reply(
            self._format.restore(text) if self._format and not calls else text,
            calls,
            self.usage,
            {self._provider._name: kept} if calls and kept else None,
        )

    def _take_delta(self, delta: dict[str, Any]) -> None:
        if thinking := delta.get("reasoning_content") or delta.get("reasoning"):
            self._stream(StreamChunk("thinking", thinking))
            if delta.get("reasoning_content"):
                self._reasoning.append(thinking)
        if text := delta.get("content"):
            self._text.append(text)
            self._stream(StreamChunk("text", text))
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        for piece in delta.get("tool_calls") or ():
            call = self._call_at.get(piece.get("index"))
            # Some hosts give every call the same index, or none, so a new id also begins a call.
            if call is None or (piece.get("id") and call.id and piece["id"] != call.id):
                call = self._call_at[piece.get("index")] = _PartialCall()
                self._calls.append(call)
            function = piece.get("function") or {}
            call.id = piece.get("id") or call.id
            call.extra_content = piece.get("extra_content") or call.extra_content
            call.name = function.get("name") or call.name
            call.arguments.append(_json_text(function.get("arguments") or ""))


def _usage(counts: dict[str, Any]) -> Usage:
    cached = counts.get("prompt_tokens_details") or {}
    return Usage(
        counts.get("prompt_tokens") or 0,
        counts.get("completion_tokens") or 0,
        cache_read_tokens=cached.get("cached_tokens") or 0,
        cache_write_tokens=cached.get("cache_write_tokens") or 0,
    )


def _tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": with_root_inlined(tool.parameters)}
    return {"type": "function", "function": function}


def _messages(messages: list[Message], provider: str) -> list[dict[str, Any]]:
    sent: list[dict[str, Any]] = []
    images: list[Text | Image] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if message.role == "assistant":
            sent.append(_assistant(message, dict((message.provider_data or {}).get(provider, {}))))
        elif message.role == "tool":
            sent.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text})
            # A tool's message can hold only text, so its images follow the turn's last result.
            if not isinstance(message.content, str):
                shown = [part for part in message.content if isinstance(part, Image)]
                images += [Text(f"From tool call {message.tool_call_id}:"), *shown] if shown else []
            if images and (following is None or following.role != "tool"):
                sent.append({"role": "user", "content": _content(images)})
                images = []
        else:
            sent.append({"role": message.role, "content": _content(message.content)})
    return sent


def _assistant(message: Message, kept: dict[str, Any]) -> dict[str, Any]:
    if not message.tool_calls:
        return {"role": "assistant", "content": message.text}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _sent_arguments(call)}}
        for call in message.tool_calls
    ]
    for call, extra in zip(calls, kept.pop("extra_content", ()), strict=False):
        if extra:
            call["extra_content"] = extra
    return {"role": "assistant", "content": message.text or None, "tool_calls": calls, **kept}


def _sent_arguments(call: ToolCall) -> str:
    """Some hosts refuse a history whose arguments are not a JSON object."""
    return _json_text(call.arguments if isinstance(call.arguments, dict) else {"INVALID_JSON": call.arguments})


def _content(content: str | list[Text | Image]) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": part.url}}
        for part in content
    ]


def _json_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
