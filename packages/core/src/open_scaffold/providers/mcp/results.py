"""What a model is told of an MCP tool's result."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

import mcp_types as types
import msgspec

from open_scaffold.domain.errors import ToolError
from open_scaffold.domain.messages import File, Image, Part, Text
from open_scaffold.engine.models.server_additions import DATA_LABEL, RESOURCE_LABEL, left_out

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FILE_TYPES = ("application/pdf", "audio/", "text/")


def content_of(result: types.CallToolResult) -> list[Part] | str:
    parts = [part for block in result.content for part in _parts(block)]
    if (data := result.structured_content) is not None:
        encoded = msgspec.json.encode(data).decode()
        if not parts:
            parts = [Text(encoded)]
        elif not _repeats(data, encoded, parts):
            parts.append(Text(f"{DATA_LABEL}{encoded}]"))
    text = "\n".join(part.text for part in parts if isinstance(part, Text))
    if result.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    return text if all(isinstance(part, Text) for part in parts) else parts


def _parts(block: types.ContentBlock) -> list[Part]:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return [Text(text)]
        case types.ResourceLink():
            return [Text(f"[Resource {block.name}: {block.uri}]")]
        case types.ImageContent() | types.AudioContent():
            if attachment := _attachment(block.mime_type, block.data, None):
                return [attachment]
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            name = unquote(resource.uri.partition("?")[0].rpartition("/")[2])
            if attachment := _attachment(resource.mime_type or "", resource.blob, name or None):
                return [Text(f"{RESOURCE_LABEL}{resource.uri}]"), attachment]
    return [left_out(block.type)]


def _attachment(mime_type: str, base64: str, name: str | None) -> Image | File | None:
    media_type = mime_type.partition(";")[0].strip().lower()
    url = f"data:{media_type};base64,{base64}"
    if media_type in _IMAGE_TYPES:
        return Image(url)
    return File(url, media_type, name) if media_type.startswith(_FILE_TYPES) else None


def _repeats(data: Any, encoded: str, parts: list[Part]) -> bool:
    """Most servers send their data twice, as the protocol advises, and the model should pay for it once."""
    if any(part.url.partition(",")[2] in encoded for part in parts if not isinstance(part, Text)):
        return True
    texts = [part.text for part in parts if isinstance(part, Text)]
    if any(_spells(text, data) for text in texts):
        return True
    # Servers wrap what is no object, as in {"result": 3}, and give each item of a list a block of its own.
    if not isinstance(data, dict) or len(data) != 1:
        return False
    (value,) = data.values()
    if any(_spells(text, value) for text in texts):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(_spells, texts, value))


def _spells(text: str, value: Any) -> bool:
    try:
        return bool(value in (text, {"type": "text", "text": text}) or msgspec.json.decode(text) == value)
    except (ValueError, RecursionError):
        return False
