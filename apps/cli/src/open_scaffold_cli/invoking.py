"""From an async function to a command: its event loop, its errors and its exit status."""

from __future__ import annotations

import functools
import inspect
import io
import os
import re
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ParamSpec

import anyio
import typer

import open_scaffold
from open_scaffold import AgentError, ScaffoldError, StateError, Status, StepError, WorkflowError
from open_scaffold_cli.logs import printing_warnings
from open_scaffold_cli.output import discard, only_json, print_json, remark

P = ParamSpec("P")

DONE, FAILED, WRONG_INPUT, WAITING = 0, 1, 2, 3
_CLOSED_PIPE = 141
"""What a shell reports for a program that SIGPIPE ends."""

_NOT_THE_USERS = (
    "<",
    os.path.dirname(__file__) + os.sep,
    os.path.dirname(open_scaffold.__file__) + os.sep,
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
)


def command(function: Callable[P, Awaitable[int | None]]) -> Callable[P, None]:
    """Make an async function fit for `app.command()`. What it returns is the exit status.

    A `ScaffoldError` or `OSError` becomes one message and a status. If its `as_json` argument is true, only
    `print_json` reaches stdout. A paragraph of its docstring that starts with "Examples:" keeps its lines.
    """

    @functools.wraps(function)
    def invoke(*arguments: P.args, **options: P.kwargs) -> None:
        as_json = bool(options.get("as_json"))
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        try:
            with only_json() if as_json else nullcontext(), printing_warnings():
                status = anyio.run(_reporting, functools.partial(function, *arguments, **options), as_json)
                sys.stdout.flush()
        except BrokenPipeError:
            discard(sys.stdout)
            status = _CLOSED_PIPE
        raise typer.Exit(status)

    invoke.__doc__ = re.sub("^Examples?:", "\b\n\\g<0>", inspect.getdoc(function) or "", flags=re.MULTILINE)
    return invoke


def exit_status(outcome: Status | ScaffoldError) -> int:
    """The exit status for where a session stands, or for an error."""
    if not isinstance(outcome, ScaffoldError):
        return {"completed": DONE, "failed": FAILED, "aborted": FAILED}.get(outcome, WAITING)
    in_the_workflow = isinstance(outcome, AgentError | StepError | WorkflowError | StateError)
    refused = outcome.category in ("validation", "user") and not outcome.retryable
    return WRONG_INPUT if refused and not in_the_workflow else FAILED


def report(error: ScaffoldError, stored: Mapping[str, Any] | None = None) -> None:
    """Print an error's message to stderr, with the user's own line if that is where it began.

    `stored` is the error in its session's log, if it failed one. Its traceback is printed too.
    """
    if os.environ.get("SCAFFOLD_TRACEBACK"):
        remark("".join(traceback.format_exception(error)))
    remark(("Error: ", "bold red"), error.message)
    if place := failed_at(stored):
        remark("  ", (place, "cyan"))
        if lines := stored_traceback(stored):
            remark((lines, "dim"))
    elif frame := _users_frame(error):
        remark("  ", (_place(frame.filename, frame.lineno), "cyan"), "  ", frame.line or "")


def failed_at(error: Mapping[str, Any] | None) -> str | None:
    """The `file:line` of the user's code that a stored error began in."""
    origin = _origin(error)
    return _place(str(origin["file"]), origin["line"]) if "file" in origin and "line" in origin else None


def stored_traceback(error: Mapping[str, Any] | None) -> str:
    return textwrap.indent(str(_origin(error).get("traceback", "")).rstrip(), "  ")


def _origin(error: Mapping[str, Any] | None) -> Mapping[str, Any]:
    origin = (error or {}).get("origin")
    return origin if isinstance(origin, Mapping) else {}


def _place(file: str, line: object) -> str:
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raise the first error of a task group bare."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


async def _reporting(function: Callable[[], Awaitable[int | None]], as_json: bool) -> int:
    try:
        with unwrapped():
            return await function() or DONE
    except BrokenPipeError:
        raise
    except OSError as fault:
        error = ScaffoldError(f"{fault.filename}: {fault.strerror}." if fault.filename else f"{fault}.")
        error.category = "infrastructure"
    except ScaffoldError as fault:
        error = fault
    report(error)
    if as_json:
        print_json({"error": error.to_dict()})
    return exit_status(error)


def _users_frame(error: BaseException) -> traceback.FrameSummary | None:
    if error.__cause__ is not None and (deeper := _users_frame(error.__cause__)):
        return deeper
    frames = list(traceback.extract_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
    # An app's own frames are not the user's either.
    own = (frame for frame in reversed(frames) if not frame.filename.startswith(_NOT_THE_USERS))
    return next((frame for frame in own if f"{os.sep}open_scaffold_" not in frame.filename), None)
