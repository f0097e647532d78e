"""The list of commands. One is imported only when it is used, so that `scaffold --help` loads no runtime."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import pkgutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

ENTRY_POINTS = "open_scaffold.commands"


class Listed(NamedTuple):
    section: str
    address: str
    summary: str


_BUILT_IN = {
    "Run": {
        "demo": ("running:demo", "Run the support-desk example. It needs no key."),
        "run": ("running:run", "Run a workflow, with a live view."),
        "resume": ("running:resume", "Continue a stored session."),
        "worker": ("serving:worker", "Run sessions as they become ready."),
        "serve": ("serving:serve", "Serve the inspector and the HTTP API, with a worker."),
    },
    "Look": {
        "list": ("reading:list_sessions", "List sessions, newest first."),
        "show": ("reading:show", "Show a session and its state."),
        "events": ("reading:events", "Print a session's log."),
        "graph": ("checking:graph", "Print a workflow's phases as a Mermaid diagram."),
    },
    "Steer, from any process": {
        "respond": ("steering:respond", "Answer a session's open question."),
        "signal": ("steering:signal", "Send a value to a session's on_signal."),
        "pause": ("steering:pause", "Pause a session once its work in flight is done."),
        "abort": ("steering:abort", "End a session for good."),
    },
    "Travel in time": {
        "replay": ("travel:replay", "Watch a stored session again."),
        "fork": ("travel:fork", "Branch a new session off any position."),
        "diff": ("travel:diff", "Compare two sessions."),
        "verify": ("checking:verify", "Check today's code against stored sessions."),
    },
    "Keep data": {
        "export": ("keeping:export", "Write a session to a JSON Lines file."),
        "import": ("keeping:import_session", "Read a session from an export."),
        "delete": ("keeping:delete", "Remove sessions and their children."),
        "db": ("keeping:db", "Back up, restore, vacuum, check or prune the database."),
    },
}

_HELP = """Run, watch and steer durable LLM-agent workflows."""

_EPILOG = """\b
Examples:
  scaffold demo
  scaffold run flows.py --input otters
  scaffold respond 3f2a yes
  scaffold run --help

Exit status: 0 done, 1 failed, 2 wrong usage or input, 3 waiting or paused."""


class Commands(TyperGroup):
    """`commands` holds only names and summaries, which is all that help and completion of names need."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._listed = {
            name: Listed(section, f"open_scaffold_cli.commands.{address}", summary)
            for section, commands in _BUILT_IN.items()
            for name, (address, summary) in commands.items()
        }

    @cached_property
    def _all(self) -> dict[str, Listed]:
        from importlib.metadata import entry_points  # slow, and a built-in command needs none

        apps = (each for each in entry_points(group=ENTRY_POINTS) if each.name not in self._listed)
        return self._listed | {each.name: Listed("Apps", each.value, _summary(each.module)) for each in apps}

    def list_commands(self, ctx: Any) -> list[str]:
        self.commands = {name: TyperCommand(name, short_help=each.summary) for name, each in self._all.items()}
        return list(self.commands)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name = args[0]
        if listed := self._listed.get(name) or self._all.get(name):
            return name, _load(name, listed), args[1:]
        self.list_commands(ctx)  # for "did you mean"
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self._all))
        for section in dict.fromkeys(each.section for each in self._all.values()):
            with formatter.section(section):
                formatter.write_dl(
                    [(name.ljust(width), each.summary) for name, each in self._all.items() if each.section == section]
                )

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        formatter.write_text(_EPILOG)


def _load(name: str, listed: Listed) -> Any:
    try:
        app = pkgutil.resolve_name(listed.address)
    except ModuleNotFoundError as error:
        typer.echo(f"Error: scaffold {name} cannot be loaded: {error}. Install the packages that it needs.", err=True)
        raise typer.Exit(2) from error
    if isinstance(app, typer.Typer):
        command: Any = typer.main.get_group(app)
    else:
        single = new_app()
        single.command(name, help=f"{listed.summary}\n\n{inspect.getdoc(app)}")(app)
        command = typer.main.get_command(single)
    command.name = name
    return command


def _summary(module: str) -> str:
    """The first line of the docstring of an app's package, read without running it."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    try:
        source = Path((spec and spec.origin) or "").read_bytes()
        return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
    except (OSError, SyntaxError, ValueError):
        return ""


def new_app(help: str | None = None, **settings: Any) -> typer.Typer:
    """A typer app whose help looks like the rest. It is plain text: rich takes longer to import than help may take."""
    defaults = {
        "rich_markup_mode": None,
        "add_completion": False,
        "no_args_is_help": True,
        "pretty_exceptions_enable": False,
        "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 100},
    }
    return typer.Typer(help=help, **defaults | settings)  # type: ignore[arg-type]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"scaffold {version('open-scaffold')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    app = new_app(_HELP, cls=Commands, add_completion=True, callback=_options)
    typer.main.get_command(app).main(arguments, prog_name="scaffold")
