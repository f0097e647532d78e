"""What the board and the pilot share: git, a user's commands, and files as people save them."""

from open_scaffold_workspace.files import parse_yaml, read_text, read_yaml
from open_scaffold_workspace.git import Git, GitError, GitResult, data_folder, find_root
from open_scaffold_workspace.processes import CommandResult, guarded, run_command

__all__ = [
    "CommandResult",
    "Git",
    "GitError",
    "GitResult",
    "data_folder",
    "find_root",
    "guarded",
    "parse_yaml",
    "read_text",
    "read_yaml",
    "run_command",
]
