"""Asking a question on the terminal. The wait can be cancelled, for when someone answers elsewhere."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from open_scaffold import AlreadyAnswered, InputRequest, InvalidAnswer, InvalidInput, Runtime
from open_scaffold_cli.answers import is_for_tool, label, option, read_answer, yes_or_no
from open_scaffold_cli.files import parse_json
from open_scaffold_cli.live.view import View
from open_scaffold_cli.output import json_text, styled
from open_scaffold_cli.text import brief, safe

T = TypeVar("T")

_HINTS = {"approval": "yes or no", "choice": "your choice", "freeform": "your answer", "form": "JSON"}
_FIELD_HINTS = {"string": "text", "boolean": "yes or no", "integer": "whole number", "number": "number"}
_TOOL_HINT = "yes, no, no: REASON, or other arguments as JSON"


class _Interrupted(Exception):
    """Ctrl-C, which is a key and no signal while a line is being edited."""


def can_ask(view: View) -> bool:
    return view.is_live and sys.stdin is not None and sys.stdin.isatty()


async def ask(view: View, runtime: Runtime, session_id: str, request: InputRequest) -> None:
    """Take an answer to a question that the view has shown, until one fits. Ctrl-D leaves the question open."""
    with view.still():
        try:
            await _Interview(view, request).until_accepted(runtime, session_id)
            return
        except EOFError:
            return
        except _Interrupted:
            signal.raise_signal(signal.SIGINT)
    await anyio.sleep_forever()  # the pause closes the question


class _Interview:
    def __init__(self, view: View, request: InputRequest) -> None:
        self._view = view
        self._request = request
        self._schema = request.schema or {}

    async def until_accepted(self, runtime: Runtime, session_id: str) -> None:
        request, answer = self._request, self._request.data
        while True:
            if request.type == "form" and self._resolved(self._schema).get("properties"):
                answer = await self._fields(self._schema, answer)
            else:
                hint = _TOOL_HINT if is_for_tool(request) else _HINTS[request.type]
                initial = json_text(answer, None) if request.type == "form" and answer is not None else ""
                answer = await self._line(hint, lambda text: read_answer(request, text), initial)
            try:
                with suppress(AlreadyAnswered):
                    await runtime.sessions.respond(session_id, answer, request.id)
                return
            except InvalidAnswer as misfit:
                self._refuse(misfit.message)

    async def _fields(self, schema: Mapping[str, Any], initial: Any) -> dict[str, Any]:
        schema = self._resolved(schema)
        given, answer = initial if isinstance(initial, dict) else {}, {}
        for name, declared in schema["properties"].items():
            field = _Field(self._resolved(declared), self._resolved, name in schema.get("required", ()))
            value = given.get(name, declared.get("default"))
            if about := declared.get("description"):
                self._view.print([styled((f"    {brief(about, 200)}", "dim"))])
            typed = await self._line(f"{name} ({field.hint})", field.read, field.spelling(value), keep=True)
            if typed:
                answer[name] = typed[0]
        return answer

    def _resolved(self, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        name = schema.get("$ref", "").rpartition("/")[2]
        resolved: Mapping[str, Any] = self._schema.get("$defs", {}).get(name, schema)
        return resolved

    async def _line(self, hint: str, read: Callable[[str], T], initial: str = "", keep: bool = False) -> T:
        from prompt_toolkit import PromptSession  # slow to import, and most runs ask nothing
        from prompt_toolkit.formatted_text import FormattedText
        from prompt_toolkit.output import create_output

        while True:
            session: PromptSession[str] = PromptSession(
                output=create_output(self._view.console.file),  # type: ignore[arg-type]
                erase_when_done=not keep,
                interrupt_exception=_Interrupted,
            )
            prompt = FormattedText([("ansibrightblack", f"    {safe(hint)} "), ("ansiyellow bold", "\u203a ")])
            text = await session.prompt_async(prompt, default=initial, handle_sigint=False, set_exception_handler=False)
            try:
                return read(text)
            except (InvalidAnswer, InvalidInput) as misfit:
                self._refuse(misfit.message)

    def _refuse(self, reason: str) -> None:
        self._view.print([styled((f"    {reason}", "red"))])


class _Field:
    """One property of a form: text as it is, yes or no, an option, and anything else as JSON."""

    def __init__(self, schema: Mapping[str, Any], resolve: Callable[[Any], Mapping[str, Any]], required: bool) -> None:
        branches = [resolve(each) for each in schema.get("anyOf", [schema])]
        kinds = [each for each in branches if each.get("type") != "null"]
        only = kinds[0] if len(kinds) == 1 else {}
        self._nullable, self._required = len(kinds) < len(branches), required
        self._options, self._type = only.get("enum"), only.get("type")
        kind = only.get("format") or _FIELD_HINTS.get(str(self._type), "JSON")
        self.hint = ", ".join(map(label, self._options)) if self._options else kind

    def spelling(self, value: Any) -> str:
        if value is None:
            return ""
        if self._type == "boolean":
            return "yes" if value else "no"
        return label(value) if self._type == "string" else json_text(value, None)

    def read(self, text: str) -> list[Any]:
        """The value, or none to leave the field out."""
        if not text.strip() and self._nullable:
            return [None]
        if self._type == "string" and not self._options:
            return [text]
        if not text.strip() and not self._required:
            return []
        if self._options:
            return [option(self._options, text)]
        if self._type in ("integer", "number"):
            return [self._number(text)]
        return [yes_or_no(text) if self._type == "boolean" else parse_json(text, "That")]

    def _number(self, text: str) -> float:
        try:
            return int(text) if self._type == "integer" else float(text)
        except ValueError:
            raise InvalidAnswer(f"{brief(text, 40)!r} is not a {self.hint}.") from None
