"""The typer group at the top. A command is imported only when it is used."""

from __future__ import annotations

import inspect
import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from open_scaffold_cli.listing import BUILT_IN, Listed, all_commands, help_text

_CONTEXT: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
_ENV_FILE = Path(".env")
_IN_OTHERS_REPOSITORIES = ("board", "pilot")


class Commands(TyperGroup):
    """`commands` holds only names and summaries, which is all that the completion of names needs."""

    def list_commands(self, ctx: Any) -> list[str]:
        self.commands = {name: TyperCommand(name, short_help=each.summary) for name, each in all_commands().items()}
        return list(self.commands)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name = args[0]
        if listed := BUILT_IN.get(name) or all_commands().get(name):
            if not ctx.resilient_parsing and _reads_env_file(args):
                from open_scaffold_cli.env_file import read_env_file

                read_env_file(_ENV_FILE)
            return name, _with_plain_flags(_load(name, listed)), args[1:]
        self.list_commands(ctx)  # for "did you mean"
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(help_text())


def _reads_env_file(words: list[str]) -> bool:
    """A folder named .env is a virtual environment."""
    only_help = [word for word in words if word.startswith("-")] in (["-h"], ["--help"])
    return words[0] not in _IN_OTHERS_REPOSITORIES and not only_help and os.path.isfile(_ENV_FILE)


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


def _with_plain_flags(command: Any) -> Any:
    """Typer's own flags default to None, and it imports pydantic to check that. It does not for False."""
    for each in command.get_params(typer.Context(command, **_CONTEXT)):
        if each.name in ("help", "install_completion", "show_completion"):
            each.default = False
    for inner in getattr(command, "commands", {}).values():
        _with_plain_flags(inner)
    return command


def new_app(help: str | None = None, **settings: Any) -> typer.Typer:
    """A typer app whose help looks like the rest. It is plain text, as rich is slow to import."""
    defaults = {
        "rich_markup_mode": None,
        "add_completion": False,
        "no_args_is_help": True,
        "pretty_exceptions_enable": False,
        "context_settings": _CONTEXT,
    }
    return typer.Typer(help=help, **defaults | settings)  # type: ignore[arg-type]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"scaffold {version('open-scaffold')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    pass


def dispatch(arguments: Sequence[str] | None) -> None:
    app = new_app(cls=Commands, add_completion=True, callback=_options)
    _with_plain_flags(typer.main.get_command(app)).main(arguments, prog_name="scaffold")
