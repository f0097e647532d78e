"""pydantic-ai's messages, stored as that library stores them. It is loaded already if one of them is in use."""

from __future__ import annotations

import copy
import sys
from typing import Any

import msgspec

from open_scaffold.domain.errors import describe
from open_scaffold.domain.state.codecs.codec import Codec, Json, Meter, Mode, TypeMismatch
from open_scaffold.domain.state.codecs.containers import ANY
from open_scaffold.domain.state.views.drafts import DRAFTERS

_MODULE = "pydantic_ai.messages"


def is_message(cls: type) -> bool:
    return cls.__module__ == _MODULE and cls.__name__ in ("ModelRequest", "ModelResponse")


class ModelMessage(Codec):
    stored_as = (dict,)

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.label = f"{cls.__name__} (an object)"
        self.classes = (cls,)
        self._adapter = sys.modules[_MODULE].ModelMessagesTypeAdapter
        # A message has no read-only form, so a recipe is given a copy, which is compared when it ends.
        DRAFTERS[cls] = lambda message, scope: copy.deepcopy(message)

    def affinity(self, data: Json) -> int:
        return 4 if isinstance(data, dict) and data.get("kind") == self.cls.kind else 0

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        message = value if isinstance(value, self.cls) else self._read(value)
        try:
            (data,) = self._adapter.dump_python([message], mode="json")
        except ValueError as error:
            raise TypeMismatch(f"pydantic-ai cannot store this message: {describe(error)}") from error
        return ANY.encode(data, depth, meter)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        return self._read(data)

    def _read(self, data: Json) -> Any:
        if not self.affinity(data):
            raise self.mismatch(data)
        try:
            return self._adapter.validate_json(msgspec.json.encode([data]))[0]
        except (ValueError, TypeError) as error:
            raise TypeMismatch(f"pydantic-ai cannot read this message: {describe(error)}") from error
