"""The HTTP API, a worker and the inspector, as one ASGI app."""

from importlib.util import find_spec

from open_scaffold.services import missing_extra

if not all(map(find_spec, ("starlette", "sse_starlette", "uvicorn"))):
    raise missing_extra("The server", "server")

from open_scaffold_server.app import App, create_app
from open_scaffold_server.serving import serve

__all__ = ["App", "create_app", "serve"]
