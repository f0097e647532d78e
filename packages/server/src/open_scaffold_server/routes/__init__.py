"""Every route of the API."""

from open_scaffold_server.routes import controls, inspector, logs, server, sessions, streams, transfers
from open_scaffold_server.routes.common import OPERATIONS

__all__ = ["OPERATIONS", "controls", "inspector", "logs", "server", "sessions", "streams", "transfers"]
