"""What one source file defines, imports and calls."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_SIGNATURE = 300


class Parameters(Struct, array_like=True, gc=False):
    """What a call must fit. In JavaScript only `positional`, `required` and `rest` apply."""

    positional: list[str] = []
    required: list[str] = []
    keywords: list[str] = []
    rest: bool = False
    any_keyword: bool = False


class Symbol(Struct, array_like=True, gc=False):
    """A method's `name` is `Class.method`. `parameters` is None where a call cannot be checked."""

    name: str
    kind: str
    line: int
    signature: str
    parameters: Parameters | None = None


class Import(Struct, array_like=True, gc=False):
    """`name` is empty where the whole module is bound, and `*` where all its names are.

    `exported` says that a script passes it on. `may_fail` says that the code around it allows for its failure.
    """

    module: str
    name: str
    alias: str
    line: int
    exported: bool = False
    may_fail: bool = False


class Call(Struct, frozen=True):
    """`spread` says that there are further arguments, which cannot be counted. `may_fail` is as for an import."""

    callee: str
    positional: int
    keywords: tuple[str, ...]
    spread: bool
    may_fail: bool


class Facts(Struct, array_like=True):
    """`open` says that the file may have further names, as after `from x import *`."""

    symbols: list[Symbol] = []
    imports: list[Import] = []
    open: bool = False


class Uses(Struct):
    """What only verification needs. `rebound` has the names that a parameter or an assignment may stand behind."""

    imports: list[Import] = []
    calls: dict[Call, int] = {}
    rebound: set[str] = set()
    mentioned: set[str] = set()


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field(node: Node, name: str) -> str:
    return text_of(node.child_by_field_name(name))


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def lines_with(sign: re.Pattern[bytes], root: Node) -> set[int]:
    return {number for number, line in enumerate((root.text or b"").split(b"\n"), line_of(root)) if sign.search(line)}


def heading(node: Node, body: Node | None) -> str:
    """A definition up to its body, on one line."""
    source = node.text or b""
    head = source[: body.start_byte - node.start_byte] if body else source.partition(b"\n")[0]
    return " ".join(head[: 4 * MAX_SIGNATURE].decode(errors="replace").split()).rstrip(":;{ ")[:MAX_SIGNATURE]


def ancestors(node: Node) -> Iterator[Node]:
    while above := node.parent:
        yield above
        node = above


def with_context(root: Node, marks: Callable[[Node], bool]) -> list[tuple[Node, bool]]:
    """Each node, and whether one of those around it is marked."""
    nodes = [(root, False)]
    for node, inside in nodes:
        inside = inside or marks(node)
        nodes += [(child, inside) for child in node.named_children]
    return nodes


def descendants(root: Node, *, named: bool = True) -> list[Node]:
    """Not recursive, so that no nesting is too deep. Without `named`, punctuation is included."""
    nodes = [root]
    for node in nodes:
        nodes += node.named_children if named else node.children
    return nodes
