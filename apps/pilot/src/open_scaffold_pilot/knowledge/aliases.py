"""The names that a JavaScript or TypeScript project gives to its own folders."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from open_scaffold_pilot.knowledge.syntax import read_settings

_SETTINGS = re.compile(r"[jt]sconfig[^/]*\.json")


class _Options(Struct, rename="camel"):
    base_url: str | None = None
    paths: dict[str, list[str]] | None = None


class _Settings(Struct, rename="camel"):
    extends: str | list[str] = []
    compiler_options: _Options = msgspec.field(default_factory=_Options)


class Aliases:
    """The `paths` and `baseUrl` of each tsconfig and jsconfig, with those that it `extends`."""

    def __init__(self, paths: Collection[str], read: Callable[[str], bytes | None]) -> None:
        self._read = read
        self._by_folder: dict[str, list[tuple[_Options, str]]] = defaultdict(list)
        self._unknown: set[str] = set()
        for path in paths:
            if _SETTINGS.fullmatch(posixpath.basename(path)):
                self._add(path)

    def places(self, importer: str, module: str) -> Iterator[str]:
        """Where an import may lead, without a file's ending. The nearest settings come first."""
        for options, base in self._above(importer):
            yield from (posixpath.normpath(posixpath.join(base, target)) for target in _targets(options, module))
            if options.base_url is not None:
                yield posixpath.normpath(posixpath.join(base, module))

    def may_cover(self, importer: str, module: str) -> bool:
        """Whether an alias matches, or some settings that could have one cannot be read."""
        matches = any(any(_targets(options, module)) for options, _ in self._above(importer))
        return matches or not self._unknown.isdisjoint(_folders(importer))

    def _above(self, importer: str) -> Iterator[tuple[_Options, str]]:
        return (each for folder in _folders(importer) for each in self._by_folder.get(folder, ()))

    def _add(self, path: str) -> None:
        merged, base, pending, seen = _Options(), "", [path], set()
        while pending:
            file = pending.pop()
            if file in seen:
                continue
            seen.add(file)
            folder = posixpath.dirname(file)
            try:
                settings = msgspec.convert(self._load(file), _Settings)
            except (ValueError, RecursionError):
                self._unknown.add(posixpath.dirname(path))
                continue
            own = settings.compiler_options
            if merged.base_url is None and own.base_url is not None:
                merged.base_url = posixpath.join(folder, own.base_url)
            if merged.paths is None and own.paths is not None:
                merged.paths, base = own.paths, folder
            parents = [settings.extends] if isinstance(settings.extends, str) else settings.extends
            pending += [posixpath.normpath(posixpath.join(folder, each)) for each in parents]
        self._by_folder[posixpath.dirname(path)].append((merged, base if merged.base_url is None else merged.base_url))

    def _load(self, file: str) -> Any:
        return read_settings(self._read(file) or self._read(f"{file}.json") or b"")


def _targets(options: _Options, module: str) -> Iterator[str]:
    """As in TypeScript, an exact pattern wins, and then the one with the longest start."""
    paths = options.paths or {}
    for pattern in sorted(paths, key=lambda each: ("*" in each, -each.find("*"))):
        if found := re.fullmatch(re.escape(pattern).replace(r"\*", "(.*)", 1), module):
            yield from (target.replace("*", "".join(found.groups())) for target in paths[pattern])


def _folders(path: str) -> Iterator[str]:
    while path:
        path = path.rpartition("/")[0]
        yield path
