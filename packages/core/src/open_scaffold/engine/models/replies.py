"""Whatever a provider gives, brought into the form that the log holds."""

from __future__ import annotations

import json
from collections.abc import Sequence
from enum import Enum
from functools import partial
from typing import Any

import msgspec

from open_scaffold.domain.errors import ProviderError, describe
from open_scaffold.domain.messages import Reply, StreamChunk, ToolActivity, ToolCall
from open_scaffold.domain.text import storable
from open_scaffold.domain.usage import Usage
from open_scaffold.domain.values import builtin_form
from open_scaffold.services.provider import Stream


def normalised(reply: Reply, key: str) -> Reply:
    """Raw text for the output, JSON for the rest, and an id for every tool call."""
    try:
        return Reply(
            "" if reply.output is None and reply.tool_calls else _raw_text(reply.output),
            _with_ids(reply.tool_calls, key),
            None if reply.usage is None else msgspec.convert(msgspec.to_builtins(reply.usage), Usage),
            None if reply.provider_data is None else _json_form(reply.provider_data),
            reply.turns,
            None if reply.model is None else storable(str(reply.model)),
        )
    except (TypeError, ValueError, AttributeError, RecursionError, msgspec.MsgspecError) as error:
        raise ProviderError(
            "INVALID_OUTPUT",
            f"The provider's reply cannot be stored ({describe(error)}). Give text or a value that has a JSON form, "
            "ToolCall objects for tool_calls, and a Usage for usage.",
        ) from error


def json_bytes(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        # msgspec refuses lone surrogates. The second pass turns NaN into null, as the first would have.
        text = storable(json.dumps(msgspec.to_builtins(value, enc_hook=_builtin), ensure_ascii=False))
        return _encoder.encode(json.loads(text))


class Tap:
    """Passes a reply's pieces on as they come, and keeps them for its recording."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._runs: list[tuple[StreamChunk, list[str]] | ToolActivity] = []
        self._text: list[str] = []

    def __call__(self, piece: StreamChunk | ToolActivity) -> None:
        if isinstance(piece, ToolActivity):
            piece = msgspec.json.decode(json_bytes(piece), type=ToolActivity)
            self._runs.append(piece)
        elif not piece.delta:
            return
        else:
            piece = StreamChunk(piece.type, storable(piece.delta))
            last = self._runs[-1] if self._runs else None
            if isinstance(last, tuple) and last[0].type == piece.type:
                last[1].append(piece.delta)
            else:
                self._runs.append((piece, [piece.delta]))
            if piece.type == "text":
                self._text.append(piece.delta)
        self._stream(piece)

    def finish(self, text: str) -> list[StreamChunk | ToolActivity]:
        """Stream the text if the provider streamed none. Gives what playback must stream besides that text."""
        if not self._text:
            self(StreamChunk("text", text))
        activity = [
            run if isinstance(run, ToolActivity) else StreamChunk(run[0].type, "".join(run[1])) for run in self._runs
        ]
        if activity and activity[-1] == StreamChunk("text", text) and "".join(self._text) == text:
            activity.pop()
        return activity


def _raw_text(output: Any) -> str:
    if isinstance(output, str) and not isinstance(output, Enum):
        return storable(str(output))
    return json_bytes(output).decode()


def _with_ids(calls: Sequence[ToolCall], key: str) -> list[ToolCall]:
    """A made id comes from the request's key, so that the prompts after it are the same on every run."""
    by_id: dict[str, ToolCall] = {}
    for index, call in enumerate(calls):
        id = storable(call.id) if call.id and call.id not in by_id else f"call_{key[:12]}_{index}"
        by_id[id] = ToolCall(storable(call.name), _arguments(call.arguments), id)
    return list(by_id.values())


def _arguments(arguments: Any) -> dict[str, Any] | str:
    if isinstance(arguments, str):
        try:
            return msgspec.json.decode(storable(arguments), type=dict[str, Any])
        except msgspec.DecodeError:
            return storable(arguments)
    plain = _json_form(arguments)
    return plain if isinstance(plain, dict) else _raw_text(plain)


def _json_form(value: Any) -> Any:
    return msgspec.json.decode(json_bytes(value))


# A model writes a record under its aliases, so a scripted one must too.
_builtin = partial(builtin_form, by_alias=True)
_encoder = msgspec.json.Encoder(enc_hook=_builtin)
