"""From a file's bytes to its syntax tree, with tree-sitter."""

from __future__ import annotations

import codecs
import functools
import importlib
import posixpath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node, Range

LANGUAGES = {
    **dict.fromkeys((".py", ".pyi"), "python"),
    **dict.fromkeys((".ts", ".mts", ".cts", ".tsx"), "typescript"),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "javascript"),
}


def language_of(path: str) -> str | None:
    return LANGUAGES.get(posixpath.splitext(path)[1].lower())


def parse(path: str, data: bytes, part: Range | None = None) -> Node:
    from tree_sitter import Parser

    grammar = _grammar(language_of(path), path.lower().endswith(".tsx"))
    return Parser(grammar, included_ranges=[part] if part else []).parse(data.removeprefix(codecs.BOM_UTF8)).root_node


@functools.cache
def _grammar(language: str, with_markup: bool) -> Language:
    from tree_sitter import Language

    module = importlib.import_module(f"tree_sitter_{language}")
    if language == "typescript":
        return Language(module.language_tsx() if with_markup else module.language_typescript())
    return Language(module.language())
