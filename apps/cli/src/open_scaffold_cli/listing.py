"""The commands, and the help that lists them. It needs no typer, which takes most of the time that help may take."""

from __future__ import annotations

import ast
import importlib.util
import textwrap
from pathlib import Path
from typing import NamedTuple

ENTRY_POINTS = "open_scaffold.commands"


class Listed(NamedTuple):
    section: str
    address: str
    summary: str


_SECTIONS = {
    "Run": {
        "demo": ("running:demo", "Run the support-desk example. It needs no key."),
        "run": ("running:run", "Run a workflow, with a live view."),
        "chat": ("running:chat", "Talk to a chat. Ctrl-C stops a reply."),
        "resume": ("running:resume", "Continue a stored session."),
        "start": ("queueing:start", "Queue a session for a worker."),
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
        "send": ("steering:send", "Send a message to a chat."),
        "cancel": ("steering:cancel", "Stop a reply, or any round's work. The session goes on."),
        "signal": ("steering:signal", "Send a value to a session's receive() or on_signal."),
        "pause": ("steering:pause", "Pause a session once its work in flight is done."),
        "abort": ("steering:abort", "End a session for good."),
    },
    "Travel in time": {
        "replay": ("travel:replay", "Watch a stored session again."),
        "fork": ("travel:fork", "Branch a new session off any position."),
        "diff": ("travel:diff", "Compare two sessions."),
        "verify": ("checking:verify", "Check today's code against stored sessions."),
        "backtest": ("backtesting:backtest", "Try today's code on stored sessions, and compare the results."),
    },
    "Keep data": {
        "export": ("keeping:export", "Write a session to a JSON Lines file."),
        "import": ("keeping:import_session", "Read a session from an export."),
        "delete": ("keeping:delete", "Remove sessions and their children."),
        "erase": ("keeping:erase", "Remove a session with its forks and recordings."),
        "db": ("database:db", "Back up, restore, vacuum, check or prune the database."),
    },
}

BUILT_IN = {
    name: Listed(section, f"open_scaffold_cli.commands.{address}", summary)
    for section, commands in _SECTIONS.items()
    for name, (address, summary) in commands.items()
}

_HELP = """\
Usage: scaffold [OPTIONS] COMMAND [ARGS]...

  Run, watch and steer durable LLM-agent workflows.

{commands}
Options:
  --version             Show the version.
  --install-completion  Install completion for the current shell.
  --show-completion     Print that completion script.
  -h, --help            Show this, or after a command, its options and examples.

Examples:
  scaffold demo
  scaffold run flows.py --input otters
  scaffold respond 3f2a yes

Exit status: 0 done, 1 failed, 2 wrong usage or input, 3 waiting or paused."""


def all_commands() -> dict[str, Listed]:
    from importlib.metadata import entry_points  # slow, and a built-in command needs none

    apps = (each for each in entry_points(group=ENTRY_POINTS) if each.name not in BUILT_IN)
    return BUILT_IN | {each.name: Listed("Apps", each.value, _summary(each.module)) for each in apps}


def help_text() -> str:
    commands, sections = all_commands(), dict[str, str]()
    width = max(map(len, commands))
    for name, each in commands.items():
        row = textwrap.fill(f"  {name:<{width}}  {each.summary}", 79, subsequent_indent=" " * (width + 4))
        sections[each.section] = sections.get(each.section, f"{each.section}:\n") + f"{row}\n"
    return _HELP.format(commands="\n".join(sections.values()))


def _summary(module: str) -> str:
    """The first line of the docstring of an app's package, read without running it."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    try:
        source = Path((spec and spec.origin) or "").read_bytes()
        return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
    except (OSError, SyntaxError, ValueError):
        return ""
