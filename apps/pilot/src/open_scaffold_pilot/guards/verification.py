"""What a plan or an edit names must exist. Only what an edit adds is checked, and only where the answer is certain."""

from __future__ import annotations

import builtins
import posixpath
import sys
from collections.abc import Iterator

from open_scaffold_pilot.guards.scope import Scope, tidy
from open_scaffold_pilot.knowledge.dependencies import NODE_MODULES, provides
from open_scaffold_pilot.knowledge.facts import Call, Import, Parameters, Symbol, Uses
from open_scaffold_pilot.knowledge.index import Index
from open_scaffold_pilot.knowledge.parsing import language_of, read_facts, read_uses, syntax_problem
from open_scaffold_pilot.overlays import Overlay
from open_scaffold_pilot.plans import Plan
from open_scaffold_pilot.words import hint

_REEXPORTS = 5
"""How many modules a name is followed through."""


def plan_problems(plan: Plan, index: Index, scope: Scope) -> Iterator[str]:
    made: dict[str, set[str]] = {}
    for task in plan.actions:
        earlier = {path for id in task.depends_on for path in made[id]}
        made[task.id] = earlier | set(map(tidy, task.new_files))
        for path in task.paths:
            if problem := scope.problem(path):
                yield f"Task {task.id!r}: {problem}"
            elif path not in index.paths and path not in made[task.id]:
                nearest = hint(path, index.paths)
                yield f"Task {task.id!r}: there is no file {path!r}.{nearest} A new one goes in new_files."
    for task in plan.tasks:
        for name in task.symbols:
            if not index.find(name):
                yield f"Task {task.id!r}: there is no symbol {name!r}.{hint(name, index.nearest(name))}"


def edit_problems(path: str, before: Overlay, after: Overlay) -> list[str]:
    """What is wrong with `path` in `after` that was not so in `before`."""
    old, new = before.read(path), after.read(path)
    if new is None:
        return []
    if (problem := syntax_problem(path, new)) and not _is_beyond_us(path, old, new):
        return [f"{path} would not parse: {problem}."]
    if not language_of(path) or after.facts(path) is None:
        return []
    uses, had = read_uses(path, new), read_uses(path, old or b"")
    known = {(each.module, each.name) for each in had.imports}
    problems = [
        f"{path}:{each.line}: {problem}"
        for each in uses.imports
        if (each.module, each.name) not in known and (problem := _import_problem(path, each, after))
    ]
    problems += [
        f"{path}:{line}: {problem}"
        for call, line in uses.calls.items()
        if call not in had.calls and (problem := _call_problem(path, call, uses, after))
    ]
    return list(dict.fromkeys(problems))


def _is_beyond_us(path: str, old: bytes | None, new: bytes) -> bool:
    """A file that did not parse before may be in a dialect: JSON with comments, or a newer Python than ours."""
    if old is None or not syntax_problem(path, old):
        return False
    return not language_of(path) or read_facts(path, old) is None or read_facts(path, new) is not None


def _import_problem(path: str, used: Import, tree: Overlay) -> str | None:
    is_python = language_of(path) == "python"
    if is_python and (stem := tree.modules.stem(path, used.module)) is not None:
        if stem not in tree.modules.stems and stem != ".":
            if not used.module.startswith(".") and provides(tree.dependencies, used.module.partition(".")[0]):
                return None
            return f"there is no module {used.module!r}.{hint(posixpath.basename(stem), _inside(stem + '/..', tree))}"
    elif not used.module.startswith("."):
        return _dependency_problem(used.module, is_python, tree)
    elif tree.modules.file(path, used.module) is None:
        wanted = posixpath.normpath(posixpath.join(path, "..", used.module))
        return f"there is no file for the import {used.module!r}.{hint(wanted, tree.paths)}"
    if used.name in ("", "*", "default") or tree.modules.submodule(path, used):
        return None
    return _member_problem(path, used.module, used.name, tree)


def _dependency_problem(module: str, is_python: bool, tree: Overlay) -> str | None:
    def package(name: str) -> str:
        return name.partition(".")[0] if is_python else "/".join(name.split("/")[: 1 + name.startswith("@")])

    top = package(module)
    if is_python:
        is_built_in = top in sys.stdlib_module_names
    else:
        # With a scheme or one of these signs it is no package's name, but an alias from the project's settings.
        is_built_in = top in NODE_MODULES or ":" in top or top.startswith(("@/", "~", "#", "$", "/"))
    if is_built_in or top.lower() in tree.dependencies:
        return None
    if any(package(each.module) == top for facts in tree.index.facts.values() for each in facts.imports):
        return None
    if provides(tree.dependencies, top) if is_python else top.replace("_", "-").replace(".", "-") in tree.dependencies:
        return None
    names = [*tree.dependencies, *((*tree.modules.top_names, *sys.stdlib_module_names) if is_python else NODE_MODULES)]
    manifest = "pyproject.toml or a requirements file" if is_python else "package.json"
    return f"{top!r} is neither in the project nor declared in {manifest}.{hint(top, names)}"


def _inside(stem: str, tree: Overlay) -> list[str]:
    folder = posixpath.normpath(stem)
    return [posixpath.basename(each) for each in tree.modules.stems if (posixpath.dirname(each) or ".") == folder]


def _member_problem(path: str, module: str, name: str, tree: Overlay) -> str | None:
    file = tree.modules.file(path, module)
    facts = tree.facts(file) if file else None
    if facts is None or facts.open or name.startswith("__"):
        return None
    names = [each.name for each in facts.symbols if "." not in each.name]
    names += [each.alias.partition(".")[0] for each in facts.imports if each.alias]
    if stem := tree.modules.stem(path, module) if language_of(path) == "python" else None:
        names += _inside(stem, tree)
    return None if name in names else f"{file} defines no {name!r}.{hint(name, names)}"


def _call_problem(path: str, call: Call, uses: Uses, tree: Overlay) -> str | None:
    owner, _, name = call.callee.rpartition(".")
    if call.callee.partition(".")[0] in uses.rebound:
        return None
    file: str | None = path
    if owner:
        modules = {_module_bound(path, each, tree) for each in uses.imports if each.alias == owner}
        if len(modules) != 1 or (module := modules.pop()) is None:
            return None
        if problem := _member_problem(path, module, name, tree):
            return problem
        file = tree.modules.file(path, module)
    elif language_of(path) == "python" and name not in uses.mentioned and not hasattr(builtins, name):
        if name == "_" or any(each.name == "*" for each in uses.imports):
            return None
        if found := tree.index.find(name):
            return f"{name!r} is not defined or imported here. It is at {found[0]}."
        return f"{name!r} is not defined.{hint(name, [*uses.mentioned, *dir(builtins), *tree.index.nearest(name)])}"
    symbol = _definition(file, name, tree, uses.imports if not owner else None)
    if symbol and symbol.parameters and (misfit := _misfit(call, symbol.parameters)):
        return f"the call of {call.callee} {misfit} Its signature is: {symbol.signature}"
    return None


def _module_bound(path: str, used: Import, tree: Overlay) -> str | None:
    """The module that an import's alias stands for, if it is one."""
    if not used.name:
        return used.module
    if tree.modules.submodule(path, used) is None:
        return None
    package = tree.modules.file(path, used.module)
    facts = tree.facts(package) if package else None
    # A package may put something else in the place of its own module.
    if facts and used.name in (*(each.name for each in facts.symbols), *(each.alias for each in facts.imports)):
        return None
    return used.module + ("" if used.module.endswith(".") else ".") + used.name


def _definition(file: str | None, name: str, tree: Overlay, imports: list[Import] | None) -> Symbol | None:
    """The one definition behind a name. With several, such as overloads, none."""
    for _ in range(_REEXPORTS):
        if file is None or (facts := tree.facts(file)) is None:
            break
        symbols = [each for each in facts.symbols if each.name == name]
        sources = {(each.module, each.name) for each in imports or facts.imports if each.alias == name}
        if len(symbols) + len(sources) != 1:
            break
        if symbols:
            return symbols[0]
        module, name = sources.pop()
        file, imports = tree.modules.file(file, module), None
    return None


def _misfit(call: Call, takes: Parameters) -> str | None:
    if call.positional > len(takes.positional) and not takes.rest:
        return f"has {call.positional} positional arguments, and it takes at most {len(takes.positional)}."
    filled = takes.positional[: call.positional]
    for keyword in call.keywords:
        if keyword not in takes.keywords and not takes.any_keyword:
            return f"has the unknown keyword {keyword!r}.{hint(keyword, takes.keywords)}"
        if keyword in filled and keyword in takes.keywords:
            return f"gives {keyword!r} twice."
    missing = [name for name in takes.required if name not in (*filled, *call.keywords)]
    return f"lacks {', '.join(missing)}." if missing and not call.spread else None
