"""A snapshot of what the project is made of, and its conventions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from open_scaffold_pilot.files import read_file
from open_scaffold_pilot.knowledge.dependencies import declared
from open_scaffold_pilot.knowledge.grammars import language_of
from open_scaffold_pilot.knowledge.index import Index
from open_scaffold_workspace import listed

_TEST = re.compile(r"(^|/)(tests?/|__tests__/|test_[^/]*$|conftest\.py$)|[._](test|spec)\.\w+$")
_STYLES = {
    "snake_case": re.compile(r"_*[a-z0-9]+(_[a-z0-9]+)+"),
    "camelCase": re.compile(r"_*[a-z][a-z0-9]*([A-Z][a-z0-9]*)+"),
    "PascalCase": re.compile(r"_*([A-Z][a-z0-9]+)+"),
}


class Survey(Struct, frozen=True):
    files: int
    symbols: int
    languages: dict[str, int]
    dependencies: list[str]
    conventions: dict[str, str]

    def lines(self) -> list[str]:
        languages = ", ".join(f"{count} {name}" for name, count in self.languages.items())
        facts = {
            "files": f"{self.files} ({languages or 'no source code'})",
            "dependencies": listed(self.dependencies, 30),
        }
        return [f"{name}: {value}" for name, value in (facts | self.conventions).items() if value]


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def take_survey(root: Path, index: Index) -> Survey:
    symbols = [symbol for _, symbol in index.definitions()]
    dependencies = declared(index.paths, lambda path: read_file(root / path))
    conventions = {
        "function names": _style(each.name for each in symbols if each.kind == "function"),
        "class names": _style(each.name for each in symbols if each.kind == "class"),
        "source folders": _folders(path for path in index.facts if not is_test(path)),
        "test folders": _folders(filter(is_test, index.facts)),
        "test command": _test_command(root, index, dependencies),
    }
    languages = Counter(language for path in index.paths if (language := language_of(path)))
    return Survey(
        len(index.paths),
        len(symbols),
        dict(languages.most_common()),
        sorted(dependencies),
        {name: value for name, value in conventions.items() if value},
    )


def _style(names: Iterable[str]) -> str:
    votes = Counter(style for name in set(names) for style, pattern in _STYLES.items() if pattern.fullmatch(name))
    return votes.most_common(1)[0][0] if votes else ""


def _folders(paths: Iterable[str]) -> str:
    tops = Counter(f"{path.partition('/')[0]}/" if "/" in path else "./" for path in paths)
    return listed((folder for folder, _ in tops.most_common()), 5)


def _test_command(root: Path, index: Index, dependencies: set[str]) -> str:
    tests = [facts for path, facts in index.facts.items() if is_test(path) and language_of(path) == "python"]
    if tests:
        imported = {used.module for facts in tests for used in facts.imports}
        plain = "unittest" in imported and "pytest" not in imported | dependencies
        return "python -m unittest" if plain else "python -m pytest"
    for file, sign, command in (
        ("package.json", rb'"test"\s*:', "npm test"),
        ("Cargo.toml", rb"\[(package|workspace)", "cargo test"),
        ("go.mod", rb"module ", "go test -v ./..."),
        ("Makefile", rb"(?m)^test:", "make test"),
    ):
        if re.search(sign, read_file(root / file) or b""):
            return command
    return ""
