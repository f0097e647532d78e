"""What the apps share: git, a user's commands, and files as people save them. It is no public API."""

from open_scaffold_workspace.files import read_text
from open_scaffold_workspace.git import Git, GitError, GitResult, data_folder, find_root
from open_scaffold_workspace.processes import CommandResult, guarded, run_command
from open_scaffold_workspace.words import listed
from open_scaffold_workspace.yaml_files import parse_fields, parse_yaml, read_yaml

__all__ = [
    "CommandResult",
    "Git",
    "GitError",
    "GitResult",
    "data_folder",
    "find_root",
    "guarded",
    "listed",
    "parse_fields",
    "parse_yaml",
    "read_text",
    "read_yaml",
    "run_command",
]
