"""Every route of the API."""

from open_scaffold_server.routes import agui, controls, inspector, logs, server, sessions, streams, transfers
from open_scaffold_server.routes.common import OPERATIONS

__all__ = ["OPERATIONS", "agui", "controls", "inspector", "logs", "server", "sessions", "streams", "transfers"]
