"""Pilot's own errors."""

from __future__ import annotations

import importlib.util

from open_scaffold import ConfigError, ScaffoldError, ToolError

DEAD_ENDS = ("INVALID_GOAL", "NO_MODEL", "NOT_APPROVED", "NOT_CONVERGED")
"""The codes of the failures after which a resume cannot help."""

_EXTRA = (
    "diskcache",
    "json5",
    "pathspec",
    "tree_sitter",
    "tree_sitter_javascript",
    "tree_sitter_python",
    "tree_sitter_typescript",
)


class ConvergenceError(ScaffoldError):
    """A mission ran out of rounds, or stopped making progress. `details` has its `distance` and `rounds`."""

    code = "NOT_CONVERGED"
    category = "verification"


class Refused(ToolError):
    """A guard turned down what an agent asked for. The message tells it why."""

    code = "REFUSED_BY_GUARD"


def require_extra() -> None:
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise ConfigError(
            f"Pilot needs the 'pilot' extra ({missing[0]} is missing). "
            "Install it with: pip install 'open-scaffold[pilot]'",
            code="MISSING_EXTRA",
        )
