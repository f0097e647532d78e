"""Reading a JavaScript or TypeScript syntax tree."""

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

_KINDS = {
    "function_declaration": "function",
    "generator_function_declaration": "function",
    "function_signature": "function",
    "class_declaration": "class",
    "abstract_class_declaration": "class",
    "interface_declaration": "type",
    "type_alias_declaration": "type",
    "enum_declaration": "type",
    "internal_module": "namespace",
    "method_definition": "method",
}
_FUNCTIONS = ("arrow_function", "function_expression", "generator_function")
_NAMES = ("identifier", "shorthand_property_identifier_pattern")
_BINDERS = ("formal_parameters", "required_parameter", "optional_parameter", "arrow_function", "for_in_statement")
_EXCUSED = re.compile(rb"@ts-(expect-error|ignore)|\$Flow")
_EXPECTS_ERROR = re.compile(r"throws|rejects|^expect(Error)?$|\.catch$", re.IGNORECASE)


def facts(root: Node) -> Facts:
    found = Facts()
    for node in root.named_children:
        found.symbols += _symbols(node.child_by_field_name("declaration") or node, "")
        if node.type == "export_statement":
            named = [each for clause in node.named_children for each in clause.named_children]
            aliases = [field(each, "alias") for each in named if each.type == "export_specifier"]
            found.symbols += [Symbol(name, "alias", line_of(node), heading(node, None)) for name in aliases if name]
        found.imports += _imports(node)
    source = root.text or b""
    if b"require(" in source or b"import(" in source:
        found.imports += [each for node in descendants(root) for each in _required(node)]
    found.imports += _exported_later(root, found.imports)
    exports = any(node.type == "export_statement" for node in root.named_children)
    found.open = not exports or any(sign in source for sign in (b"export *", b"export =", b"declare "))
    return found


def uses(root: Node) -> Uses:
    found, excused = Uses(), lines_with(_EXCUSED, root)
    unchecked = b"@ts-nocheck" in (root.text or b"")
    for node, allowed in with_context(root, _allows_failure):
        may_fail = allowed or unchecked or not excused.isdisjoint([line_of(node) - 1, line_of(node)])
        found.imports += [replace(each, may_fail=may_fail) for each in _imports(node)]
        for each in _required(node):
            is_conditional = any(above.type in ("if_statement", "ternary_expression") for above in ancestors(node))
            found.imports.append(replace(each, may_fail=may_fail or is_conditional))
        if node.type == "call_expression" and (call := _call(node, may_fail=may_fail or root.has_error)):
            found.calls.setdefault(call, line_of(node))
        elif node.type in _NAMES and (parent := node.parent):
            found.mentioned.add(text_of(node))
            is_local = parent.type in ("variable_declarator", "function_declaration") and not _is_top(parent)
            if is_local or parent.type in _BINDERS or parent.type.endswith(("_pattern", "assignment_expression")):
                found.rebound.add(text_of(node))
    return found


def _allows_failure(node: Node) -> bool:
    """Whether a wrong import or call inside it may be on purpose."""
    if node.type == "call_expression":
        return bool(_EXPECTS_ERROR.search(field(node, "function")[-100:]))
    return node.is_error or (node.type == "try_statement" and node.child_by_field_name("handler") is not None)


def _exported_later(root: Node, imports: list[Import]) -> list[Import]:
    """`import { a } from "./a"; export { a as b }` passes a name on, as `export { a as b } from "./a"` does."""
    clauses = [node for node in root.named_children if node.type == "export_statement" and not field(node, "source")]
    named = [each for node in clauses for clause in node.named_children for each in clause.named_children]
    bound = {each.alias: each for each in imports}
    return [
        replace(bound[name], alias=field(each, "alias") or name, exported=True)
        for each in named
        if each.type == "export_specifier" and (name := field(each, "name")) in bound
    ]


def _is_top(node: Node) -> bool:
    above = node.parent
    while above and above.type in ("lexical_declaration", "variable_declaration", "export_statement"):
        above = above.parent
    return above is not None and above.type == "program"


def _symbols(node: Node, owner: str) -> Iterator[Symbol]:
    if kind := _KINDS.get(node.type):
        name, body = owner + field(node, "name"), node.child_by_field_name("body")
        yield Symbol(name, kind, line_of(node), heading(node, body), _parameters(node) if kind == "function" else None)
        if kind == "class" and body:
            yield from (symbol for member in body.named_children for symbol in _symbols(member, f"{name}."))
    elif node.type in ("lexical_declaration", "variable_declaration"):
        for each in node.named_children:
            target, value = each.child_by_field_name("name"), each.child_by_field_name("value")
            if target and value and value.type in _FUNCTIONS:
                signature = heading(each, value.child_by_field_name("body"))
                parameters = None if each.child_by_field_name("type") else _parameters(value)
                yield Symbol(text_of(target), "function", line_of(each), signature, parameters)
            elif target and not text_of(value).startswith("require("):
                names = (text_of(part) for part in descendants(target) if part.type in _NAMES)
                yield from (Symbol(name, "variable", line_of(each), heading(each, None)) for name in names)


def _parameters(function: Node) -> Parameters:
    declared = function.child_by_field_name("parameters")
    found = Parameters(rest=b"arguments" in (function.text or b""))
    for node in declared.named_children if declared else function.children_by_field_name("parameter"):
        name = field(node, "pattern") or field(node, "left") or text_of(node)
        if name.startswith("..."):
            found.rest = True
        elif node.type != "comment" and name != "this":
            found.positional.append(name)
            # Only TypeScript's grammar has this node. JavaScript lets any argument be left out.
            is_optional = node.child_by_field_name("value") or re.search(r"[:|] *void\b", field(node, "type"))
            if node.type == "required_parameter" and not is_optional:
                found.required.append(name)
    return found


def _imports(node: Node) -> Iterator[Import]:
    if node.type not in ("import_statement", "export_statement") or not (source := field(node, "source")[1:-1]):
        return
    line, exported = line_of(node), node.type == "export_statement"
    yield Import(source, "", "", line)
    if any(child.type == "*" for child in node.children):
        yield Import(source, "*", "", line, exported)
    for each in descendants(node):
        if each.type in ("import_specifier", "export_specifier"):
            yield Import(source, field(each, "name"), field(each, "alias") or field(each, "name"), line, exported)
        elif each.type in ("namespace_import", "namespace_export"):
            yield Import(source, "", text_of(each.named_child(0)), line, exported)
        elif each.type == "identifier" and each.parent and each.parent.type == "import_clause":
            yield Import(source, "default", text_of(each), line)


def _required(node: Node) -> Iterator[Import]:
    if node.type == "call_expression" and field(node, "function") in ("require", "import"):
        arguments = node.child_by_field_name("arguments")
        assignments = (each for each in ancestors(node) if each.type == "assignment_expression")
        exported = any(field(each, "left").startswith(("module.exports", "exports.")) for each in assignments)
        yield from (
            Import(text_of(each)[1:-1], "*", "", line_of(node), exported)
            for each in (arguments.named_children if arguments else ())
            if each.type == "string"
        )


def _call(node: Node, *, may_fail: bool) -> Call | None:
    callee, arguments = field(node, "function"), node.child_by_field_name("arguments")
    if arguments is None or arguments.type != "arguments" or not callee.replace(".", "").isidentifier():
        return None
    given = [each for each in arguments.named_children if each.type != "comment"]
    spread = sum(each.type == "spread_element" for each in given)
    return Call(callee, len(given) - spread, (), bool(spread), may_fail)
