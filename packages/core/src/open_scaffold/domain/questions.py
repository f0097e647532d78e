"""Questions for people, and their answers."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

import msgspec

QuestionType = Literal["approval", "choice", "freeform", "form"]


class InputRequest(msgspec.Struct, frozen=True, rename="camel"):
    """An open question.

    For a form, `schema` describes the answer and `data` holds its initial value. For a tool's approval,
    `data` is `{"tool", "arguments"}` and `schema` describes the arguments.
    """

    id: str
    type: QuestionType
    prompt: str
    options: list[Any] | None = None
    schema: dict[str, Any] | None = None
    data: Any = None
    deadline: datetime | None = None


class Pending(list[InputRequest]):
    """The engine's own list of a session's open questions. It never changes, so a store can encode it just once."""

    packed: bytes | None = None


class Approve(msgspec.Struct, frozen=True, tag_field="decision", tag="approve", forbid_unknown_fields=True):
    """Lets a tool run, with `arguments` laid over the model's."""

    arguments: dict[str, Any] | None = None


class Deny(msgspec.Struct, frozen=True, tag_field="decision", tag="deny", forbid_unknown_fields=True):
    """Keeps a tool from running. The model is told the reason."""

    reason: str = ""
