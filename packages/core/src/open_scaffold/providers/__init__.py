"""Model adapters. Each is imported when it is first named, and its SDK when it is first called."""

from importlib import import_module
from typing import TYPE_CHECKING

from open_scaffold.domain.messages import ModelRequest, Reply, ToolActivity, ToolCall

__all__ = [
    "AnthropicProvider",
    "ClaudeCodeProvider",
    "FunctionProvider",
    "GLMProvider",
    "ModelRequest",
    "OllamaProvider",
    "OpenAIProvider",
    "Reply",
    "ToolActivity",
    "ToolCall",
]

_MODULES = {
    "AnthropicProvider": "anthropic",
    "ClaudeCodeProvider": "claude_code",
    "FunctionProvider": "function",
    "GLMProvider": "openai",
    "OllamaProvider": "openai",
    "OpenAIProvider": "openai",
}

if TYPE_CHECKING:
    from open_scaffold.providers.anthropic import AnthropicProvider
    from open_scaffold.providers.claude_code import ClaudeCodeProvider
    from open_scaffold.providers.function import FunctionProvider
    from open_scaffold.providers.openai import GLMProvider, OllamaProvider, OpenAIProvider
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]
