"""Reaching a Temporal server, with errors that say what to fix and hold no secret."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import timedelta

import anyio
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.service import RPCError

from open_scaffold import ConfigError

_PATIENCE = 8
"""Seconds for the server's first answers."""
_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+\])(:(?P<port>[0-9]{1,5}))?", re.ASCII)
_DEFAULT_PORT = 7233
_REFUSED = re.compile(r"Unauthenticated|PermissionDenied|UNAUTHENTICATED|PERMISSION_DENIED")


async def connect(address: str | None, namespace: str | None) -> Client:
    """What is not given, and TLS and the API key, come from the SDK's own variables and profile."""
    settings = _settings(address, namespace)
    try:
        with anyio.fail_after(_PATIENCE):
            client = await Client.connect(**settings, connect_timeout=timedelta(seconds=_PATIENCE))
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
            return client
    except (RuntimeError, ValueError, TimeoutError, RPCError) as error:
        message = _explain(error, settings)
    raise ConfigError(message)  # outside the handler: the cause may quote the key


def without_secrets(text: str, secrets: Iterable[object]) -> str:
    for secret in filter(None, secrets):
        text = text.replace(str(secret), "***")
    return text


def _settings(address: str | None, namespace: str | None) -> ClientConnectConfig:
    try:
        settings = ClientConfig.load_client_connect_config()
    except OSError as error:
        raise ConfigError(f"A TLS file in Temporal's settings cannot be read: {error}") from error
    except (RuntimeError, ValueError) as error:
        # Only its first line: the others quote the file, which may hold a key.
        raise ConfigError(f"Temporal's settings cannot be read: {str(error).splitlines()[0]}") from None
    given = settings.get("target_host", "localhost") if address is None else address
    found = _ADDRESS.fullmatch(str(given).strip())
    if found is None or not 0 < (port := int(found["port"] or _DEFAULT_PORT)) < 2**16:
        # It is not quoted, as it may hold a password.
        raise ConfigError(
            "Temporal's address is HOST:PORT, such as localhost:7233, with no scheme, user or path. "
            "An API key goes in TEMPORAL_API_KEY."
        )
    settings["target_host"] = f"{found['host']}:{port}"
    settings["namespace"] = namespace or settings.get("namespace") or "default"
    if key := settings.pop("api_key", "").strip():
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("TEMPORAL_API_KEY holds a character that no key has. Copy it again.")
        settings["api_key"] = key
    elif settings.get("tls") is True:
        del settings["tls"]  # The SDK turns it on even for an empty key. When it is asked for, it is a TLSConfig.
    return settings


def _explain(error: Exception, settings: ClientConnectConfig) -> str:
    server, namespace = f"Temporal at {settings['target_host']}", settings["namespace"]
    status = error.status.name if isinstance(error, RPCError) else ""
    if status == "NOT_FOUND":
        return f"{server} has no namespace {namespace!r}. Create it, or name another."
    if _REFUSED.search(f"{status} {error}"):
        return f"{server} refused the credentials for namespace {namespace!r}. Check TEMPORAL_API_KEY."
    secrets = [settings.get("api_key"), *settings.get("rpc_metadata", {}).values()]
    cause = without_secrets(str(error), secrets) or f"no answer within {_PATIENCE} s"
    tls = "on (TEMPORAL_TLS=false turns it off)" if settings.get("tls") else "off (TEMPORAL_TLS=true turns it on)"
    return f"Cannot reach {server}. Check the address, and that the server runs. TLS is {tls}. The cause: {cause:.300}"
