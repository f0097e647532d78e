"""How a request finds its recording, and what is said when it finds none."""

from __future__ import annotations

import difflib
import hashlib
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import msgspec

from open_scaffold.domain.errors import RecordingNotFound
from open_scaffold.domain.messages import ModelRequest
from open_scaffold.domain.transcripts import CUT, prompt_excerpt
from open_scaffold.engine.machine.histories import RunningHash
from open_scaffold.engine.models.replies import json_bytes
from open_scaffold.services.recorder import ProviderRecorder, RecordedPrompt

_SECRET = re.compile(
    r"api[-_]?key|secret|password|authorization|(auth|access|api|bearer)[-_]?token|headers$|^(env|token)$", re.I
)
_DIFF_LINES = 40
_DIFF_WIDTH = 200
_EXCERPT_LIMIT = 20_000


def key_and_size(request: ModelRequest, running: RunningHash) -> tuple[str, int]:
    """Of the JSON list of all that decides a reply, in a form that is the same in every process."""
    before = (request.model, request.system)
    after = (request.tools, request.output_schema, _public(request.options) if request.options else {})
    try:
        opening, closing = _sorted.encode(before)[:-1] + b",", b"," + _sorted.encode(after)[1:]
        digest, size = running.of(hashlib.sha256, _sorted, opening, request.messages, closing)
    except (UnicodeEncodeError, TypeError):
        encoded = _sorted.encode(msgspec.json.decode(json_bytes((*before, request.messages, *after))))
        digest, size = hashlib.sha256(encoded).hexdigest(), len(encoded)
    return digest[:16], size


async def not_recorded(
    recorder: ProviderRecorder, request: ModelRequest, key: str, *, replies: int
) -> RecordingNotFound:
    if replies:
        reason = f"It was recorded {replies} time(s), and this session sends it once more."
    else:
        prompts = (await recorder.list(request.agent)).value_or([]) or (await recorder.list()).value_or([])
        reason = _nearest(request, prompts) if prompts else "Nothing is recorded."
    return RecordingNotFound(
        f"No recorded reply for this prompt of agent {request.agent!r}. Record it with mode='auto' or mode='live'. "
        + reason,
        details={"key": key, "agent": request.agent, "model": request.model},
    )


def _nearest(request: ModelRequest, prompts: Sequence[RecordedPrompt]) -> str:
    text = prompt_excerpt(request, _EXCERPT_LIMIT)
    words = set(text.split())

    def likeness(prompt: RecordedPrompt) -> tuple[float, bool]:
        theirs = set(prompt.text.split())
        return len(words & theirs) / (len(words | theirs) or 1), prompt.model == request.model

    nearest = max(prompts, key=likeness)
    recorded, sent = nearest.text.splitlines(), text.splitlines()
    if nearest.text.startswith(CUT):
        sent = (CUT + _same_end(text, nearest.text.removeprefix(CUT))).splitlines()
    diff = list(
        difflib.unified_diff(
            [f"model: {nearest.model}", *recorded], [f"model: {request.model}", *sent], "recorded", "sent", lineterm=""
        )
    )
    if not diff:
        hidden = "earlier text, " if nearest.text.startswith(CUT) else ""
        return f"Recording {nearest.key} reads the same, so its {hidden}tools, output type, options or images differ."
    lines = [line if len(line) <= _DIFF_WIDTH else _shortened(line, diff) for line in diff[:_DIFF_LINES]]
    return "\n".join([f"The nearest is {nearest.key}:", *lines, *([CUT] if len(diff) > _DIFF_LINES else [])])


def _same_end(text: str, kept: str) -> str:
    """Only the end of a long prompt is recorded. This is `text` from where that end seems to begin."""
    opening, expected = kept[:80], max(0, len(text) - len(kept))
    places = {text.rfind(opening, 0, expected + len(opening)), text.find(opening, expected)} - {-1}
    return text[min(places, key=lambda place: abs(place - expected), default=expected) :]


def _shortened(line: str, diff: list[str]) -> str:
    """The part of a long line around where it departs from its counterpart."""
    other_side = {"-": "+", "+": "-"}.get(line[0])
    shared = [_shared_length(line, other) for other in diff[2:_DIFF_LINES] if other[0] == other_side]
    start = max(1, max(shared, default=0) - _DIFF_WIDTH // 2)
    stop = start + _DIFF_WIDTH
    return line[0] + (CUT if start > 1 else "") + line[start:stop] + (CUT if stop < len(line) else "")


def _shared_length(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(1, shorter) if one[index] != other[index]), shorter)


def _public(value: Any) -> Any:
    """Options without their secrets. An object with no JSON form, such as a callback, counts by its name."""
    if isinstance(value, Mapping):
        return {str(name): _public(inner) for name, inner in value.items() if not _SECRET.search(str(name))}
    if isinstance(value, list | tuple):
        return [_public(inner) for inner in value]
    if isinstance(value, PathLike):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    try:
        return _public(msgspec.to_builtins(value, order="deterministic"))
    except TypeError:
        return getattr(value, "__qualname__", type(value).__qualname__)


_sorted = msgspec.json.Encoder(order="deterministic")
