"""Every route of the API."""

from open_scaffold_server.routes import controls, logs, server, sessions, streams, transfers
from open_scaffold_server.routes.common import OPERATIONS

__all__ = ["OPERATIONS", "controls", "logs", "server", "sessions", "streams", "transfers"]
