"""Whether a file parses. Our parsers lag behind the languages, so what they reject is not always wrong."""

from __future__ import annotations

import ast
import functools
import json
import re
import threading
import tomllib
import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from open_scaffold_pilot.knowledge.facts import descendants, line_of
from open_scaffold_pilot.knowledge.grammars import language_of, parse

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_JSON5_BYTES = 100_000
"""The parser is slow, and settings, which are what has comments, are small."""
_STRICT_JSON = re.compile(r"(^|/)(package|package-lock|composer)\.json$")
_COMMENTED_JSON = re.compile(r"(^|/)([jt]sconfig[^/]*|\.vscode/[^/]*|\.?devcontainer|\.eslintrc)\.json$")
_NEWER_PYTHON = re.compile(
    r"""\b(def|class|type)\s+\w+\s*\[  # type parameters
    | \b(r?[ft]|[ft]r)["'] | f-string  # any expression in an f-string, and template strings
    | \bexcept\b.*,  # several exceptions without brackets
    | \blazy\s+(import|from)\b
    | unpacking.cannot.be.used.in  # a comprehension""",
    re.VERBOSE | re.IGNORECASE,
)
_NEWER_TOML = re.compile(r"[{\\]|\d:\d")  # inline tables over several lines, more escapes, times without seconds
_compiling = threading.Lock()


class SyntaxProblem(NamedTuple):
    """Unless it is `certain`, the file may be in a dialect or a newer version of its language."""

    reason: str
    certain: bool


def syntax_problem(path: str, data: bytes, *, newer_python: bool = False) -> SyntaxProblem | None:
    """For source code, JSON and TOML. `newer_python` says that the project needs a later Python than this one."""
    try:
        if language_of(path) == "python":
            return _python_problem(path, data, newer_python)
        if language_of(path):
            return _script_problem(path, data)
        if path.endswith(".json"):
            return _json_problem(path, data)
        if path.endswith(".toml"):
            return _toml_problem(data)
    except ValueError as error:
        return SyntaxProblem(str(error), certain=True)
    except (RecursionError, MemoryError):
        return SyntaxProblem("it is nested too deeply", certain=False)
    return None


@functools.lru_cache(maxsize=256)
def read_settings(data: bytes) -> Any:
    """JSON that may have comments and trailing commas. Else `ValueError`."""
    import json5

    try:
        return json.loads(data)
    except ValueError:
        if len(data) > _MAX_JSON5_BYTES:
            raise
        return json5.loads(data.decode("utf-8-sig"))


def _python_problem(path: str, data: bytes, newer_python: bool) -> SyntaxProblem | None:
    try:
        # Tree-sitter forgives bad indentation. The lock is for `catch_warnings`, which is not thread-safe.
        with _compiling, warnings.catch_warnings(action="ignore"):
            ast.parse(data)
    except SyntaxError as error:
        root = parse(path, data)
        may_be_newer = newer_python or not root.has_error or _NEWER_PYTHON.search(f"{error.text} {error.msg}")
        certain = isinstance(error, IndentationError) or not may_be_newer or _is_unbalanced(root, data)
        return SyntaxProblem(f"{error.msg} (line {error.lineno})", certain)
    return None


def _script_problem(path: str, data: bytes) -> SyntaxProblem | None:
    root = parse(path, data)
    if not root.has_error:
        return None
    lines = [line_of(node) for node in descendants(root, named=False) if node.is_error or node.is_missing]
    place = f" (line {min(lines)})" if lines else ""
    if _is_unbalanced(root, data):
        return SyntaxProblem(f"its brackets do not pair up{place}", certain=True)
    return SyntaxProblem(f"invalid syntax{place}", certain=False)


def _is_unbalanced(root: Node, data: bytes) -> bool:
    """No dialect allows that. The tokens and the bytes must agree: after an error, the parser may misread a string."""
    tokens = Counter(node.type.strip("$|") for node in descendants(root, named=False) if not node.is_missing)
    return root.has_error and any(
        (tokens[left] - tokens[right]) * (data.count(left.encode()) - data.count(right.encode())) > 0
        for left, right in ("()", "[]", "{}")
    )


def _json_problem(path: str, data: bytes) -> SyntaxProblem | None:
    try:
        json.loads(data)
    except ValueError as error:
        if _STRICT_JSON.search(path):
            raise
        try:
            read_settings(data)
        except ValueError:
            raise error from None
        return None if _COMMENTED_JSON.search(path) else SyntaxProblem(f"it is not strict JSON: {error}", certain=False)
    return None


def _toml_problem(data: bytes) -> SyntaxProblem | None:
    text = data.decode("utf-8-sig")
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        return SyntaxProblem(str(error), certain=not _NEWER_TOML.search(line))
    return None
