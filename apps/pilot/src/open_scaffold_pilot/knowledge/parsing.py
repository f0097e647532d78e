"""From a file's bytes to its facts, with tree-sitter."""

from __future__ import annotations

import ast
import codecs
import functools
import importlib
import json
import posixpath
import threading
import tomllib
import warnings
from typing import TYPE_CHECKING

from open_scaffold_pilot.knowledge import python, scripts
from open_scaffold_pilot.knowledge.facts import Facts, Uses, descendants, line_of

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_FILE_BYTES = 1_000_000
"""A larger file is neither indexed, read nor edited."""

LANGUAGES = {
    **dict.fromkeys((".py", ".pyi"), "python"),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".ts", ".mts", ".cts", ".tsx"), "typescript"),
}
_compiling = threading.Lock()


def language_of(path: str) -> str | None:
    return LANGUAGES.get(posixpath.splitext(path)[1].lower())


def read_facts(path: str, data: bytes) -> Facts | None:
    """None for a file that does not parse."""
    root = _tree(path, data)
    if root.has_error:
        return None
    return python.facts(root) if language_of(path) == "python" else scripts.facts(root)


def read_uses(path: str, data: bytes) -> Uses:
    root = _tree(path, data)
    return python.uses(root) if language_of(path) == "python" else scripts.uses(root)


def syntax_problem(path: str, data: bytes) -> str | None:
    """Why source code, JSON or TOML does not parse. Other files always do."""
    try:
        if language_of(path) == "python":
            # Tree-sitter forgives bad indentation. The lock is for `catch_warnings`, which is not thread-safe.
            with _compiling, warnings.catch_warnings(action="ignore"):
                ast.parse(data)
        elif language_of(path) and (root := _tree(path, data)).has_error:
            faults = [node for node in descendants(root) if node.is_error or node.is_missing]
            return f"invalid syntax (line {line_of(faults[0])})" if faults else "invalid syntax"
        elif path.endswith(".json"):
            json.loads(data)
        elif path.endswith(".toml"):
            tomllib.loads(data.decode("utf-8-sig"))
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return None


def _tree(path: str, data: bytes) -> Node:
    from tree_sitter import Parser

    grammar = _grammar(language_of(path), path.lower().endswith(".tsx"))
    return Parser(grammar).parse(data.removeprefix(codecs.BOM_UTF8)).root_node


@functools.cache
def _grammar(language: str, with_markup: bool) -> Language:
    from tree_sitter import Language

    module = importlib.import_module(f"tree_sitter_{language}")
    if language == "typescript":
        return Language(module.language_tsx() if with_markup else module.language_typescript())
    return Language(module.language())
