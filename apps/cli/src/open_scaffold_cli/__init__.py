"""The `scaffold` command."""

import atexit
import gc
import sys
from collections.abc import Sequence
from contextlib import suppress

from open_scaffold_cli.listing import help_text

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if list(sys.argv[1:] if arguments is None else arguments) in (["--help"], ["-h"]):
        with suppress(BrokenPipeError):
            print(help_text(), flush=True)
        sys.exit(0)
    from open_scaffold_cli.root import dispatch

    atexit.register(gc.freeze)  # or the exit walks every imported object, several times
    dispatch(arguments)
