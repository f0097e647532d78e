"""The methods of `runtime.sessions`, over HTTP."""

from importlib.util import find_spec

from open_scaffold.services import missing_extra

if not (find_spec("httpx") and find_spec("httpx2")):
    raise missing_extra("The HTTP client", "client")

from open_scaffold_client.client import Client, connect

__all__ = ["Client", "connect"]
