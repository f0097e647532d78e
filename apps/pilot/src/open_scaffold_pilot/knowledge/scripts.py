"""Reading a JavaScript or TypeScript syntax tree."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from open_scaffold_pilot.knowledge.facts import (
    Call,
    Facts,
    Import,
    Parameters,
    Symbol,
    Uses,
    descendants,
    field,
    heading,
    line_of,
    text_of,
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
    if b"require(" in source:
        found.imports += [each for node in descendants(root) for each in _required(node)]
    exports = any(node.type == "export_statement" for node in root.named_children)
    found.open = not exports or b"export *" in source or b"declare " in source
    return found


def uses(root: Node) -> Uses:
    found = Uses()
    for node in descendants(root):
        found.imports += [*_imports(node), *_required(node)]
        if node.type == "call_expression" and (call := _call(node)):
            found.calls.setdefault(call, line_of(node))
        elif node.type in _NAMES and (parent := node.parent):
            found.mentioned.add(text_of(node))
            is_local = parent.type in ("variable_declarator", "function_declaration") and not _is_top(parent)
            if is_local or parent.type in _BINDERS or parent.type.endswith(("_pattern", "assignment_expression")):
                found.rebound.add(text_of(node))
    return found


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
            if node.type == "required_parameter" and not node.child_by_field_name("value"):
                found.required.append(name)
    return found


def _imports(node: Node) -> Iterator[Import]:
    if node.type not in ("import_statement", "export_statement") or not (source := field(node, "source")[1:-1]):
        return
    line = line_of(node)
    yield Import(source, "", "", line)
    for each in descendants(node):
        if each.type in ("import_specifier", "export_specifier"):
            yield Import(source, field(each, "name"), field(each, "alias") or field(each, "name"), line)
        elif each.type == "namespace_import":
            yield Import(source, "", text_of(each.named_child(0)), line)
        elif each.type == "identifier" and each.parent and each.parent.type == "import_clause":
            yield Import(source, "default", text_of(each), line)


def _required(node: Node) -> Iterator[Import]:
    if node.type == "call_expression" and field(node, "function") == "require":
        arguments = node.child_by_field_name("arguments")
        yield from (
            Import(text_of(each)[1:-1], "", "", line_of(node))
            for each in (arguments.named_children if arguments else ())
            if each.type == "string"
        )


def _call(node: Node) -> Call | None:
    callee, arguments = field(node, "function"), node.child_by_field_name("arguments")
    if arguments is None or arguments.type != "arguments" or not callee.replace(".", "").isidentifier():
        return None
    given = [each for each in arguments.named_children if each.type != "comment"]
    spread = sum(each.type == "spread_element" for each in given)
    return Call(callee, len(given) - spread, (), bool(spread))
