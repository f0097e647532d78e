"""Whether an import leads somewhere."""

from __future__ import annotations

import posixpath
import re
import sys
from contextlib import suppress
from pathlib import PurePosixPath

from open_scaffold_pilot.guards.findings import Finding
from open_scaffold_pilot.knowledge.dependencies import NODE_MODULES, OTHER_PYTHONS_MODULES, could_provide, provides
from open_scaffold_pilot.knowledge.facts import Import
from open_scaffold_pilot.knowledge.grammars import language_of
from open_scaffold_pilot.knowledge.parsing import read_uses
from open_scaffold_pilot.overlays import Overlay
from open_scaffold_pilot.words import hint

_UNREAD_MANIFEST = re.compile(r"(^|/)(setup\.py|environment\.ya?ml|pixi\.toml|BUILD(\.bazel)?|\.gitmodules)$")
_OWN_SEARCH_PATH = re.compile(rb"sys\.path|importorskip|^# /// script", re.MULTILINE)
_TOOL_SETTINGS = re.compile(r"(\.config\.[cm]?[jt]s|\.d\.ts|\.babelrc|(^|/)(package|deno)\.jsonc?)$")
_TOOL_ALIASES = re.compile(rb"alias|moduleNameMapper|modulePaths|declare module|\"imports\"", re.IGNORECASE)


def import_finding(path: str, used: Import, tree: Overlay) -> Finding | None:
    if language_of(path) == "python":
        if (stem := tree.modules.stem(path, used.module)) is None:
            return _python_package(path, used.module.partition(".")[0], tree)
        if stem not in tree.modules.stems and stem != ".":
            if not used.module.startswith(".") and provides(tree.dependencies.python, used.module.partition(".")[0]):
                return None
            nearest = hint(posixpath.basename(stem), _inside(stem + "/..", tree))
            certain = is_surely_ours(path, used.module, tree) and not _is_unseen(stem, tree)
            return Finding(f"there is no module {used.module!r}.{nearest}", certain)
    elif tree.modules.file(path, used.module) is None:
        if not used.module.startswith("."):
            return _script_package(path, used.module, tree)
        wanted = posixpath.normpath(posixpath.join(path, "..", used.module.partition("?")[0]))
        text = f"there is no file for the import {used.module!r}.{hint(wanted, tree.paths)}"
        return Finding(text, not _is_unseen(wanted, tree))
    if used.name in ("", "*", "default") or tree.modules.submodule(path, used):
        return None
    return member_finding(path, used.module, used.name, tree)


def member_finding(path: str, module: str, name: str, tree: Overlay) -> Finding | None:
    file = tree.modules.file(path, module)
    if file is None or (facts := tree.facts(file)) is None or facts.open or name.startswith("__"):
        return None
    names = [each.name for each in facts.symbols if "." not in each.name]
    names += [each.alias.partition(".")[0] for each in facts.imports if each.alias]
    if stem := tree.modules.stem(path, module) if language_of(path) == "python" else None:
        names += _inside(stem, tree)
    if name in names:
        return None
    # A loop, a `with` or a rare kind of export can bind a name that the index does not list.
    doubtful = name in read_uses(file, tree.read(file) or b"").mentioned
    if stem and posixpath.basename(file).startswith("__init__."):
        doubtful = doubtful or _is_unseen(f"{stem}/{name}", tree)
    return Finding(
        f"{file} defines no {name!r}.{hint(name, names)}", not doubtful and is_surely_ours(path, module, tree)
    )


def is_surely_ours(path: str, module: str, tree: Overlay) -> bool:
    """A Python file in some far folder, such as docs/yaml.py, may only share its name with the module that is meant."""
    if language_of(path) != "python" or module.startswith("."):
        return True
    root = (tree.modules.stem(path, module) or "").removesuffix(module.replace(".", "/"))
    is_searched = path.startswith(root) or root.endswith("src/") or f"{root}pyproject.toml" in tree.paths
    return is_searched and (root == "" or root.endswith("src/") or not provides(tree.dependencies.python, module))


def _python_package(path: str, top: str, tree: Overlay) -> Finding | None:
    declared = tree.dependencies.python
    if top in sys.stdlib_module_names or top in OTHER_PYTHONS_MODULES or provides(declared, top):
        return None
    imported = {each.module.partition(".")[0] for facts in tree.index.facts.values() for each in facts.imports}
    if top in imported:
        return None
    nearest = hint(top, [*declared, *tree.modules.top_names, *sys.stdlib_module_names])
    doubtful = (
        not tree.dependencies.has_python_manifest
        or could_provide(declared, top, imported)
        or any(map(_UNREAD_MANIFEST.search, tree.paths))
        or _OWN_SEARCH_PATH.search(tree.read(path) or b"")
        or any(tree.project.root.glob(f"*/lib/python*/site-packages/{top}*"))
    )
    text = f"{top!r} is neither in the project nor declared in pyproject.toml or a requirements file.{nearest}"
    return Finding(text, not doubtful)


def _script_package(path: str, module: str, tree: Overlay) -> Finding | None:
    def package(name: str) -> str:
        return "/".join(name.split("/")[: 1 + name.startswith("@")])

    top, declared = package(module), tree.dependencies.scripts
    types = f"@types/{top.removeprefix('@').replace('/', '__')}"
    if top in NODE_MODULES or top in declared or types in declared:
        return None
    if tree.modules.aliases.may_cover(path, module):
        return Finding(f"no file was found for the import {module!r}, which may be an alias.", certain=False)
    # With a scheme or one of these signs it is no package's name, but an alias from some tool's settings.
    if ":" in top or "!" in top or top.startswith(("@/", "~", "#", "$", "/")) or not top:
        return None
    if any(package(each.module) == top for facts in tree.index.facts.values() for each in facts.imports):
        return None
    folders = [tree.project.root / folder / "node_modules" for folder in PurePosixPath(path).parents]
    doubtful = (
        not tree.dependencies.has_script_manifest
        or any((folder / name).is_dir() for folder in folders for name in (top[:200], types[:200]))
        or any(_TOOL_ALIASES.search(tree.read(each) or b"") for each in filter(_TOOL_SETTINGS.search, tree.paths))
    )
    nearest = hint(top, [*declared, *NODE_MODULES])
    return Finding(f"{top!r} is neither in the project nor declared in package.json.{nearest}", not doubtful)


def _is_unseen(stem: str, tree: Overlay) -> bool:
    """Whether a module may be there though the index lacks it: built, generated, linked or in another language."""
    from pathspec import GitIgnoreSpec

    place, pure = tree.project.root / stem, PurePosixPath(stem)
    if ".." in pure.parts or len(stem) > 200:
        return True
    name = pure.name.removesuffix("_pb2")
    for each in place.parent.iterdir() if place.parent.is_dir() else ():
        path = str(pure.with_name(each.name))
        is_source = path in tree.contents or (path in tree.index.paths and language_of(path))
        has_files = any(known.startswith(f"{path}/") for known in tree.index.paths) if each.is_dir() else False
        if f"{each.name}.".startswith(f"{name}.") and not is_source and not has_files:
            return True
    for folder in pure.parents:
        rules = (tree.read(str(folder / ".gitignore")) or b"").decode("utf-8-sig", errors="replace").splitlines()
        inner = str(pure.relative_to(folder))
        with suppress(ValueError):  # git skips a malformed rule
            if any(GitIgnoreSpec.from_lines(rules).match_files(inner + end for end in ("", "/", ".py", ".ts", ".js"))):
                return True
        if (above := tree.project.root / folder).is_symlink() or (folder.name and (above / ".git").exists()):
            return True
    return False


def _inside(stem: str, tree: Overlay) -> list[str]:
    folder = posixpath.normpath(stem)
    return [posixpath.basename(each) for each in tree.modules.stems if (posixpath.dirname(each) or ".") == folder]
