"""What a plan or an edit names must exist. Only what an edit adds is checked."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator

from open_scaffold_pilot.guards.findings import Finding, Verdict, verdict_of
from open_scaffold_pilot.guards.imports import import_finding, is_surely_ours, member_finding
from open_scaffold_pilot.guards.scope import Scope, tidy
from open_scaffold_pilot.knowledge.dependencies import needs_newer_python
from open_scaffold_pilot.knowledge.facts import Call, Import, Parameters, Symbol, Uses
from open_scaffold_pilot.knowledge.grammars import language_of
from open_scaffold_pilot.knowledge.parsing import read_uses
from open_scaffold_pilot.knowledge.syntax import syntax_problem
from open_scaffold_pilot.overlays import Overlay
from open_scaffold_pilot.plans import Plan
from open_scaffold_pilot.words import hint

_REEXPORTS = 5
"""How many modules a name is followed through."""
_SAMPLES = re.compile(r"(^|/)(_*fixtures?_*|test_?data|templates?|tests?/(.+/)?(data|cases|samples)|[^/]*\{\{[^/]*)/")
"""Folders whose files are often wrong on purpose, or are filled in before they are used."""
_PROVIDED_NAMES = {
    *("_", "ngettext", "display", "get_ipython", "reveal_type", "WindowsError"),
    *("PythonFinalizationError", "frozendict", "sentinel"),
}
"""Built in where gettext, IPython, a type checker, Windows or a newer Python runs the code."""


def verify_plan(plan: Plan, tree: Overlay, scope: Scope) -> Verdict:
    return verdict_of(_plan_findings(plan, tree, scope))


def verify_edit(path: str, before: Overlay, after: Overlay) -> Verdict:
    """What is wrong with `path` in `after`, or may be, that was not so in `before`."""
    old, new = before.read(path), after.read(path)
    findings = () if new is None else _edit_findings(path, old, new, after)
    return verdict_of(Finding(text, certain and not _SAMPLES.search(path)) for text, certain in findings)


def _plan_findings(plan: Plan, tree: Overlay, scope: Scope) -> Iterator[Finding]:
    index = tree.index
    made: dict[str, set[str]] = {}
    for task in plan.actions:
        earlier = {path for id in task.depends_on for path in made[id]}
        made[task.id] = earlier | set(map(tidy, task.new_files))
        for path in task.paths:
            if problem := scope.problem(path):
                yield Finding(f"Task {task.id!r}: {problem}")
            elif path not in index.paths and path not in made[task.id]:
                nearest = hint(path, index.paths)
                yield Finding(f"Task {task.id!r}: there is no file {path!r}.{nearest} A new one goes in new_files.")
    for task in plan.tasks:
        for name in task.symbols:
            if not index.find(name):
                # It may be nested, a library's, in a language that is not indexed, or made by an earlier task.
                word = re.compile(rb"\b%b\b" % re.escape(re.split(r"[.:#]", name.removesuffix("()"))[-1].encode()))
                occurs = task.depends_on or any(
                    word.search(tree.read(path) or b"") for path in (*task.paths, *tree.paths)
                )
                nearest = hint(name, index.nearest(name))
                yield Finding(f"Task {task.id!r}: there is no symbol {name!r}.{nearest}", certain=not occurs)


def _edit_findings(path: str, old: bytes | None, new: bytes, tree: Overlay) -> Iterator[Finding]:
    if syntax_problem(path, new):
        newer = needs_newer_python(tree.paths, tree.read)
        now, then = (None if data is None else syntax_problem(path, data, newer_python=newer) for data in (new, old))
        if now and now.certain and not (then and then.certain):
            yield Finding(f"{path} would not parse: {now.reason}.")
            return
        if now and (now.certain or not then):
            yield Finding(f"{path} may not parse: {now.reason}.", certain=False)
    if not language_of(path) or tree.facts(path) is None:
        return
    uses, had = read_uses(path, new), read_uses(path, old or b"")
    known = {(each.module, each.name) for each in had.imports}
    for used in uses.imports:
        if (used.module, used.name) not in known and (found := import_finding(path, used, tree)):
            yield Finding(f"{path}:{used.line}: {found.text}", found.certain and not used.may_fail)
    for call, line in uses.calls.items():
        if call not in had.calls and (found := _call_finding(path, call, uses, tree)):
            yield Finding(f"{path}:{line}: {found.text}", found.certain and not call.may_fail)


def _call_finding(path: str, call: Call, uses: Uses, tree: Overlay) -> Finding | None:
    owner, _, name = call.callee.rpartition(".")
    if call.callee.partition(".")[0] in uses.rebound:
        return None
    file: str | None = path
    sources = [each for each in uses.imports if each.alias == (owner or name)]
    certain = all(not each.may_fail and is_surely_ours(path, each.module, tree) for each in sources)
    if owner:
        modules = {_module_bound(path, each, tree) for each in sources}
        if len(modules) != 1 or (module := modules.pop()) is None:
            return None
        if found := member_finding(path, module, name, tree):
            return Finding(found.text, found.certain and certain)
        file = tree.modules.file(path, module)
    elif language_of(path) == "python" and name not in uses.mentioned and not hasattr(builtins, name):
        return _undefined(path, name, uses, tree)
    symbol = _definition(file, name, tree, uses.imports if not owner else None)
    if symbol and symbol.parameters and (misfit := _misfit(call, symbol.parameters)):
        # JavaScript lets any function be called with any arguments.
        text = f"the call of {call.callee} {misfit} Its signature is: {symbol.signature}"
        return Finding(text, certain and language_of(path) != "javascript")
    return None


def _undefined(path: str, name: str, uses: Uses, tree: Overlay) -> Finding | None:
    if name in _PROVIDED_NAMES or any(each.name == "*" for each in uses.imports):
        return None
    certain = not ((facts := tree.facts(path)) and facts.open)
    if found := tree.index.find(name):
        return Finding(f"{name!r} is not defined or imported here. It is at {found[0]}.", certain)
    nearest = hint(name, [*uses.mentioned, *dir(builtins), *tree.index.nearest(name)])
    return Finding(f"{name!r} is not defined.{nearest}", certain)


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
