"""A phase's question as an event, and its logged answer as a value."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.answers import option_index
from open_scaffold.domain.definitions.human import Question
from open_scaffold.domain.definitions.work import resolve
from open_scaffold.domain.errors import DefinitionError
from open_scaffold.domain.questions import InputRequest
from open_scaffold.domain.state import json_schema, to_json
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import load_at, load_input, load_value, plain, store_each
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.decisions import Decision, DecisionContext

_REFUSED = "\n\nThe last answer was refused: "


def ask(
    context: DecisionContext, question: Question, refused: tuple[Any, str] | None = None, call: str | None = None
) -> Decision:
    """`refused` is an answer that fitted the schema but not the type's own checks, and why: it is asked again."""
    prompt = storable(str(context.callback("the question's prompt", resolve, question.prompt, context.state)))
    asked = ev.InputRequested(
        ids.question(context.cursor.origin, context.cursor.length), question.type, prompt, call=call
    )
    if question.type == "choice":
        asked = _with_options(context, question, asked)
    elif question.type == "form":
        initial = plain(
            context.callback("the form's initial", resolve, question.initial, context.state), "the form's initial"
        )
        asked = replace(asked, schema=_closed(json_schema(question.output)), data=initial)
    if refused is not None:
        asked = replace(asked, prompt=f"{prompt}{_REFUSED}{refused[1]}", data=refused[0])
    if question.timeout is not None:
        default = _default(context, question, asked)
        asked = replace(asked, deadline=context.now + timedelta(seconds=question.timeout), default=default)
    return Decision(asked)


def was_refused(request: InputRequest, answer: Any) -> bool:
    """Whether the question is being asked again because of this very answer."""
    return _REFUSED in request.prompt and request.data == plain(answer, "the answer")


def answer_value(
    context: DecisionContext, question: Question, asked: ev.InputRequested, response: ev.InputResponse
) -> Any:
    if asked.options is not None:
        index = option_index(asked.options, response.answer) or 0
        return load_at(asked.options, asked.shapes, index, context.workflow.known_types)
    if response.timed_out:  # The default was validated when the question was defined.
        return load_value(response.answer, None, question.output, (), "the default")
    return load_input(response.answer, response.shape, question.output, (), "the answer")


def _with_options(context: DecisionContext, question: Question, asked: ev.InputRequested) -> ev.InputRequested:
    given = context.callback("the question's options", lambda: list(resolve(question.options, context.state)))
    if not given:
        raise DefinitionError(
            f"In phase {context.cursor.phase!r}, the choice has no options, so nobody could answer it."
        )
    options, shapes = store_each(given, context.workflow.known_types, "an option")
    return replace(asked, options=options, shapes=shapes)


def _default(context: DecisionContext, question: Question, asked: ev.InputRequested) -> Any:
    if asked.options is None:
        return to_json(question.default, question.output, where="the default")
    default = plain(question.default, "the default")
    if option_index(asked.options, default) is None:
        raise DefinitionError(
            f"In phase {context.cursor.phase!r}, the default {default!r} is not one of {asked.options}."
        )
    return default


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """A misspelt field in an answer is refused, not dropped."""
    return {"additionalProperties": False, **schema} if "properties" in schema else schema
