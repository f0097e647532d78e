"""What a server of tools adds to a request, and the same request without it.

Recordings of format 1 are keyed by requests that had no server's instructions, no data beside a result's text,
and no embedded resources or audio. Their tools' schemas also took no default from a pydantic `Field`, and nothing from
one that was itself a parameter's default.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.messages import File, Message, ModelRequest, Part, Text
from open_scaffold.engine.models.playback import Recordings
from open_scaffold.services.results import unwrap

DATA_LABEL = "[Structured content: "
RESOURCE_LABEL = "[Embedded resource: "
_DATA_LINE = re.compile(rf"\n{re.escape(DATA_LABEL)}.*")


def left_out(kind: str) -> Text:
    return Text(f"[Left out: {kind} content that a model cannot be sent.]")


async def request_to_send(
    recordings: Recordings, request: ModelRequest, tools: Collection[Tool], occurrence: Callable[[str], Awaitable[int]]
) -> ModelRequest:
    """The request with its servers' instructions, or its form in format 1 if only that has a reply to play."""
    notes = dict.fromkeys(tool.instructions for tool in tools if tool.instructions is not None)
    former = {tool.name: tool.schema_in_format_1 for tool in tools if tool.schema_in_format_1}
    if not notes and not former:
        return request
    whole = replace(request, system="\n\n".join(filter(None, [request.system, *notes])) or None)
    if recordings.mode == "live":
        return whole
    bare = replace(
        request,
        messages=[_bare(each) if each.role == "tool" else each for each in request.messages],
        tools=[replace(spec, parameters=former.get(spec.name, spec.parameters)) for spec in request.tools],
    )
    if bare == whole or unwrap(await recordings.recorder.load(recordings.key_of(whole))):
        return whole
    key = recordings.key_of(bare)
    recorded = unwrap(await recordings.recorder.load(key))
    return bare if recorded and await occurrence(key) < len(recorded) else whole


def _bare(result: Message) -> Message:
    if isinstance(result.content, str):
        return replace(result, content=_DATA_LINE.sub("", result.content))
    parts: list[Part] = []
    given = iter(result.content)
    for part in given:
        if isinstance(part, Text) and part.text.startswith(RESOURCE_LABEL):
            next(given, None)
            parts.append(left_out("resource"))
        elif isinstance(part, File) and part.media_type.startswith("audio/"):
            parts.append(left_out("audio"))
        elif not (isinstance(part, Text) and part.text.startswith(DATA_LABEL)):
            parts.append(part)
    bare = replace(result, content=parts)
    return replace(result, content=bare.text) if all(isinstance(part, Text) for part in parts) else bare
