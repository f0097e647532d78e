"""From an import to the file that it names."""

from __future__ import annotations

import posixpath
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property

from open_scaffold_pilot.knowledge.aliases import Aliases
from open_scaffold_pilot.knowledge.facts import Import
from open_scaffold_pilot.knowledge.grammars import language_of

_TYPED_ENDINGS = (".ts", ".tsx", ".mts", ".cts", ".d.ts", ".d.mts", ".d.cts")
_PLAIN_ENDINGS = (".js", ".jsx", ".mjs", ".cjs", ".json")


class Modules:
    """A Python module is found as a stem: its path without `.py`, which for a package is its folder."""

    def __init__(self, paths: Collection[str], read: Callable[[str], bytes | None]) -> None:
        self._paths = paths
        self._read = read

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self._paths, self._read)

    @cached_property
    def stems(self) -> dict[str, str]:
        """The file of each stem. A folder without `__init__.py` has none, which is written as empty text."""
        stems: dict[str, str] = {}
        for path in sorted(self._paths, key=lambda path: path.endswith(".py")):
            if path.endswith((".py", ".pyi", ".pyx")):
                stem = path.rpartition(".")[0].removesuffix("/__init__")
                stems[stem] = path
                while (stem := stem.rpartition("/")[0]) and stem not in stems:
                    stems[stem] = ""
        return stems

    @cached_property
    def top_names(self) -> dict[str, list[str]]:
        """Each name that an absolute import may start with, and the folders that it is in."""
        found = defaultdict(list)
        for stem in self.stems:
            folder, _, name = stem.rpartition("/")
            if not self.stems.get(folder, "").endswith("__init__.py"):
                found[name].append(folder)
        return dict(found)

    def stem(self, importer: str, module: str) -> str | None:
        """Where a Python module of the project would be. None if it is not the project's."""
        relative = module.lstrip(".").replace(".", "/")
        if dots := len(module) - len(module.lstrip(".")):
            return posixpath.normpath(posixpath.join(importer, *[".."] * dots, relative))
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or top not in self.top_names:
            return None

        def fit(folder: str) -> tuple[bool, int, int]:
            shared = len(posixpath.commonprefix([importer, f"{folder}/"]))
            return posixpath.join(folder, relative) in self.stems, shared, -len(folder)

        return posixpath.join(max(self.top_names[top], key=fit), relative)

    def file(self, importer: str, module: str) -> str | None:
        if language_of(importer) == "python":
            return self.stems.get(self.stem(importer, module) or "") or None
        module = module.partition("?")[0]
        is_relative = module.startswith(".")
        places = [posixpath.join(importer, "..", module)] if is_relative else self.aliases.places(importer, module)
        candidates = (path for place in places for path in _script_files(importer, posixpath.normpath(place)))
        return next((path for path in candidates if path in self._paths), None)

    def submodule(self, importer: str, used: Import) -> str | None:
        """The stem that `from package import module` names, if it does."""
        package = self.stem(importer, used.module) if used.name and language_of(importer) == "python" else None
        stem = posixpath.normpath(f"{package}/{used.name}")
        return stem if package is not None and stem in self.stems else None

    def target(self, importer: str, used: Import) -> str | None:
        return self.stems.get(self.submodule(importer, used) or "") or self.file(importer, used.module)


def _script_files(importer: str, place: str) -> list[str]:
    """TypeScript names a file by what it compiles to, and takes the types where both are there."""
    bases = (posixpath.splitext(place)[0] if language_of(place) else place, posixpath.normpath(f"{place}/index"))
    typed, plain = ([base + ending for base in bases for ending in each] for each in (_TYPED_ENDINGS, _PLAIN_ENDINGS))
    is_compiled = language_of(importer) == "typescript" and language_of(place) != "typescript"
    return [*typed, place, *plain] if is_compiled else [place, *plain, *typed]
