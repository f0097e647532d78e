"""Lists, dicts and sets that refuse writes and otherwise pass for ordinary ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

from open_scaffold.domain.errors import StateError

C = TypeVar("C", bound=type)

LIST_WRITES = (
    "__setitem__",
    "__delitem__",
    "__iadd__",
    "__imul__",
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "remove",
    "reverse",
    "sort",
)
DICT_WRITES = ("__setitem__", "__delitem__", "__ior__", "clear", "pop", "popitem", "setdefault", "update")
SET_WRITES = (
    "__iand__",
    "__ior__",
    "__isub__",
    "__ixor__",
    "add",
    "clear",
    "difference_update",
    "discard",
    "intersection_update",
    "pop",
    "remove",
    "symmetric_difference_update",
    "update",
)


def refuse_write(*_: object, **__: object) -> NoReturn:
    raise StateError(
        "State is read-only here. Change it through the draft that `update` receives, or work on a copy.deepcopy()."
    )


def replacing(names: Iterable[str], method: Callable[..., Any]) -> Callable[[C], C]:
    def decorate(cls: C) -> C:
        for name in names:
            setattr(cls, name, method)
        return cls

    return decorate


class StandIn:
    """The first base of each class that stands in for a user's record, so that their `__init_subclass__` never runs."""

    __slots__ = ()

    def __init_subclass__(cls, **options: object) -> None:
        pass


class StateList(list[Any]):
    """The layout that read-only and draft lists share, so that a draft turns read-only without a second copy."""

    __slots__ = ("_first", "_length", "_scope", "_touched")
    _first: Any
    _length: int
    _scope: Any
    _touched: set[int] | None

    def __new__(cls, *args: Any) -> Any:
        # `dataclasses.asdict` and its like rebuild a container with `type(value)(...)`.
        return list(*args)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class StateDict(dict[Any, Any]):
    __slots__ = ("_codec", "_factory", "_scope", "_touched")
    _codec: Any
    _factory: Callable[[], Any] | None
    """What makes the value of a missing key, if this stands for a defaultdict."""
    _scope: Any
    _touched: dict[Any, None] | None

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return dict(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class StateSet(set[Any]):
    __slots__ = ("_members",)
    _members: list[Any]

    def __new__(cls, *args: Any) -> Any:
        return set(*args)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return set, (list(self),)

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"


@replacing(LIST_WRITES, refuse_write)
class ReadOnlyList(StateList):
    __slots__ = ()


@replacing(DICT_WRITES, refuse_write)
class ReadOnlyDict(StateDict):
    __slots__ = ()

    def __missing__(self, key: Any) -> Any:
        if self._factory is None:
            raise KeyError(key)
        return self._factory()


@replacing(SET_WRITES, refuse_write)
class ReadOnlySet(StateSet):
    """Iterates in stored order, so a prompt made from it is the same in every process."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)


def read_only_list(items: Iterable[Any]) -> ReadOnlyList:
    result = list.__new__(ReadOnlyList)
    list.extend(result, items)
    return seal(result)


def read_only_dict(entries: dict[Any, Any], factory: Callable[[], Any] | None = None) -> ReadOnlyDict:
    result = dict.__new__(ReadOnlyDict)
    dict.update(result, entries)
    result._factory = factory
    return result


def read_only_set(members: list[Any]) -> ReadOnlySet:
    result = set.__new__(ReadOnlySet)
    set.update(result, members)
    result._members = members
    return result


def seal(items: ReadOnlyList) -> ReadOnlyList:
    items._length = len(items)
    items._first = items[0] if items else None
    return items


def check_intact(items: ReadOnlyList) -> None:
    """`heapq` writes to a list without calling its methods. Nearly always, that changes its length or first item."""
    if len(items) != items._length or (items and items[0] is not items._first):
        raise StateError(
            "A read-only list was changed outside a draft, probably by heapq. Use heapq on the draft, or on a copy."
        )
