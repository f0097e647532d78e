"""Model adapters. Importing them loads no SDK."""

from open_scaffold.domain.messages import ModelRequest, Reply, ToolActivity, ToolCall
from open_scaffold.providers.anthropic import AnthropicProvider
from open_scaffold.providers.claude_code import ClaudeCodeProvider
from open_scaffold.providers.function import FunctionProvider
from open_scaffold.providers.openai import GLMProvider, OllamaProvider, OpenAIProvider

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
