"""Model adapters. Each is imported when it is first named, and its SDK when it is first called."""

from typing import TYPE_CHECKING

from open_scaffold.domain.messages import ModelRequest, Reply, ToolActivity, ToolCall

__all__ = [
    "AnthropicProvider",
    "ClaudeCodeProvider",
    "FunctionProvider",
    "GLMProvider",
    "ModelRequest",
    "OllamaProvider",
    "OpenAIChatProvider",
    "OpenAIProvider",
    "OpenAIResponsesProvider",
    "OpenRouterProvider",
    "PydanticAIProvider",
    "Reply",
    "ToolActivity",
    "ToolCall",
]

if TYPE_CHECKING:
    from open_scaffold.providers.anthropic import AnthropicProvider
    from open_scaffold.providers.bridge.provider import PydanticAIProvider
    from open_scaffold.providers.claude_code import ClaudeCodeProvider
    from open_scaffold.providers.function import FunctionProvider
    from open_scaffold.providers.openai import (
        GLMProvider,
        OllamaProvider,
        OpenAIChatProvider,
        OpenAIProvider,
        OpenAIResponsesProvider,
        OpenRouterProvider,
    )
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    import lazy_loader

    __getattr__, _, _lazy = lazy_loader.attach(
        __name__,
        submod_attrs={
            "anthropic": ["AnthropicProvider"],
            "bridge.provider": ["PydanticAIProvider"],
            "claude_code": ["ClaudeCodeProvider"],
            "function": ["FunctionProvider"],
            "openai": [
                "GLMProvider",
                "OllamaProvider",
                "OpenAIChatProvider",
                "OpenAIProvider",
                "OpenAIResponsesProvider",
                "OpenRouterProvider",
            ],
        },
    )

    def __dir__() -> list[str]:
        return [*{*globals(), *_lazy}]
