"""Answers that a test gives in the place of a person."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from open_scaffold import InputRequest

Script = Iterable[Any] | Callable[[InputRequest], Any]


class ScriptedAnswers:
    """An observer that answers from a list, in the order asked, or from a function of the question.

    `None`, like the end of the list, leaves a question open. `asked` holds the questions so far.
    """

    def __init__(self, script: Script) -> None:
        if isinstance(script, str | bytes | Mapping) or not (callable(script) or isinstance(script, Iterable)):
            raise TypeError(f"Give a list of answers, such as [{script!r}], or a function of the question.")
        self.asked: list[InputRequest] = []
        self._script = script if callable(script) else iter(script)

    def input_requested(self, request: InputRequest) -> Any:
        """Note the question in `asked`, and return the script's next answer."""
        self.asked.append(request)
        return self._script(request) if callable(self._script) else next(self._script, None)
