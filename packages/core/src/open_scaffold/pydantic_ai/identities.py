"""The name and key by which a rerun knows each operation. Logs hold them, so a change strands waiting sessions."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_ai import RunContext
from pydantic_ai import durable_exec as ops
from pydantic_ai import messages as ai
from pydantic_core import to_jsonable_python

from open_scaffold.domain.text import shortened, storable

_FRESH_ON_EACH_RUN = frozenset(
    {"timestamp", "timing", "origin", "id", "run_id", "conversation_id", "tool_call_id", "enqueue_id"}
)
_LONGEST_SHOWN = 200


def identity(
    agent: str, operation: ops.DurableOperationId, journal_name: str, inputs: tuple[Any, ...]
) -> tuple[str, str]:
    """The key shows what is new in the operation, and digests the rest, so the log holds no history twice."""
    match operation:
        case ops.ModelRequestId():
            messages = inputs[1]
            newest = [_steady(getattr(part, "content", None)) for part in messages[-1].parts]
            return f"{agent}.model", _key(newest, messages)
        case ops.ToolsetCallToolId() | ops.ToolsetValidateToolArgumentsId():
            tool, arguments, run = inputs[:3]
            verb = "tool" if isinstance(operation, ops.ToolsetCallToolId) else "validate"
            return f"{agent}.{verb}.{tool}", _key(_steady(arguments), [arguments, _place(run)])
        case ops.CapabilityOperationId() if isinstance(inputs[-1], str | None):
            inputs = inputs[:-1]  # A workspace's operation ends with the id of the run.
    return journal_name.replace("__", "."), _key([], inputs)


def _place(run: RunContext[Any]) -> object:
    """Equal tool calls, in one reply or in runs side by side, must not swap their results."""
    reply = next((each for each in reversed(run.messages) if isinstance(each, ai.ModelResponse)), None)
    ids = [] if reply is None else [call.tool_call_id for call in reply.tool_calls]
    index = ids.index(run.tool_call_id) if run.tool_call_id in ids else None
    return [run, reply, reply and reply.provider_response_id, index]


def _key(shown: object, whole: object) -> str:
    digest = hashlib.blake2b(json.dumps(_steady(whole), sort_keys=True).encode(), digest_size=12).hexdigest()
    text = json.dumps(shown, sort_keys=True, ensure_ascii=False).replace('"', "'")
    return f"{storable(shortened(text, _LONGEST_SHOWN))} {digest}"


def _steady(value: Any) -> Any:
    """As JSON, without what pydantic-ai makes anew on each run. A user's own field called `timestamp` stays."""
    match value:
        case None | str() | int() | float():
            return value
        case bytes():
            return hashlib.blake2b(value, digest_size=12).hexdigest()
        case list() | tuple():
            return [_steady(each) for each in value]
        case set() | frozenset():
            return sorted((_steady(each) for each in value), key=repr)
        case Mapping():
            return {str(name): _steady(each) for name, each in value.items()}
        case RunContext():
            return _steady([value.prompt, value.run_step])
        case ai.ModelRequest():
            return _steady([value.instructions, value.parts])
        case ai.ModelResponse():
            return _steady(value.parts)
        case ops.ModelRequestContextProjection():
            return _steady(value.messages)
        case BaseModel():  # A default may come from a factory, such as that of a new id.
            return {name: _steady(each) for name, each in value if name in value.model_fields_set}
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return to_jsonable_python(value, fallback=lambda unknown: type(unknown).__name__)
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__module__.startswith("pydantic_ai."):
        # Empty fields are left out, so that one which a later pydantic-ai adds changes no key.
        fields = {name: each for name, each in fields.items() if name not in _FRESH_ON_EACH_RUN and each is not None}
    return _steady(fields)
