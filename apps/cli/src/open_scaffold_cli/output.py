"""Where output goes: data to stdout, remarks to stderr, and with --json nothing but JSON to stdout."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import IO, Any

import msgspec
from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.text import Text

from open_scaffold_cli.text import UNSAFE, safe

_json_streams: list[IO[str]] = []
"""The real stdout, while `only_json` has turned `sys.stdout` away from it."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def console(file: IO[str] | None = None) -> Console:
    """A rich console, on stdout by default, that reads no markup in strings. It honours NO_COLOR."""
    return _Console(file=file or sys.stdout, markup=False, highlight=False, emoji=False)


def is_terminal(out: Console) -> bool:
    """Whether the cursor can be moved there. FORCE_COLOR does not make a pipe a terminal."""
    return out.file.isatty() and not out.is_dumb_terminal


def styled(*parts: str | tuple[str, str]) -> Text:
    """Safe text, from strings and (string, style) pairs."""
    return Text.assemble(*(safe(part) if isinstance(part, str) else (safe(part[0]), part[1]) for part in parts))


def say(*parts: str | tuple[str, str]) -> None:
    """Print a line to stdout. It is left to the terminal to wrap, so a command in it can be copied."""
    console().print(styled(*parts), soft_wrap=True)


def remark(*parts: str | tuple[str, str]) -> None:
    """Like `say`, to stderr."""
    console(sys.stderr).print(styled(*parts), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | tuple[str, str]]]) -> None:
    """Aligned columns, a row a line. Only a terminal cuts a row short."""
    out = console()
    table = [[(heading, "dim") for heading in headings]] if headings else []
    table += [[(safe(cell), "") if isinstance(cell, str) else (safe(cell[0]), cell[1]) for cell in row] for row in rows]
    widths = [max(map(cell_len, {text for text, _ in column})) for column in zip(*table, strict=True)]
    limit = out.width if is_terminal(out) else sys.maxsize

    @functools.cache
    def painted(text: str, style: str) -> str:
        """Each distinct cell is rendered once: a render for each row takes seconds on a long table."""
        with out.capture() as captured:
            out.print(Text(text, style), end="", soft_wrap=True)
        return captured.get()

    lines = []
    for row in table:
        line: list[str] = []
        room = limit
        for (text, style), width in zip(row, widths, strict=True):
            if room > 0:
                size = cell_len(text)
                text = text if size <= room else set_cell_size(text, room - 1) + "…"
                line += [painted(text, style) if style else text, " " * (width + 2 - size)]
            room -= width + 2
        lines.append("".join(line).rstrip(" ") + "\n")
    out.file.write("".join(lines))
    out.file.flush()


def json_text(value: Any, indent: int | None = 2, *, ascii: bool = False) -> str:
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=ascii)
    if indent:
        with suppress(msgspec.DecodeError, UnicodeError):  # json's own indenting is several times slower
            text = msgspec.json.format(text, indent=indent)
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any, indent: int | None = 2) -> None:
    """Print JSON to stdout. msgspec structs, such as `SessionInfo` and `Event`, take their camelCase form."""
    stream = _json_streams[-1] if _json_streams else sys.stdout
    is_unicode = (getattr(stream, "encoding", None) or "utf-8").lower().startswith("utf")
    print(json_text(value, indent, ascii=not is_unicode), file=stream, flush=True)


def highlighted_json(value: Any) -> RenderableType:
    from rich.highlighter import JSONHighlighter

    text = _folded(value, "")
    return JSONHighlighter()(text) if len(text) < 100_000 else Text(text)


def _folded(value: Any, indent: str) -> str:
    """JSON in which whatever is short stays on one line."""
    line, inner = json_text(value, None), f"{indent}  "
    if not isinstance(value, dict | list) or not value or (indent and len(indent) + len(line) <= 96):
        return line
    if isinstance(value, list):
        parts = [_folded(each, inner) for each in value]
    else:
        parts = [f"{json_text(key)}: {_folded(each, inner)}" for key, each in value.items()]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{line[-1]}"


@contextmanager
def only_json() -> Iterator[None]:
    """Send all else to stderr: the view, what a workflow prints, and what the programs that it starts print."""
    with ExitStack() as stack:
        stream: IO[str] = sys.stdout
        with suppress(OSError):  # a stream in memory has no descriptor
            out, err = sys.stdout.fileno(), sys.stderr.fileno()
            sys.stdout.flush()
            stream = stack.enter_context(open(os.dup(out), "w", encoding="utf-8"))
            stack.callback(os.dup2, stream.fileno(), out)
            os.dup2(err, out)
        stack.enter_context(redirect_stdout(sys.stderr))
        _json_streams.append(stream)
        stack.callback(_json_streams.pop)
        yield


def discard(stream: IO[str]) -> None:
    """The reader of a pipe has gone, so let whatever is still written go nowhere."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def despite_closed_pipe() -> Iterator[None]:
    """For what is printed while sessions run: they matter more than their audience."""
    try:
        yield
    except BrokenPipeError:
        discard(sys.stdout)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on stderr, if that is a terminal. It gives `update(done, total)`, and pulses until that is called."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    err = console(sys.stderr)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=err, transient=True, redirect_stdout=False)
    task = bar.add_task(safe(label), total=None)
    with ExitStack() as stack:
        if is_terminal(err):
            stack.enter_context(bar)
        yield lambda done, total: bar.update(task, completed=done, total=total)
