"""An agent's prompt, in the form that its `agent:started` holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace
from pyrsistent import PVector

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.edits import Edit
from open_scaffold.domain.errors import DefinitionError
from open_scaffold.domain.messages import Prompt
from open_scaffold.domain.prompt_text import decode_after, text_after
from open_scaffold.domain.prompts import as_messages, input_as_prompt, not_messages
from open_scaffold.domain.state import to_json
from open_scaffold.engine.machine.decisions import DecisionContext
from open_scaffold.engine.machine.open_calls import AgentCall
from open_scaffold.engine.machine.user_code import callback, setting

_ALWAYS_WHOLE = 512
"""A prompt of up to this many characters is logged whole, which is easier to read."""
_MUCH_NEW_TEXT = 8_192


def with_prompt(context: DecisionContext, call: AgentCall, started: ev.AgentStarted) -> ev.AgentStarted:
    given, system = _given(context.work(call), context.arguments(call), context.input(call))
    known = context.histories.of(call.name, call.item, len(given)).given
    last = context.cursor.prompts.get(call.name)
    kept = known.update(given, last.messages if last else [])
    if not known.texts:
        raise DefinitionError("prompt gave no messages.")
    rest = _checked(kept, known.texts, system)
    text = text_after(kept, known.texts, system)
    if last and (kept or len(text) > _ALWAYS_WHOLE) and _is_worthwhile(edits := last.edits_to(kept, text)):
        return replace(started, edits=edits)
    return replace(started, prompt=decode_after(0, known.texts, system) if kept else rest)


def _given(agent: Agent[Any], arguments: tuple[Any, ...], input: Any) -> tuple[list[Any], str | None]:
    """The messages, in any form that `as_messages` takes, and the system prompt."""
    given = setting("prompt", agent.prompt, *arguments)
    if input is not None:
        given = input_as_prompt(input) if given is None else [*as_messages(given), *as_messages(input_as_prompt(input))]
    elif agent.prompt is None:
        raise DefinitionError("it has no prompt, and was given no input. Give it one or the other.")
    system = setting("system", agent.system, *arguments)
    system = None if system is None else to_json(system, str, where="the system prompt")
    given = callback("prompt", list, given) if isinstance(given, Iterator | tuple | PVector) else given
    return given if isinstance(given, list) else as_messages(given), system


def _checked(kept: int, texts: Sequence[str], system: str | None) -> Prompt:
    """Making a `Message` checks nothing, so those after the first `kept` are read back."""
    try:
        return decode_after(kept, texts, system)
    except msgspec.ValidationError as error:
        if kept:
            _checked(0, texts, system)  # This error names the message by its place in the whole.
        raise not_messages(error) from None


def _is_worthwhile(edits: Sequence[Edit]) -> bool:
    """Much new text may be another history of this agent. Whole, an SQL store finds that it has most of it already."""
    copies = [edit[1] for edit in edits if not isinstance(edit, str)]
    copied, new = sum(copies), sum(len(edit) for edit in edits if isinstance(edit, str))
    return copied + new > _ALWAYS_WHOLE and max(copies, default=0) > 64 and new < max(copied, _MUCH_NEW_TEXT)
