"""The user's providers, and behind them the built-in ones."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from types import ModuleType

from returns.result import Failure, Result, Success

import open_scaffold.providers as adapters
from open_scaffold.domain.errors import ConfigError, ScaffoldError, suggest
from open_scaffold.services.provider import Provider
from open_scaffold.services.registry import ProviderStatus

BUILT_IN: Mapping[str, Callable[[], Provider]] = {
    "anthropic": lambda: adapters.AnthropicProvider(),
    "openai": lambda: adapters.OpenAIProvider(),
    "openai-responses": lambda: adapters.OpenAIResponsesProvider(),
    "openai-chat": lambda: adapters.OpenAIChatProvider(),
    "openrouter": lambda: adapters.OpenRouterProvider(),
    "glm": lambda: adapters.GLMProvider(),
    "ollama": lambda: adapters.OllamaProvider(),
    "claude-code": lambda: adapters.ClaudeCodeProvider(),
    "google": lambda: _clouds().Gemini(),
    "vertex": lambda: _clouds().Vertex(),
    "bedrock": lambda: _clouds().Bedrock(),
    "azure": lambda: _clouds().Azure(),
}
"""Functions, as naming an adapter imports it."""


class ProviderRegistryLive:
    """Looks for the whole model string, then its prefix, then a built-in provider, which it makes on first use."""

    def __init__(self, providers: Mapping[str, Provider]) -> None:
        for name, provider in providers.items():
            if isinstance(provider, type) or not callable(getattr(provider, "complete", None)):
                raise ConfigError(
                    f"providers[{name!r}] must be a Provider object, not {type(provider).__name__}. "
                    "Wrap a function in FunctionProvider(fn)."
                )
        self._given = {name.removesuffix(":"): provider for name, provider in providers.items()}
        self._made: dict[str, Provider] = {}

    def resolve(self, model: str) -> Result[Provider, ScaffoldError]:
        prefix = model.partition(":")[0]
        for known, name in ((self._given, model), (self._given, prefix), (self._made, prefix)):
            if name in known:
                return Success(known[name])
        if prefix not in BUILT_IN or ":" not in model:
            return Failure(self._unknown(model))
        provider = BUILT_IN[prefix]()
        if problems := _problems(provider):
            return Failure(problems[0])
        self._made[prefix] = provider
        return Success(provider)

    def status(self) -> list[ProviderStatus]:
        providers = {name: make() for name, make in BUILT_IN.items()} | self._made | self._given
        missing = {name: [problem.message for problem in _problems(provider)] for name, provider in providers.items()}
        return [ProviderStatus(name, not needs, needs) for name, needs in missing.items()]

    async def aclose(self) -> None:
        """Close the providers made here. Those that were given belong to the caller."""
        made, self._made = self._made, {}
        async with AsyncExitStack() as closing:
            for provider in made.values():
                if aclose := getattr(provider, "aclose", None):
                    closing.push_async_callback(aclose)

    def _unknown(self, model: str) -> ConfigError:
        prefix, colon, _ = model.partition(":")
        names = list(dict.fromkeys([*self._given, *BUILT_IN]))
        hint = suggest(prefix, names) if colon else f"Write it as 'PREFIX:NAME'. The prefixes are: {', '.join(names)}."
        return ConfigError(
            f"No provider for model {model!r}. {hint} Add your own with open_runtime(providers={{{prefix!r}: ...}}); "
            "PydanticAIProvider(model) makes one of any pydantic-ai model.",
            code="UNKNOWN_PROVIDER",
        )


def _clouds() -> ModuleType:
    return importlib.import_module("open_scaffold.providers.bridge.clouds")


def _problems(provider: Provider) -> list[ScaffoldError]:
    """A provider may have a `problems()` method that says what keeps it from working."""
    problems: Callable[[], list[ScaffoldError]] = getattr(provider, "problems", list)
    return problems()
