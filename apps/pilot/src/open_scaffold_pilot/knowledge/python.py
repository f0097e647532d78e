"""Reading a Python syntax tree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from open_scaffold_pilot.knowledge.facts import (
    Call,
    Facts,
    Import,
    Parameters,
    Symbol,
    Uses,
    ancestors,
    descendants,
    field,
    heading,
    line_of,
    lines_with,
    text_of,
    with_context,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_IMPORTS = ("import_statement", "import_from_statement")
_BLOCKS = ("block", "if_statement", "try_statement", "with_statement", "for_statement", "while_statement")
_PATTERNS = ("pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern", "as_pattern_target")
_BINDERS = {
    *_PATTERNS,
    *("parameters", "lambda_parameters", "typed_parameter", "default_parameter", "typed_default_parameter"),
    *("assignment", "named_expression", "for_statement", "for_in_clause"),
}
_EXCUSED = re.compile(rb"#.*(type: *ignore|noqa|pyright: *ignore|pylint: *disable)")
_EXPECTS_ERROR = re.compile(r"raises|suppress|xfail|expectedFailure", re.IGNORECASE)
_CAUGHT = re.compile(r"\b((Import|ModuleNotFound|Type|Name|Attribute)Error|(Base)?Exception)\b|^except\s*$")
_OTHER_PYTHON = re.compile(r"TYPE_CHECKING|version_info|\bPY\d|platform|os\.name|hasattr")


def facts(root: Node) -> Facts:
    found = Facts()
    for node in _statements(root):
        if node.type in _IMPORTS:
            found.imports += _imports(node)
        else:
            found.symbols += _symbols(node, "")
    source = root.text or b""
    if source.count(b"import ") > len({each.line for each in found.imports}):
        # Some may be inside functions. They bind no name of the module, but they are uses.
        lines = {each.line for each in found.imports}
        inner = (each for node in _inner_imports(root) for each in _imports(node) if each.line not in lines)
        found.imports += [Import(each.module, each.name, "", each.line) for each in inner]
    found.open = any(each.name == "*" for each in found.imports) or any(
        sign in source
        for sign in (b"\ndef __getattr__", b"globals()", b"sys.modules[", b" global ", b"locals()", b"exec(")
    )
    return found


def uses(root: Node) -> Uses:
    found, excused = Uses(), lines_with(_EXCUSED, root)
    for node, allowed in with_context(root, _allows_failure):
        may_fail = allowed or line_of(node) in excused
        if node.type in _IMPORTS:
            # Under any condition, such as TYPE_CHECKING or a platform, it may never be run here.
            may_fail = may_fail or any(each.type == "if_statement" for each in ancestors(node))
            found.imports += [replace(each, may_fail=may_fail) for each in _imports(node)]
        elif node.type == "call" and (call := _call(node, may_fail=may_fail or root.has_error)):
            found.calls.setdefault(call, line_of(node))
        elif node.type == "identifier" and node.parent and node.parent.type != "call":
            found.mentioned.add(text_of(node))
            is_local = node.parent.type.endswith("_definition") and node.parent.start_point[1] > 0
            if is_local or node.parent.type in _BINDERS:
                found.rebound.add(text_of(node))
    return found


def _allows_failure(node: Node) -> bool:
    """Whether a wrong import or call inside it may be on purpose, or meant for another Python."""
    if node.type == "try_statement":
        handlers = (each for each in node.named_children if each.type.startswith("except"))
        return any(_CAUGHT.search(text_of(each).partition(":")[0]) for each in handlers)
    if node.type in ("with_statement", "decorated_definition"):
        heads = (each for each in node.named_children if each.type in ("with_clause", "decorator"))
        return any(_EXPECTS_ERROR.search(text_of(each)) for each in heads)
    if node.type == "call":
        return bool(_EXPECTS_ERROR.search(field(node, "function")[-100:]))
    return node.is_error or (node.type == "if_statement" and bool(_OTHER_PYTHON.search(field(node, "condition"))))


def _statements(block: Node) -> Iterator[Node]:
    """Those of one scope, also under `if`, `try` and `with`."""
    pending = block.named_children[::-1]
    while pending:
        node = pending.pop()
        if node.type in _BLOCKS or node.type.endswith("_clause"):
            pending += node.named_children[::-1]
        else:
            yield node


def _inner_imports(root: Node) -> Iterator[Node]:
    blocks = [root]
    for block in blocks:
        for node in _statements(block):
            definition = node.child_by_field_name("definition") or node
            if node.type in _IMPORTS:
                yield node
            elif (body := definition.child_by_field_name("body")) and b"import " in (body.text or b""):
                blocks.append(body)


def _symbols(node: Node, owner: str) -> list[Symbol]:
    decorated = node.type == "decorated_definition"
    if decorated:
        node = node.child_by_field_name("definition") or node
    if node.type == "function_definition":
        signature = heading(node, node.child_by_field_name("body"))
        parameters = None if decorated else _parameters(node, bound=bool(owner))
        kind = "method" if owner else "function"
        return [Symbol(owner + field(node, "name"), kind, line_of(node), signature, parameters)]
    if node.type == "class_definition":
        name, body = owner + field(node, "name"), node.child_by_field_name("body")
        inside = _statements(body) if body and not owner else ()
        members = [symbol for each in inside for symbol in _symbols(each, f"{name}.")]
        initializers = [each.parameters for each in members if each.name == f"{name}.__init__"]
        # Calling an enum, or a class with a metaclass, need not reach `__init__` with the same arguments.
        is_plain = not decorated and not re.search("Enum|Flag|metaclass", field(node, "superclasses"))
        parameters = initializers[0] if is_plain and len(initializers) == 1 else None
        return [Symbol(name, "class", line_of(node), heading(node, body), parameters), *members]
    if node.type == "type_alias_statement":
        return [Symbol(owner + field(node, "left").partition("[")[0], "type", line_of(node), heading(node, None))]
    return [Symbol(owner + name, "variable", line_of(node), heading(node, None)) for name in _assigned(node)]


def _assigned(node: Node) -> Iterator[str]:
    step: Node | None = node.named_child(0) if node.type == "expression_statement" else node
    while step and step.type == "assignment" and (left := step.child_by_field_name("left")):
        targets = descendants(left) if left.type in _PATTERNS else [left]
        yield from (text_of(each) for each in targets if each.type == "identifier")
        step = step.child_by_field_name("right")


def _parameters(function: Node, *, bound: bool) -> Parameters:
    found = Parameters()
    declared = function.child_by_field_name("parameters")
    by_position = True
    for node in declared.named_children if declared else ():
        text = text_of(node)
        name = text.partition("=")[0].partition(":")[0].strip()
        if text.startswith("**"):
            found.any_keyword = True
        elif text.startswith("*"):
            found.rest, by_position = text != "*", False
        elif text == "/":
            found.keywords.clear()
        elif bound and node.type != "comment":
            bound = False
        elif node.type != "comment":
            found.keywords.append(name)
            if by_position:
                found.positional.append(name)
            if "default" not in node.type:
                found.required.append(name)
    return found


def _imports(node: Node) -> Iterator[Import]:
    source, line = field(node, "module_name"), line_of(node)
    if any(child.type == "wildcard_import" for child in node.named_children):
        yield Import(source, "*", "", line)
    for child in node.children_by_field_name("name"):
        name = field(child, "name") or text_of(child)
        alias = field(child, "alias") or name
        yield Import(source, name, alias, line) if source else Import(name, "", alias, line)


def _call(node: Node, *, may_fail: bool) -> Call | None:
    callee, arguments = field(node, "function"), node.child_by_field_name("arguments")
    if arguments is None or not all(part.isidentifier() for part in callee.split(".")):
        return None
    given = [each for each in arguments.named_children if each.type != "comment"]
    if arguments.type == "generator_expression":
        given = [arguments]
    keywords = tuple(field(each, "name") for each in given if each.type == "keyword_argument")
    spread = sum(each.type.endswith("_splat") for each in given)
    return Call(callee, len(given) - len(keywords) - spread, keywords, bool(spread), may_fail)
