"""From a TARGET to the workflows that it names."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from open_scaffold import (
    Agent,
    ConfigError,
    DefinitionError,
    InvalidInput,
    ScaffoldError,
    Subflow,
    Tool,
    Workflow,
    open_runtime,
)
from open_scaffold.services import suggest

_FORMS = "A target is file.py, file.py:name or package.module:name."


class Loaded(NamedTuple):
    source: str
    workflows: dict[str, Workflow[Any]]
    """By the names of their variables."""
    runtime_options: Mapping[str, Any]

    def only(self) -> Workflow[Any]:
        """The one workflow that is not merely a child of another."""
        children = {child for each in self.workflows.values() for child in _descendants(each)}
        tops = {name: each for name, each in self.workflows.items() if each not in children}
        if len(tops) > 1:
            choices = ", ".join(f"{self.source}:{name}" for name in tops)
            raise InvalidInput(f"{self.source} has several workflows. Name one: {choices}.")
        return next(iter(tops.values()))

    def named(self, name: str) -> Workflow[Any]:
        """The workflow that a stored session runs."""
        for each in self.workflows.values():
            if each.name == name:
                return each
        found = ", ".join(repr(each.name) for each in self.workflows.values())
        raise InvalidInput(f"That session runs workflow {name!r}, but the target gives {found}. Name the one it runs.")


def load(target: str) -> Loaded:
    source, name = _split(target)
    module = _import(source)
    first_names = {each: variable for variable, each in reversed(_workflows(module).items())}
    workflows = {variable: each for each, variable in reversed(first_names.items())}
    if not workflows:
        raise InvalidInput(f"{source} has no workflow. Assign one at its top level: flow = workflow(...).")
    if name is not None:
        known = {each.name: each for each in workflows.values()} | _workflows(module)
        if name not in known:
            raise InvalidInput(f"{source} has no workflow {name!r}. {suggest(name, workflows)}")
        workflows = {name: known[name]}
    return Loaded(source, workflows, _runtime_options(source, module))


def load_functions(target: str, *, also: Callable[[object], bool] = lambda _: False) -> dict[str, Any]:
    """The one that is named, or else the module's own public functions, and the values that `also` picks."""
    source, name = _split(target)
    module = _import(source)
    known = {key: each for key, each in vars(module).items() if callable(each) or also(each)}
    if name is not None:
        if name not in known:
            raise InvalidInput(f"{source} has no function {name!r}. {suggest(name, known)}")
        return {name: known[name]}
    own = {
        key: each
        for key, each in known.items()
        if not key.startswith("_") and (also(each) or (inspect.isfunction(each) and each.__module__ == module.__name__))
    }
    if not own:
        raise InvalidInput(f"{source} defines no function. Define one at its top level, or name one: {source}:name.")
    return own


def runtime_options(targets: Iterable[Loaded], **given: Any) -> dict[str, Any]:
    """The keywords for `open_runtime`: the targets' own, under those given on the command line."""
    merged: dict[str, Any] = {}
    for key, value in (item for target in targets for item in target.runtime_options.items()):
        merged[key] = {**merged.get(key, {}), **value} if isinstance(value, Mapping) else value
    return merged | {key: value for key, value in given.items() if value is not None}


def _split(target: str) -> tuple[str, str | None]:
    named = re.fullmatch(r"(.+):([^:/\\]+)", target)
    return (named[1], named[2]) if named and not target.endswith(".py") else (target, None)


def _descendants(workflow: Workflow[Any]) -> Iterator[Workflow[Any]]:
    """Its subflows and sub-agents, and theirs, as far as they are known without a state."""
    children = [work.workflow for work in workflow.works if isinstance(work, Subflow)]
    for work in workflow.works:
        if isinstance(work, Agent) and not callable(work.tools):
            children += [each.child for each in work.tools if isinstance(each, Tool) and each.child is not None]
    for child in children:
        yield child
        yield from _descendants(child)


def _workflows(module: ModuleType) -> dict[str, Workflow[Any]]:
    return {variable: each for variable, each in vars(module).items() if isinstance(each, Workflow)}


def _runtime_options(source: str, module: ModuleType) -> Mapping[str, Any]:
    options = getattr(module, "runtime_options", {})
    if not isinstance(options, Mapping):
        raise ConfigError(f"runtime_options in {source} must be a dict of keywords for open_runtime.")
    # Commands that take no target must find the same sessions, so a target cannot say where they are kept.
    valid = [key for key in inspect.signature(open_runtime).parameters if key not in ("database", "store")]
    for key in options.keys() - valid:
        hint = "Use --database or SCAFFOLD_DATABASE." if key in ("database", "store") else suggest(str(key), valid)
        raise ConfigError(f"runtime_options in {source} cannot set {key!r}. {hint}")
    return options


def _import(source: str) -> ModuleType:
    is_module = not source.lower().endswith(".py") and all(part.isidentifier() for part in source.split("."))
    if not is_module and not os.path.isfile(source):
        raise InvalidInput(f"There is no file {source}. {_FORMS}")
    try:
        if is_module:
            _search_first(Path.cwd())
            return importlib.import_module(source)
        return _import_file(Path(source).resolve())
    except ScaffoldError as error:
        raise DefinitionError(error.message, code=error.code) from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and is_module and f"{source}.".startswith(f"{error.name}."):
            raise InvalidInput(f"There is no module {source}. {_FORMS}") from None
        raise DefinitionError(f"{source} cannot be imported. {_explain(error)}") from error


def _import_file(path: Path) -> ModuleType:
    """Under the name that its neighbours would import it by, so that it is run once, and can import them."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    _search_first(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if root != path.parent:
        return importlib.import_module(name)
    if taken := sys.modules.get(name):
        if getattr(taken, "__file__", None) == str(path):
            return taken
        name = f"_scaffold_target_{name}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _explain(error: BaseException) -> str:
    said = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    if isinstance(error, SystemExit) or re.search("running event loop|Already running|'await' outside", said):
        return f'{said}. Put what it runs by itself under `if __name__ == "__main__":`.'
    return said
