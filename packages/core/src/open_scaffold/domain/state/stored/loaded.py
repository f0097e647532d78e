"""Names a class for the log, and finds it again among the classes that are loaded. Nothing is imported.

A name is `module:qualname#digest`, where the digest is of the names of its fields. Many classes can share all three if
they are made inside a function. Such a class also gets `+token`, which tells it apart in the process that stored it.
Format 1 has bare names too: `Ticket`, or `Ticket#digest` and a `+` for each earlier class that had the same.
"""

from __future__ import annotations

import gc
import inspect
import secrets
import sys
import zlib
from collections.abc import Callable, Collection
from enum import Enum
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from open_scaffold.domain.state.codecs.codec import BARE, Json, TypeMismatch
from open_scaffold.domain.state.codecs.compiler import codec_for, forget_recent, is_named_tuple, is_record
from open_scaffold.domain.state.views.readonly import StandIn

_names: WeakKeyDictionary[type, tuple[str, str]] = WeakKeyDictionary()
"""Each class's name, and its token."""
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
"""What each name was last stored from, or found as."""
_DECLARE = "declare it with `output=` on the step, `input=` on the workflow, or the callback's return annotation"


def is_nameable(cls: Any) -> bool:
    return isinstance(cls, type) and (issubclass(cls, Enum) or is_record(cls) or is_named_tuple(cls))


def name_class(cls: type, known: Collection[type]) -> str:
    name, token = _name_and_token(cls)
    if not _is_importable(cls) and _declared_as(name, known) != [cls]:
        name += f"+{token}"
    _classes[name] = cls
    return name


def find_class(name: str, data: Json, known: Collection[type]) -> type:
    """The class that a name stands for. `data` is the stored form of one of its values."""
    common, marked, _ = name.partition("+")
    if ":" not in name:
        return _find_bare(name, data, known)
    cls = _classes.get(name)
    if cls is not None and marked:
        return cls
    if len(declared := _declared_as(common, known)) == 1:
        return declared[0]
    if cls is None or not _is_importable(cls):  # A notebook or a reload may have defined it anew.
        cls = _classes[name] = _find_qualified(common, known)
    return cls


def _find_qualified(name: str, known: Collection[type]) -> type:
    path, _, digest = name.partition("#")
    module, _, qualname = path.partition(":")
    short = _short(qualname)

    def is_at_home(cls: type) -> bool:
        # A script does not know the package that it is later imported from.
        here, there = f".{_module_of(cls)}", f".{module}"
        return here.endswith(there) or there.endswith(here)

    def search() -> list[type]:
        declared = [cls for cls in known if _short(cls.__qualname__) == short]
        found = _loaded(lambda cls: cls.__qualname__ == qualname and is_at_home(cls))
        if not found:  # It has moved or was renamed, so it takes an alias or a declaration to vouch for it.
            alias = _look_up(module, qualname)
            alike = [cls for cls in declared if _digest(cls, qualname) == digest]
            return [alias] if is_nameable(alias) else alike or declared
        found = _prefer(found, lambda cls: _module_of(cls) == module)
        found = _prefer(found, declared.__contains__)
        # A script that also imports itself has each of its classes twice, and either will do.
        importable = [cls for cls in found if _is_importable(cls)]
        found = _prefer(importable or found, lambda cls: _digest(cls, qualname) == digest)
        return found[:1] if importable and len(set(map(_module_of, found))) == 1 else found

    return _only(search, f"{module}.{qualname}")


def _find_bare(name: str, data: Json, known: Collection[type]) -> type:
    short, _, digest = name.rstrip("+").partition("#")

    def among(classes: list[type]) -> list[type]:
        return [cls for cls in classes if not digest or _digest(cls, cls.__qualname__) == digest]

    def search() -> list[type]:
        declared = [cls for cls in known if cls.__name__ == short]
        if digest and (twins := among(declared)[name.count("+") :]):
            return twins[:1]
        if len(declared) == 1 and not digest and _has_same_fields(declared[0], data):
            return declared
        loaded = _loaded(lambda cls: cls.__name__ == short)
        found = among(loaded) if digest and among(loaded) else [cls for cls in loaded if _reads(cls, data)]
        found = _prefer(found, lambda cls: _has_same_fields(cls, data))
        return _prefer(_prefer(found, declared.__contains__), _is_importable) or declared

    return _only(search, short)


def _only(search: Callable[[], list[type]], label: str) -> type:
    found = search()
    if len(found) > 1:
        # A class that nothing uses stays listed until it is collected, such as the one that `slots=True` replaces.
        found.clear()
        forget_recent()
        gc.collect()
        found = search()
    match found:
        case [cls]:
            return cls
        case []:
            raise TypeMismatch(
                f"it holds a {label}, and no such class is loaded. Import it at the top of the workflow's module (if "
                f"it was renamed, leave its old name as an alias), or {_DECLARE}. Then resume: the value is kept, and "
                "finished work does not run again."
            )
        case several:
            raise TypeMismatch(
                f"it holds a {label}, and {len(several)} loaded classes could be that one. To say which, {_DECLARE}. "
                "Then resume: the value is kept, and finished work does not run again."
            )


def _short(qualname: str) -> str:
    return qualname.rpartition(".")[2]


def _prefer(classes: list[type], test: Callable[[type], bool]) -> list[type]:
    return [cls for cls in classes if test(cls)] or classes


def _loaded(test: Callable[[type], bool]) -> list[type]:
    # By id, as a metaclass may leave its classes without a hash.
    seen: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.pop())
        for cls in subclasses:
            if id(cls) not in seen:
                seen[id(cls)] = cls
                waiting.append(cls)
    return [cls for cls in seen.values() if test(cls) and is_nameable(cls) and StandIn not in cls.__mro__]


def _declared_as(name: str, known: Collection[type]) -> list[type]:
    short = _short(name.partition("#")[0].partition(":")[2])
    return [
        cls for cls in dict.fromkeys(known) if _short(cls.__qualname__) == short and _name_and_token(cls)[0] == name
    ]


def _name_and_token(cls: type) -> tuple[str, str]:
    if cls not in _names:
        name = f"{_module_of(cls)}:{cls.__qualname__}#{_digest(cls, cls.__qualname__)}"
        _names.setdefault(cls, (name, secrets.token_hex(4)))
    return _names[cls]


def _module_of(cls: type) -> str:
    """A script goes by the name that importing it would give it."""
    if cls.__module__ not in ("__main__", "__mp_main__"):
        return cls.__module__
    script = sys.modules.get(cls.__module__)
    spec = getattr(script, "__spec__", None)
    return str(spec.name) if spec else Path(getattr(script, "__file__", "__main__")).stem


def _look_up(module: str, qualname: str) -> Any:
    found: Any = sys.modules.get(module)
    for step in qualname.split("."):
        # Unlike `getattr`, this cannot set off a module's lazy import.
        found = vars(found).get(step) if inspect.ismodule(found) or inspect.isclass(found) else None
    return found


def _is_importable(cls: type) -> bool:
    return _look_up(cls.__module__, cls.__qualname__) is cls


def _members(cls: type) -> Collection[str]:
    try:
        return (
            getattr(cls, "__members__", None) or getattr(codec_for(cls), "fields", None) or getattr(cls, "_fields", ())
        )
    except TypeMismatch:
        return ()


def _digest(cls: type, qualname: str) -> str:
    return f"{zlib.crc32(' '.join([qualname, *_members(cls)]).encode()):08x}"


def _has_same_fields(cls: type, data: Json) -> bool:
    return _reads(cls, data) and (not isinstance(data, dict) or len(data) >= len(_members(cls)))


def _reads(cls: type, data: Json) -> bool:
    try:
        codec_for(cls).decode(data, 0, BARE._replace(strict=True))
    except TypeMismatch:
        return False
    return True
