"""The pytest plugin. Every name that it adds starts with `scaffold`, and it imports the runtime only when used."""

from __future__ import annotations

import hashlib
import re
from collections.abc import AsyncIterator, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from open_scaffold import Runtime
    from open_scaffold_testing.clock import ManualClock

pytest.register_assert_rewrite("open_scaffold_testing.bus_contract", "open_scaffold_testing.store_contract")

_PASSED = pytest.StashKey[bool]()
_LONGEST_NAME = 80


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("scaffold", "Open Scaffold").addoption(
        "--scaffold-record", action="store_true", help="Call the real models, and replace each test's recordings."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "scaffold(**options): arguments for the open_runtime of scaffold_runtime.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.when == "call" and "scaffold_runtime" in getattr(item, "fixturenames", ()):
        item.stash[_PASSED] = report.passed
        if call.excinfo is not None and getattr(call.excinfo.value, "code", None) == "RECORDING_NOT_FOUND":
            report.sections.append(("Open Scaffold", f"To record it: pytest --scaffold-record '{item.nodeid}'"))
    return report


@pytest.fixture
def scaffold_options() -> dict[str, Any]:
    """Override this to give `open_runtime` arguments, such as `providers` or `services`, for many tests."""
    return {}


@pytest.fixture
def scaffold_clock() -> ManualClock:
    """A clock that only the test moves. A test that asks for it has it in its `scaffold_runtime`."""
    from open_scaffold_testing.clock import ManualClock

    return ManualClock()


@pytest.fixture
async def scaffold_runtime(
    request: pytest.FixtureRequest, anyio_backend: object, scaffold_options: dict[str, Any]
) -> AsyncIterator[Runtime]:
    """An in-memory runtime that plays this test's recordings. With `mode="live"` it calls its providers instead."""
    from open_scaffold import open_runtime

    own_folder = _recordings_of(request)
    options = {"database": ":memory:", **scaffold_options}
    for marker in reversed([*request.node.iter_markers("scaffold")]):
        if marker.args:
            raise pytest.UsageError("The scaffold marker takes keywords only, such as mode='live'.")
        options.update(marker.kwargs)
    if "scaffold_clock" in request.fixturenames:
        options["clock"] = request.getfixturevalue("scaffold_clock")
    recording = request.config.getoption("scaffold_record") and "mode" not in options
    if options.get("mode") != "live" and "recorder" not in options:
        options.setdefault("recordings", own_folder)
    options.setdefault("mode", "live" if recording else "playback")
    before = _written(own_folder) if recording and options.get("recordings") == own_folder else {}
    async with open_runtime(**options) as runtime:
        yield runtime
        if before and request.node.stash.get(_PASSED, False):
            for key, _ in before.items() & _written(own_folder).items():
                await runtime.recorder.delete(key)  # the test no longer sends it


def _recordings_of(request: pytest.FixtureRequest) -> Path:
    """`recordings/MODULE/TEST`, beside its file."""
    names = [node.name for node in request.node.listchain() if isinstance(node, pytest.Class)]
    name, _, ids = request.node.name.removesuffix("]").partition("[")
    parts = ids.split("-") if ids else []
    # The event loop changes no prompt, so its runs share their recordings.
    backend = getattr(getattr(request.node, "callspec", None), "params", {}).get("anyio_backend")
    if backend in parts:
        parts.remove(backend)
    return request.path.parent / "recordings" / request.path.stem / _folder_name(".".join([*names, name]), parts)


def _folder_name(test: str, ids: list[str]) -> str:
    """Safe on every file system, also one that ignores case, and different for every test."""
    name = "-".join([test, *ids])
    if test.isascii() and re.fullmatch(r"[a-z0-9_]*", "".join(ids)) and len(name) <= _LONGEST_NAME:
        return name
    readable = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[:_LONGEST_NAME]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _written(folder: Path) -> dict[str, tuple[int, int]]:
    return {path.stem: (path.stat().st_mtime_ns, path.stat().st_ino) for path in folder.glob("*.json")}
