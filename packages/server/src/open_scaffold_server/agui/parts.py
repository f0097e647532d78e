"""A message's content, between AG-UI's parts and ours."""

from __future__ import annotations

import mimetypes
from typing import Any

from ag_ui import core as ui

from open_scaffold import File, Image, InvalidInput, Text
from open_scaffold_server.chats.messages import Content, attachment, content_of


def from_ui(content: str | list[Any]) -> Content:
    return content if isinstance(content, str) else content_of([*map(_our_part, content)])


def to_ui(content: Content) -> str | list[Any]:
    return content if isinstance(content, str) else [*map(_ui_part, content)]


def _our_part(part: Any) -> Text | Image | File:
    if isinstance(part, ui.TextPart):
        return Text(part.text)
    source = part.source
    if isinstance(source, ui.FileSource):
        raise InvalidInput("An attachment cannot be a provider's file id. Send its data or its URL.")
    url = f"data:{source.mime_type};base64,{source.value}" if isinstance(source, ui.DataSource) else source.value
    if isinstance(part, ui.ImagePart):
        return attachment(url, "image/*")
    if not (media_type := source.mime_type or mimetypes.guess_type(url)[0]):
        raise InvalidInput(f"The attachment {url!r:.80} needs a mimeType.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    return attachment(url, media_type, name if isinstance(name, str) else None)


def _ui_part(part: Text | Image | File) -> Any:
    if isinstance(part, Text):
        return ui.TextPart(text=part.text)
    head, is_encoded, data = part.url.partition(";base64,")
    source: ui.DataSource | ui.UrlSource
    if is_encoded and head.startswith("data:"):
        source = ui.DataSource(value=data, mime_type=head.removeprefix("data:"))
    else:
        source = ui.UrlSource(value=part.url, mime_type=part.media_type if isinstance(part, File) else None)
    if isinstance(part, Image):
        return ui.ImagePart(source=source)
    kind = ui.AudioPart if part.media_type.startswith("audio/") else ui.DocumentPart
    return kind(source=source, metadata={"filename": part.name} if part.name else None)
