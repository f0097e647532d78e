"""What the board and the pilot use, so that their commands look and behave like the rest. It is no public API."""

from open_scaffold_cli.answers import read_answer
from open_scaffold_cli.invoking import DONE, FAILED, WAITING, WRONG_INPUT, command, exit_status, report
from open_scaffold_cli.live.interrupts import interruptible
from open_scaffold_cli.live.running import run_live
from open_scaffold_cli.options import Json, command_line
from open_scaffold_cli.output import print_json, print_table, remark, say
from open_scaffold_cli.root import new_app
from open_scaffold_cli.stored import find_session
from open_scaffold_cli.text import STATUS_STYLES, brief, safe, short_id, usage_text

__all__ = [
    "DONE",
    "FAILED",
    "STATUS_STYLES",
    "WAITING",
    "WRONG_INPUT",
    "Json",
    "brief",
    "command",
    "command_line",
    "exit_status",
    "find_session",
    "interruptible",
    "new_app",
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
