"""What the user's code raises, as an error that fails its own session at most, and says where it came from."""

from __future__ import annotations

import re
import sysconfig
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any, TypeVar

from open_scaffold.domain.errors import E, ScaffoldError, StoreError, caused, describe
from open_scaffold.domain.text import shortened, storable

T = TypeVar("T")

on_a_worker: ContextVar[bool] = ContextVar("open_scaffold.on_a_worker", default=False)
"""Elsewhere a `KeyboardInterrupt` may be the Ctrl-C of the person who started the run, so it is let through."""

_MOST_FRAMES = 30
_LONGEST_LINE = 1_000
_LONGEST_TRACEBACK = 8_000
_OWN_FOLDER = str(PurePath(__file__).parents[2])
_OWN_MODULE = re.compile(r"open_scaffold(?!_examples)")
"""The board and the pilot count as ours. The examples stand for the user's code."""
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class CallbackFault(Exception):
    """Carries the name of the callback that raised its `__cause__`."""


def as_failure(raised: BaseException) -> Exception:
    """An ordinary exception in place of one that would end the process, such as `SystemExit`."""
    if isinstance(raised, Exception):
        return raised
    if isinstance(raised, KeyboardInterrupt) and not on_a_worker.get():
        raise raised
    deed = f"called sys.exit({raised.code!r:.80})" if isinstance(raised, SystemExit) else f"raised {describe(raised)}"
    return caused(ScaffoldError(f"it {deed}.", code="EXITED"), raised)


def from_elsewhere(error: StoreError) -> ScaffoldError:
    """The fault of some other database is an ordinary failure. That of the session's own stops the run."""
    return caused(ScaffoldError(error.message, code=error.code, retryable=error.retryable), error)


def setting(name: str, value: object, *arguments: Any) -> Any:
    """One of an agent's settings, which may be a function of the state."""
    return callback(name, value, *arguments) if callable(value) else value


def callback(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Raises a `ScaffoldError` as it is, and anything else as a `CallbackFault`."""
    try:
        return function(*arguments)
    except StoreError as error:
        raise from_elsewhere(error) from error
    except (ScaffoldError, CallbackFault):
        raise
    except BaseException as raised:
        as_failure(raised)
        raise name_callback(name, raised) from raised


def name_callback(name: str, raised: BaseException) -> Exception:
    if isinstance(raised, ScaffoldError):
        return raised
    fault = CallbackFault(f"{name} raised {describe(raised)}")
    fault.__cause__ = raised
    return fault


def with_origin(error: E) -> E:
    """Note the file, line and traceback of the user's code that the error, or one of its causes, came from."""
    raised: BaseException | None = error
    seen = set()
    while raised is not None and error.origin is None and id(raised) not in seen:
        seen.add(id(raised))
        error.origin = (raised.origin if isinstance(raised, ScaffoldError) else None) or _origin(raised, error)
        raised = raised.__cause__
    return error


def _origin(raised: BaseException, error: ScaffoldError) -> dict[str, Any] | None:
    foreign = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(raised.__traceback__)
        if not _OWN_MODULE.match(frame.f_globals.get("__name__", ""))
        and not frame.f_code.co_filename.startswith("<frozen")
    ]
    users = [place for place in foreign if not place[0].startswith(_LIBRARY_FOLDERS)]
    # The user's code may be installed among the libraries. It is then the first that the runtime called.
    if not users and not (foreign and error.category == "execution"):
        return None
    file, line = users[-1] if users else foreign[0]
    return {"file": storable(file), "line": line, "traceback": _traceback(raised)}


def _traceback(raised: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(raised, limit=-_MOST_FRAMES)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(_OWN_FOLDER)]
    text = "".join(shortened(piece.rstrip("\n"), _LONGEST_LINE) + "\n" for piece in summary.format())
    return storable(text[-_LONGEST_TRACEBACK:])
