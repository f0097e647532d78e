"""Finds the public names, and reads their source with griffe.

A name is public when the `__all__` of a public module holds it. `tests.surface.listing` says which modules those are.
"""

import importlib
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

import griffe

from tests.surface.listing import HANDED, MODULES, OPAQUE


@dataclass(frozen=True)
class Name:
    """A public name or one of its members. `title` is how a user writes it after importing from `module`."""

    module: str
    title: str
    source: griffe.Object
    members: tuple["Name", ...] = ()
    also_in: tuple[str, ...] = ()


@cache
def loader():
    loader = griffe.GriffeLoader(allow_inspection=False)
    for package in sorted({module.partition(".")[0] for module in MODULES}):
        loader.load(package)
    return loader


def source_of(path):
    found = loader().modules_collection[path]
    return found.final_target if found.is_alias else found


@cache
def exported():
    """The source of each public name, with every module and name under which it is exported."""
    found = {}
    for module in MODULES:
        for title in importlib.import_module(module).__all__:
            if (path := f"{module}.{title}") not in MODULES:
                found.setdefault(source_of(path), []).append((module, title))
    return found


@cache
def public_names():
    """Each name once. One that several modules export is listed under the first of them."""
    return [
        Name(module, title, source, members(module, title, source), tuple(other for other, _ in others))
        for source, ((module, title), *others) in exported().items()
    ]


def members(module, title, source):
    """The functions of a namespace such as `human`, or the methods and properties of a class."""
    if source.is_module:
        found = {str(name): source[str(name)] for name in source.exports}
    elif kind := source if source.is_class else factory_class(source):
        described = {name for protocol in protocols_of(kind) for name in methods(protocol)}
        found = {name: each for name, each in methods(kind).items() if each.docstring or name not in described}
    else:
        found = {}
    return tuple(Name(module, f"{title}.{name}", each) for name, each in found.items())


def offered(kind):
    """What a class offers its users, with what it inherits from a private base. A public base has its own entry."""
    bases = takewhile(lambda base: base not in exported(), kind.mro())
    found = {name: each for owner in reversed([kind, *bases]) for name, each in owner.members.items()}
    promised = OPAQUE.get(kind.name, found)
    return {name: each for name, each in found.items() if name in promised and not name.startswith(("_", "test_"))}


def methods(kind):
    return {name: each for name, each in offered(kind).items() if each.is_function or "property" in each.labels}


def fields(kind):
    return {name: each for name, each in offered(kind).items() if each.is_attribute and "property" not in each.labels}


def is_protocol(source):
    return source.is_class and "Protocol" in map(str, source.bases)


def protocols_of(kind):
    """The public Protocols whose methods the class has, whether or not it names them as bases."""

    def has(method):
        own = kind.all_members.get(method.name)
        return own and own.is_function and len(own.parameters) == len(method.parameters)

    return [
        each for each in exported() if is_protocol(each) and each is not kind and all(map(has, methods(each).values()))
    ]


def factory_class(source):
    """The class of an object that users call as a function, as they do `phase`."""
    if source.is_attribute and isinstance(source.value, griffe.ExprCall):
        kind = source.parent.members.get(str(source.value.function))
        if kind and not kind.is_alias and kind.is_class and "__call__" in kind.members:
            return kind
    return None


def function_of(source):
    """The function whose parameters a caller fills in, if there is one."""
    if kind := factory_class(source):
        call = kind["__call__"]
        # An attribute here is `__call__ = staticmethod(function)`.
        return call if call.is_function else kind.parent[str(call.value.arguments[0])]
    if source.is_class and source.name not in HANDED:
        return next((each["__init__"] for each in [source, *source.mro()] if "__init__" in each.members), None)
    return source if source.is_function else None


def docstring_of(source):
    return (function_of(source) if factory_class(source) else source).docstring
