"""A cursor's open questions and waiting messages. Both are immutable, oldest first, and found by id without a walk."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any

from open_scaffold.domain.events import InputMessage, InputRequested
from open_scaffold.domain.questions import InputRequest, Pending
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.sorted_maps import Line, SortedMap

_EMPTY: SortedMap[Any, Any] = SortedMap()
_NOBODY: Line[Any] = Line()


class Questions(Sequence[InputRequested]):
    __slots__ = ("_by_call", "_deadlines", "_line", "_numbers", "_pending", "_requests")
    stored_as = list[InputRequested]

    def __init__(
        self,
        line: Line[InputRequested] = _NOBODY,
        requests: SortedMap[int, InputRequest] = _EMPTY,
        numbers: SortedMap[str, int] = _EMPTY,
        by_call: SortedMap[tuple[str, int], None] = _EMPTY,
        deadlines: SortedMap[tuple[datetime, int], None] = _EMPTY,
    ) -> None:
        self._line, self._requests, self._numbers = line, requests, numbers
        self._by_call, self._deadlines = by_call, deadlines
        self._pending: Pending | None = None

    @classmethod
    def of(cls, questions: Iterable[InputRequested]) -> Questions:
        line = Line.of(questions)
        numbered = list(line.numbered.items())
        return cls(
            line,
            SortedMap.of({number: each.request for number, each in numbered}),
            SortedMap.of({each.id: number for number, each in numbered}),
            SortedMap.of({(_asker(each), number): None for number, each in numbered}),
            SortedMap.of({(each.deadline, number): None for number, each in numbered if each.deadline}),
        )

    def __len__(self) -> int:
        return self._numbers.size

    def __iter__(self) -> Iterator[InputRequested]:
        return iter(self._line)

    def __getitem__(self, index: int) -> InputRequested:  # type: ignore[override]
        return self._line[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Questions) and self._line == other._line

    def find(self, id: str) -> InputRequested | None:
        number = self._numbers.get(id)
        return None if number is None else self._line.numbered[number]

    def add(self, question: InputRequested) -> Questions:
        if question.id in self._numbers:
            return self.discard(question.id).add(question)
        number, deadline = self._line.next_number, question.deadline
        return Questions(
            self._line.append(question),
            self._requests.set(number, question.request),
            self._numbers.set(question.id, number),
            self._by_call.set((_asker(question), number), None),
            self._deadlines if deadline is None else self._deadlines.set((deadline, number), None),
        )

    def discard(self, id: str) -> Questions:
        if (number := self._numbers.get(id)) is None:
            return self
        question = self._line.numbered[number]
        return Questions(
            Line(self._line.numbered.remove(number)),
            self._requests.remove(number),
            self._numbers.remove(id),
            self._by_call.remove((_asker(question), number)),
            self._deadlines if question.deadline is None else self._deadlines.remove((question.deadline, number)),
        )

    @property
    def requests(self) -> list[InputRequest]:
        if self._pending is None:
            self._pending = Pending(self._requests.values())
        return self._pending

    @property
    def deadline(self) -> datetime | None:
        return first[0] if (first := self._deadlines.first) else None

    def due(self, now: datetime) -> list[InputRequested]:
        return self._in_order(takewhile(lambda key: key[0] <= now, self._deadlines))

    def asked_by(self, call_ids: Iterable[str]) -> list[InputRequested]:
        """Those of these calls, and of the children that they run."""
        return self._in_order(key for id in call_ids for key in self._keys_of(id))

    def _keys_of(self, call_id: str) -> Iterator[tuple[str, int]]:
        return takewhile(lambda key: key[0] == call_id, self._by_call.keys_from((call_id,)))

    def _in_order(self, keys: Iterable[tuple[Any, int]]) -> list[InputRequested]:
        return [self._line.numbered[number] for number in sorted(number for _, number in keys)]


def _asker(question: InputRequested) -> str:
    return ids.own_call(question.call or "")


class Messages(Sequence[InputMessage]):
    __slots__ = ("_ids", "_line")
    stored_as = list[InputMessage]

    def __init__(self, line: Line[InputMessage] = _NOBODY, ids: SortedMap[str, None] = _EMPTY) -> None:
        self._line, self._ids = line, ids

    @classmethod
    def of(cls, messages: Iterable[InputMessage]) -> Messages:
        line = Line.of(messages)
        return cls(line, SortedMap.of({message.id: None for message in line}))

    def __len__(self) -> int:
        return self._line.numbered.size

    def __iter__(self) -> Iterator[InputMessage]:
        return iter(self._line)

    def __getitem__(self, index: int) -> InputMessage:  # type: ignore[override]
        return self._line[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Messages) and self._line == other._line

    def has(self, id: str | None) -> bool:
        return id is not None and id in self._ids

    def append(self, message: InputMessage) -> Messages:
        return Messages(self._line.append(message), self._ids.set(message.id, None))

    def without_first(self) -> Messages:
        return Messages(self._line.without_first(), self._ids.discard(self[0].id))

    def pop(self) -> tuple[Messages, InputMessage]:
        """All but the latest, and the latest."""
        numbered, number = self._line.numbered, self._line.next_number - 1
        return Messages(Line(numbered.remove(number)), self._ids.discard(numbered[number].id)), numbered[number]
