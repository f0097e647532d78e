"""Model adapters. Importing them loads no SDK."""

from open_scaffold.domain.messages import ModelRequest, Reply, ToolCall
from open_scaffold.providers.function import FunctionProvider

__all__ = ["FunctionProvider", "ModelRequest", "Reply", "ToolCall"]
