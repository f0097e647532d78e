"""Durability for an existing pydantic-ai agent. It needs the `pydantic-ai` extra."""

from open_scaffold.pydantic_ai.durability import ScaffoldDurability

__all__ = ["ScaffoldDurability"]
