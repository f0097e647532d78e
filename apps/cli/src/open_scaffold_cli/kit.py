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
Options   `Database`, `Json` (name the parameter `as_json`), `SessionId`. `command_line` spells a command to copy.
Output    `say` (stdout), `remark` (stderr) and `print_table` take strings and (string, style) pairs, and make them
          safe. `print_json`. Anywhere else, put `safe` or `brief` around all outside text. `short_id`, `usage_text`,
          `STATUS_STYLES`.
Sessions  `open_existing` creates no database; `find_session` takes a unique prefix.
Running   `run_live` is all of `scaffold run`: the view, questions, Ctrl-C, the outcome and its JSON. `read_answer`
          reads text as `scaffold respond` does, and `interruptible` handles Ctrl-C.
"""

from open_scaffold_cli.answers import read_answer
from open_scaffold_cli.invoking import DONE, FAILED, WAITING, WRONG_INPUT, command, exit_status, report
from open_scaffold_cli.live.interrupts import interruptible
from open_scaffold_cli.live.running import run_live
from open_scaffold_cli.options import Database, Json, SessionId, command_line
from open_scaffold_cli.output import print_json, print_table, remark, say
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
    "SessionId",
    "brief",
    "command",
    "command_line",
    "exit_status",
    "find_session",
    "interruptible",
    "new_app",
    "open_existing",
    "print_json",
    "print_table",
    "read_answer",
    "remark",
    "report",
    "run_live",
    "safe",
    "say",
    "short_id",
    "usage_text",
]
