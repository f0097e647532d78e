"""The `scaffold` command. Apps that add commands to it use `open_scaffold_cli.kit`."""

from open_scaffold_cli.root import main

__all__ = ["main"]
