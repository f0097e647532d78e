"""The packages that a project declares."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import posixpath
import re
import sys
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_MANIFEST = re.compile(
    r"(^|/)(pyproject\.toml|Pipfile|package\.json|setup\.(cfg|py)|[^/]*requirements[^/]*\.(txt|in)|requirements/[^/]+)$"
)
_NAME = r"[A-Za-z0-9][\w.-]*"
_DISTRIBUTIONS = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}
OTHER_PYTHONS_MODULES = frozenset(
    {
        *("__main__", "_typeshed", "annotationlib", "compression", "profiling"),
        *("aifc", "asynchat", "asyncore", "audioop", "cgi", "crypt", "distutils", "imghdr", "imp", "telnetlib"),
    }
)
"""Those of a standard library older or newer than this one, and of type checkers."""
_LOWEST_PYTHON = re.compile(rb"""(?:requires-python|python_requires|\npython) *= *["']?[>=~^ ]*3\.(\d+)""")
NODE_MODULES = frozenset(
    {
        *("assert", "async_hooks", "buffer", "child_process", "cluster", "console", "constants", "crypto", "dgram"),
        *("diagnostics_channel", "dns", "domain", "events", "fs", "http", "http2", "https", "inspector", "module"),
        *("net", "os", "path", "perf_hooks", "process", "punycode", "querystring", "readline", "repl", "stream"),
        *("string_decoder", "timers", "tls", "tty", "url", "util", "v8", "vm", "wasi", "worker_threads", "zlib"),
    }
)


class Dependencies(NamedTuple):
    """`scripts` also has the names of the project's own packages, which can import each other."""

    python: set[str]
    scripts: set[str]
    has_python_manifest: bool
    has_script_manifest: bool


def dependencies_of(paths: Iterable[str], read: Callable[[str], bytes | None]) -> Dependencies:
    manifests = list(filter(is_manifest, paths))
    packages = [path for path in manifests if path.endswith("package.json")]
    others = [path for path in manifests if not path.endswith("package.json")]
    scripts = declared(packages, read)
    for path in packages:
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            scripts.add(str(json.loads(read(path) or b"")["name"]))
    return Dependencies(declared(others, read), scripts, bool(others), bool(packages))


def needs_newer_python(paths: Iterable[str], read: Callable[[str], bytes | None]) -> bool:
    """Whether the project says that it runs on a later Python than this one."""
    minors = [minor for path in filter(is_manifest, paths) for minor in _LOWEST_PYTHON.findall(read(path) or b"")]
    minors += re.findall(rb"\b3\.(\d+)", read(".python-version") or b"")
    return any(int(minor) > sys.version_info.minor for minor in minors)


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST.search(path))


def declared(paths: Iterable[str], read: Callable[[str], bytes | None]) -> set[str]:
    """A manifest that does not parse declares nothing."""
    names: set[str] = set()
    for path in filter(is_manifest, paths):
        with suppress(ValueError, RecursionError):
            found = _names(posixpath.basename(path), (read(path) or b"").decode("utf-8-sig"))
            names.update(found if path.endswith("package.json") else map(_normal, found))
    return names


def provides(names: Collection[str], module: str) -> bool:
    """Whether one of those distributions has that top-level Python module."""
    name = _normal(module)
    guesses = (name, f"py{name}", f"python-{name}", f"{name}-python", f"{name}-binary", _DISTRIBUTIONS.get(module))
    if any(guess in names for guess in guesses) or any(each.startswith(f"{name}-") for each in names):
        return True
    return bool(names) and any(_normal(each) in names for each in _installed().get(module, ()))


def could_provide(names: Collection[str], module: str, imported: Collection[str]) -> bool:
    """A distribution may call its modules anything. We know them if it is installed here, or imported by name."""
    if module in _installed():
        return False
    installed = {_normal(each) for distributions in _installed().values() for each in distributions}
    return bool(set(names) - installed - set(map(_normal, imported)) - {"python"})


@functools.cache
def _installed() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _names(file: str, text: str) -> Iterable[str]:
    if file == "package.json":
        return _under_dependencies(json.loads(text))
    if file == "pyproject.toml":
        return _under_dependencies(tomllib.loads(text))
    if file == "Pipfile":
        return _under_dependencies(tomllib.loads(text.replace("packages]", "dependencies]")))
    if file == "setup.py":
        lists = re.findall(r"(?:_requires?|REQUIRE\w*)\s*=\s*([\[{].*?[\]}])\s*(?:[,)]|$)", text, re.S | re.M)
        return re.findall(rf"[\"']({_NAME})", " ".join(lists))
    indent = r"[ \t]+" if file == "setup.cfg" else r"[ \t]*"
    return re.findall(rf"^{indent}({_NAME})", text, re.MULTILINE)


def _under_dependencies(value: Any, inside: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if inside and not isinstance(inner, list):
                yield key
            else:
                yield from _under_dependencies(inner, inside or "dependenc" in key.lower())
    elif inside and isinstance(value, list):
        yield from (name[0] for each in value if isinstance(each, str) and (name := re.match(_NAME, each)))
