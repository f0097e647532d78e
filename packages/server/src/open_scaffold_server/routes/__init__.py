"""Every route of the API."""

from open_scaffold_server.routes import agui, ai_sdk, controls, inspector, logs, server, sessions, streams, transfers
from open_scaffold_server.routes.common import OPERATIONS

__all__ = [
    "OPERATIONS",
    "agui",
    "ai_sdk",
    "controls",
    "inspector",
    "logs",
    "server",
    "sessions",
    "streams",
    "transfers",
]
