"""OpenAI's two protocols, and the hosts that copy them."""

from __future__ import annotations

import copy
import os
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar
from urllib.parse import urlsplit

from returns.result import Result

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.providers import hosts
from open_scaffold.providers.hosted import NO_KEY, HostedProvider, Turn
from open_scaffold.providers.openai.chat import ChatTurn
from open_scaffold.providers.openai.chat_messages import Keeper
from open_scaffold.providers.openai.options import need_chat
from open_scaffold.providers.openai.responses import ResponsesTurn
from open_scaffold.services.provider import Stream


class OpenAIProvider(HostedProvider):
    """The Responses API on OpenAI's own host, and Chat Completions on any other.

    `OpenAIProvider(api_key=, base_url=)`; other keywords go to `openai.AsyncOpenAI`.
    """

    _name = "openai"
    _sdk = "openai"
    _key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    _url_variable = "OPENAI_BASE_URL"
    _default_url = "https://api.openai.com/v1"
    _preset: ClassVar[hosts.Host | None] = None
    """The host, for a provider that has only one."""
    _speaks_responses = False

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        # Requests run side by side on different protocols, so each has a copy, which shares the connection.
        speaker = copy.copy(self)
        speaker._speaks_responses = self._uses_responses(request)
        return await HostedProvider.complete(speaker, request, stream)

    def _uses_responses(self, request: ModelRequest) -> bool:
        options = {**request.options, **(request.options.get("extra_body") or {})}
        return self._is_openai and hosts.OPENAI_RESPONSES.serves(request.model_name) and not need_chat(options)

    @property
    def _host_rules(self) -> hosts.Host:
        if self._speaks_responses:
            return hosts.OPENAI_RESPONSES if self._is_openai else hosts.COMPATIBLE_RESPONSES
        return self._preset or (hosts.OPENAI_CHAT if self._is_openai else hosts.COMPATIBLE)

    @property
    def _is_openai(self) -> bool:
        return f".{urlsplit(self.base_url).hostname}".endswith(".api.openai.com")

    def _new_client(self) -> Any:
        import openai

        key = self._key or NO_KEY
        arguments: dict[str, Any] = {"api_key": key, **self._client_options}
        if self._preset:
            # The SDK adds these from OPENAI_* variables, which are not meant for another company's host.
            custom = [
                line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            ]
            dropped = dict.fromkeys(filter(None, ["OpenAI-Organization", "OpenAI-Project", *custom]), openai.Omit())
            given = arguments.get("default_headers", {})
            arguments["default_headers"] = {**dropped, "Authorization": f"Bearer {key}", **given}
        client = openai.AsyncOpenAI(**arguments)
        _ = client.chat.completions, client.responses  # The SDK loads these on first use; here that is off the loop.
        return client

    def _turn(self, request: ModelRequest, stream: Stream) -> Turn:
        if self._speaks_responses:
            return ResponsesTurn(request, stream, self._host_rules)
        keeper = Keeper(self._preset.name) if self._preset else Keeper("openai", urlsplit(self.base_url).hostname)
        return ChatTurn(request, stream, self._host_rules, keeper)

    def _send(self, client: Any, body: dict[str, Any], **sdk_options: Any) -> AbstractAsyncContextManager[Any]:
        api, history = (client.responses, "input") if self._speaks_responses else (client.chat.completions, "messages")
        # The SDK walks each named argument, which is slow for a long history. `extra_body` overrides the empty one.
        named: dict[str, Any] = {name: body.pop(name) for name in ("model", "stream")} | {history: []}
        response: AbstractAsyncContextManager[Any] = api.with_streaming_response.create(
            **named, extra_body=body, **sdk_options
        )
        return response


class OpenAIResponsesProvider(OpenAIProvider):
    """The Responses API, on any host."""

    _name = "openai-responses"

    def _uses_responses(self, request: ModelRequest) -> bool:
        return True


class OpenAIChatProvider(OpenAIProvider):
    """Chat Completions, on any host."""

    _name = "openai-chat"

    def _uses_responses(self, request: ModelRequest) -> bool:
        return False


class OpenRouterProvider(OpenAIProvider):
    """The models behind OpenRouter, which says what each call costs."""

    _name = "openrouter"
    _key_variables = ("OPENROUTER_API_KEY",)
    _url_variable = "OPENROUTER_BASE_URL"
    _default_url = "https://openrouter.ai/api/v1"
    _preset = hosts.OPENROUTER
    reports_cost = True


class GLMProvider(OpenAIProvider):
    """Z.ai's GLM models."""

    _name = "glm"
    _key_variables = ("ZAI_API_KEY", "GLM_API_KEY")
    _url_variable = "GLM_BASE_URL"
    _default_url = "https://api.z.ai/api/paas/v4"
    _preset = hosts.GLM


class OllamaProvider(OpenAIProvider):
    """An Ollama server, by default the one on this machine."""

    _name = "ollama"
    _key_variables = ("OLLAMA_API_KEY",)
    _url_variable = "OLLAMA_HOST"
    _default_url = "127.0.0.1"
    _needs_key = False
    _preset = hosts.OLLAMA

    def _url_from_environment(self) -> str:
        """As for Ollama's own tools, the variable may leave out the scheme and the port."""
        url = super()._url_from_environment().rstrip("/").removesuffix("/v1")
        if "://" not in url:
            host, slash, path = url.partition("/")
            port = "" if host.rpartition("]")[2].count(":") else ":11434"
            url = f"http://{host}{port}{slash}{path}"
        return f"{url}/v1"
