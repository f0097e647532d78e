"""From a file's bytes to its facts."""

from __future__ import annotations

import codecs
import re
from itertools import pairwise

from open_scaffold_pilot.knowledge import python, scripts
from open_scaffold_pilot.knowledge.facts import MAX_SIGNATURE, Facts, Symbol, Uses
from open_scaffold_pilot.knowledge.grammars import language_of, parse
from open_scaffold_pilot.knowledge.syntax import syntax_problem

MAX_FILE_BYTES = 1_000_000
"""A larger file is neither indexed, read nor edited."""
FACTS_VERSION = 2
"""Raise it when the same file gives other facts, so that stored indexes are parsed again."""

_KINDS = {"def": "function", "function": "function", "class": "class"}
_KINDS |= dict.fromkeys(("interface", "type", "enum"), "type") | dict.fromkeys(("const", "let", "var"), "variable")
_DECLARATION = rf"(?:(?:export|default|declare|abstract|async) )*({'|'.join(_KINDS)}) (?!enum )([\w$]+)"
_TOP_LEVEL = re.compile(rf"^(?:{_DECLARATION}|export |import ).*".encode(), re.MULTILINE)


def read_facts(path: str, data: bytes) -> Facts | None:
    """None for a file that certainly does not parse."""
    root = parse(path, data)
    if not root.has_error:
        return python.facts(root) if language_of(path) == "python" else scripts.facts(root)
    problem = syntax_problem(path, data)
    return None if problem and problem.certain else _facts_by_part(path, data.removeprefix(codecs.BOM_UTF8))


def read_uses(path: str, data: bytes) -> Uses:
    root = parse(path, data)
    return python.uses(root) if language_of(path) == "python" else scripts.uses(root)


def _facts_by_part(path: str, data: bytes) -> Facts:
    """Each top-level declaration is parsed alone, since one that the grammar lacks can swallow those after it."""
    from tree_sitter import Range

    found, row = Facts(open=True), 0
    heads = {match.start(): match for match in _TOP_LEVEL.finditer(data)}
    for start, end in pairwise(sorted({0, *heads, len(data)})):
        rows = data.count(b"\n", start, end)
        root = parse(path, data, Range((row, 0), (row + rows + 1, 0), start, end))
        part = python.facts(root) if language_of(path) == "python" else scripts.facts(root)
        if (head := heads.get(start)) and head[2] and not part.symbols:
            signature = head[0].decode(errors="replace").rstrip(":;{ \r")[:MAX_SIGNATURE]
            part.symbols.append(Symbol(head[2].decode(), _KINDS[head[1].decode()], row + 1, signature))
        for symbol in part.symbols:
            symbol.parameters = None  # its decorator or an overload may have been lost
        found.symbols += part.symbols
        found.imports += part.imports
        row += rows
    return found
