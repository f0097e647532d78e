"""Writes the declaration of a public name as Python, in terms that a user can look up."""

import textwrap

import griffe

from tests.reference.names import exported, fields, function_of, source_of

WIDTH = 100
OURS = ("open_scaffold", "builtins")
STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def declaration(name):
    source = name.source
    if source.is_class:
        return class_declaration(source)
    if function := function_of(source):
        return function_declaration(name.title.rpartition(".")[2], function)
    return "" if source.is_module else variable(source)


def class_declaration(kind):
    parents = public_bases(kind)[:1]
    # An attribute with neither a type nor a default declares nothing. The table of fields describes it.
    body = [variable(field) for field in fields(kind).values() if field.annotation or "class-attribute" in field.labels]
    constructor = function_of(kind)
    if constructor and any(parameters(constructor)) and constructor not in map(function_of, parents):
        body += [""] * bool(body) + [function_declaration("__init__", constructor)]
    head = f"class {kind.name}({parents[0].name}):" if parents else f"class {kind.name}:"
    return head + "\n" + textwrap.indent("\n".join(body), "    ") if body else ""


def public_bases(kind):
    return [base for base in kind.mro() if base in exported()]


def function_declaration(title, function):
    head = f"{'async ' * ('async' in function.labels)}def {title}("
    tail = f") -> {written(function.returns)}" if function.returns and title != "__init__" else ")"
    listed = list(parameters(function))
    if len(line := head + ", ".join(listed) + tail) > WIDTH:
        line = "\n".join([head, *(f"    {each}," for each in listed), tail])
    # Such a function is entered with `with`, which its return type alone would not say.
    managers = [f"@{each.value}\n" for each in function.decorators if str(each.value).endswith("contextmanager")]
    return "".join(managers) + line


def parameters(function):
    kinds = griffe.ParameterKind
    previous = None
    for each in function.parameters:
        if each.name in ("self", "cls") or each.name.startswith("_"):
            continue
        if previous is kinds.positional_only and each.kind is not previous:
            yield "/"
        if each.kind is kinds.keyword_only and previous not in (kinds.keyword_only, kinds.var_positional):
            yield "*"
        default = None if each.kind in STARS else each.default
        yield annotated(STARS.get(each.kind, "") + each.name, each.annotation, default)
        previous = each.kind
    if previous is kinds.positional_only:
        yield "/"


def variable(source):
    """A field, property, constant or type alias. A value that a call makes is left out, as it is no declaration."""
    value = source.value
    if isinstance(value, griffe.ExprCall) and source.parent.is_class:
        given = {each.name: each.value for each in value.arguments if isinstance(each, griffe.ExprKeyword)}
        if str(value.function).endswith("field"):
            factory = given.get("factory") or given.get("default_factory")
            value = f"{factory}()" if factory else given.get("default")
    elif isinstance(value, griffe.ExprCall) and source.name.islower():
        value = None if source.annotation else f"{value.function}(...)"
    if source.parent.is_class and "class-attribute" not in source.labels:
        value = None
    return annotated(source.name, source.annotation, value)


def annotated(name, annotation, default):
    return name + (f": {written(annotation)}" if annotation else "") + (f" = {written(default)}" if default else "")


def written(expression):
    """The expression, with each private type alias or constant replaced by what it stands for."""
    if isinstance(expression, str):
        return expression
    if isinstance(expression, griffe.ExprAttribute):
        return expression.last.name if expression.canonical_path.startswith(OURS) else str(expression)
    if isinstance(expression, griffe.ExprSubscript) and (meaning := private_value(expression.left)):
        return written(meaning)
    if isinstance(expression, griffe.ExprName):
        return written(private_value(expression) or expression.name)
    return "".join(map(written, expression.iterate(flat=False)))


def private_value(expression):
    if not isinstance(expression, griffe.ExprName) or not expression.canonical_path.startswith("open_scaffold"):
        return None
    source = source_of(expression.canonical_path)
    is_type_variable = source.is_attribute and str(source.value).startswith("TypeVar(")
    return source.value if source.is_attribute and source not in exported() and not is_type_variable else None
