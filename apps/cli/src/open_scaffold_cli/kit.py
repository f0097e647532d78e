"""What an app needs to add commands to `scaffold` that look and behave like the rest.

Name a typer app in the entry-point group `open_scaffold.commands`. `scaffold --help` lists it with the first line of
its top-level package's docstring, and imports it only when it is used.

    app = kit.new_app("Keep notes.")

    @app.command()
    @kit.command
    async def show(id: kit.SessionId, database: kit.Database = None, as_json: kit.Json = False) -> int:
        async with kit.open_existing(database) as runtime:
            info = await kit.find_session(runtime, id)
        kit.print_json(info) if as_json else kit.say((info.workflow, "bold"), " is ", info.status)
        return kit.exit_status(info.status)

Commands  `new_app`; `command` runs an async function, reports its errors and exits with what it returns: `DONE`,
          `FAILED`, `WRONG_INPUT`, `WAITING` or `exit_status(status or error)`. `report` prints an error and goes on.
Options   `Database`, `Json` (name the parameter `as_json`), `Model`, `ModeOption`, `Recordings`, `SessionId`;
          `command_line` spells a command for the user to copy.
Output    `say` (stdout) and `remark` (stderr) take strings and (string, style) pairs, and make them safe, as do
          `styled` and `print_table`. `print_json`, `progress`. For rich's own renderables: `console`, with `safe`
          or `brief` around all outside text. `short_id`, `usage_text`, `STATUS_STYLES`.
Sessions  `open_existing` creates no database; `find_session` takes a unique prefix.
Files     `read_text` and `read_data` (JSON or YAML) read what people really save, and raise `InvalidInput`.
Running   `run_live` is all of `scaffold run`: the view, questions, Ctrl-C, the outcome and its JSON. Its parts:
          `live_view`, `ask` where `can_ask`, `read_answer` and `interruptible`.
"""

from open_scaffold_cli.answers import read_answer
from open_scaffold_cli.files import read_data, read_text
from open_scaffold_cli.invoking import DONE, FAILED, WAITING, WRONG_INPUT, command, exit_status, report
from open_scaffold_cli.live.asking import ask, can_ask
from open_scaffold_cli.live.interrupts import interruptible
from open_scaffold_cli.live.running import run_live
from open_scaffold_cli.live.view import live_view
from open_scaffold_cli.options import Database, Json, Model, ModeOption, Recordings, SessionId, command_line
from open_scaffold_cli.output import console, print_json, print_table, progress, remark, say, styled
from open_scaffold_cli.root import new_app
from open_scaffold_cli.stored import find_session, open_existing
from open_scaffold_cli.text import STATUS_STYLES, brief, safe, short_id, usage_text

__all__ = [
    "DONE",
    "FAILED",
    "STATUS_STYLES",
    "WAITING",
    "WRONG_INPUT",
    "Database",
    "Json",
    "ModeOption",
    "Model",
    "Recordings",
    "SessionId",
    "ask",
    "brief",
    "can_ask",
    "command",
    "command_line",
    "console",
    "exit_status",
    "find_session",
    "interruptible",
    "live_view",
    "new_app",
    "open_existing",
    "print_json",
    "print_table",
    "progress",
    "read_answer",
    "read_data",
    "read_text",
    "remark",
    "report",
    "run_live",
    "safe",
    "say",
    "short_id",
    "styled",
    "usage_text",
]
