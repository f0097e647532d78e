"""The packages that a project declares."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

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
NODE_MODULES = frozenset(
    {
        *("assert", "async_hooks", "buffer", "child_process", "cluster", "console", "constants", "crypto", "dgram"),
        *("diagnostics_channel", "dns", "domain", "events", "fs", "http", "http2", "https", "inspector", "module"),
        *("net", "os", "path", "perf_hooks", "process", "punycode", "querystring", "readline", "repl", "stream"),
        *("string_decoder", "timers", "tls", "tty", "url", "util", "v8", "vm", "wasi", "worker_threads", "zlib"),
    }
)


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST.search(path))


def declared(paths: Iterable[str], read: Callable[[str], bytes | None]) -> set[str]:
    """A manifest that does not parse declares nothing."""
    names: set[str] = set()
    for path in filter(is_manifest, paths):
        with suppress(ValueError, RecursionError):
            names.update(map(_normal, _names(posixpath.basename(path), (read(path) or b"").decode("utf-8-sig"))))
    return names


def provides(names: Collection[str], module: str) -> bool:
    """Whether one of those distributions has that top-level Python module."""
    name = _normal(module)
    guesses = (name, f"py{name}", f"python-{name}", f"{name}-python", f"{name}-binary", _DISTRIBUTIONS.get(module))
    if any(guess in names for guess in guesses) or any(each.startswith(f"{name}-") for each in names):
        return True
    return bool(names) and any(_normal(each) in names for each in _installed().get(module, ()))


@functools.cache
def _installed() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())


def _normal(name: str) -> str:
    return name if name.startswith("@") else re.sub(r"[-_.]+", "-", name).lower()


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
