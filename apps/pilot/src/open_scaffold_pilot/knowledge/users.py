"""Which files use which, also through a package's `__init__.py` or an `index.ts` that only passes names on."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping

from open_scaffold_pilot.knowledge.facts import Facts, Import
from open_scaffold_pilot.knowledge.grammars import language_of
from open_scaffold_pilot.knowledge.modules import Modules

_EVERYTHING = "*"
_Use = tuple[str, str]
"""A file, and the name that is taken from it, if any."""


def users_of(facts: Mapping[str, Facts], modules: Modules) -> dict[str, list[str]]:
    """For each file, those that import it, or import from elsewhere a name that comes from it."""
    uses = {
        path: [(each, use) for each in own.imports if (use := _use(path, each, modules))] for path, own in facts.items()
    }
    reached: dict[_Use, set[str]] = {}

    def onward(file: str, name: str) -> Iterator[_Use]:
        defined = file in facts and any(each.name == name and each.kind != "alias" for each in facts[file].symbols)
        for used, use in uses.get(file, ()) if name else ():
            if name == _EVERYTHING:
                yield from [use] * _is_passed_on(file, used)
            elif used.alias == name:
                yield use
            elif used.name == "*" and not used.alias and not defined and _is_passed_on(file, used):
                yield use[0], name

    def sources(start: _Use) -> set[str]:
        """`export *` is searched for a name, but only the files on a way to that name count."""
        came_from: dict[_Use, _Use | None] = {start: None}
        files, pending = {start[0]}, [start]
        for use in pending:
            if _has(facts.get(use[0]), use[1]):
                step: _Use | None = use
                while step:
                    files.add(step[0])
                    step = came_from[step]
            for following in onward(*use):
                if following not in came_from:
                    came_from[following] = use
                    pending.append(following)
        return files

    users = defaultdict(list)
    for path, own in uses.items():
        for _, use in own:
            if use not in reached:
                reached[use] = sources(use)
        for target in {file for _, use in own for file in reached[use]} - {path}:
            users[target].append(path)
    return dict(users)


def _use(importer: str, used: Import, modules: Modules) -> _Use | None:
    if (target := modules.target(importer, used)) is None:
        return None
    if language_of(importer) == "python":
        return target, _EVERYTHING if modules.submodule(importer, used) else used.name or _EVERYTHING
    return target, used.name or (_EVERYTHING if used.alias else "")


def _is_passed_on(file: str, used: Import) -> bool:
    """Python has no mark for it, so all that a package imports at its top level counts."""
    if language_of(file) == "python":
        return used.name == "*" or (bool(used.alias) and posixpath.basename(file).startswith("__init__."))
    return used.exported


def _has(facts: Facts | None, name: str) -> bool:
    if facts is None or name in (_EVERYTHING, "default"):
        return True
    return any(each.name == name for each in facts.symbols) or any(each.alias == name for each in facts.imports)
