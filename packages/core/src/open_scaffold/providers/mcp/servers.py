"""`mcp()`: the tools of a Model Context Protocol server. The `mcp` package is imported on first use."""

from __future__ import annotations

import hashlib
import importlib
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import anyio.to_thread
import attrs
from msgspec.structs import replace
from pyrsistent import PMap, pmap

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import (
    Duration,
    check_instance,
    check_setting,
    optional_seconds,
    seconds,
)
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.definitions.tools import ApprovalRule, Listing, ListTools, Tool, check_approval
from open_scaffold.domain.errors import DefinitionError, caused, missing_extra, suggest

_WHERE = "mcp()"
_LONGEST_NAME = 64


@attrs.frozen(kw_only=True)
class McpServer:
    """Made by `mcp()`. Two are equal, and share a connection, when they reach the same server in the same way."""

    target: str | tuple[str, ...] = attrs.field(repr=False)
    env: PMap[str, str] = attrs.field(repr=False)
    headers: PMap[str, str] = attrs.field(repr=False)
    cwd: str | None
    connect_timeout: float = attrs.field(eq=False)
    tools: tuple[str, ...] | None = attrs.field(eq=False)
    prefix: str = attrs.field(eq=False)
    approval: bool | Mapping[str, ApprovalRule] = attrs.field(eq=False)
    retry: Retry | None = attrs.field(eq=False)
    timeout: float | None = attrs.field(eq=False)
    instructions: bool = attrs.field(eq=False)

    @property
    def label(self) -> str:
        """For errors, which are logged: a URL's path and a command's arguments may hold a secret."""
        shown = urlsplit(self.target).netloc.rpartition("@")[2] if isinstance(self.target, str) else self.target[0]
        return f"MCP server {shown!r}"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[ListTools]:
        try:
            # On a thread, because the import takes long enough to stall every other session.
            client = await anyio.to_thread.run_sync(importlib.import_module, "open_scaffold.providers.mcp.client")
        except ImportError as error:
            raise caused(missing_extra("An MCP server", "mcp"), error) from error
        async with client.connected(self) as list_tools:
            yield list_tools

    def offer(self, listing: Listing) -> list[Tool]:
        served = {each.name: each for each in listing.tools}
        rules = {} if isinstance(self.approval, bool) else self.approval
        for name in (*(self.tools or ()), *rules):
            if name not in served and name not in listing.withdrawn:
                raise DefinitionError(f"{self.label} has no tool {name!r}. {suggest(name, served)}")
        for name in rules.keys() & served:
            parameters = served[name].spec.parameters.get("properties", {})
            check_approval(f"Tool {name!r} of {self.label}", rules[name], parameters)
        chosen = [name for name in (served if self.tools is None else self.tools) if name in served]
        return [
            attrs.evolve(
                served[name],
                spec=replace(served[name].spec, name=shown),
                approval=rules.get(name, self.approval is True),
                retry=self.retry,
                timeout=self.timeout,
                instructions=self._introduced(served[name].instructions),
            )
            for name, shown in _names_for_models(self.prefix, chosen).items()
        ]

    def _introduced(self, instructions: str | None) -> str:
        """The model should know whose words these are, and that they name tools without the prefix."""
        if not (instructions and self.instructions):
            return ""
        which = f"the tools whose names begin with {self.prefix!r}" if self.prefix else "some of your tools"
        return f"From the server of {which}:\n{instructions}"


def _names_for_models(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """Names that become alike end in a hash of the original, which no order of listing or restart changes."""
    cleaned = {name: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name)[:_LONGEST_NAME] for name in names}
    uses = Counter(cleaned.values())
    for name, shown in cleaned.items():
        if uses[shown] > 1 and shown != prefix + name:
            ending = "_" + hashlib.sha256((prefix + name).encode()).hexdigest()[:8]
            cleaned[name] = shown[: _LONGEST_NAME - len(ending)] + ending
    return cleaned


@factory
def mcp(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    tools: Iterable[str] | None = None,
    prefix: str = "",
    approval: bool | Mapping[str, ApprovalRule] = False,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    connect_timeout: Duration = 60,
    instructions: bool = True,
) -> McpServer:
    """Offer an MCP server's tools to a model. Put the result in an agent's `tools`.

    Args:
        server: A URL, for streamable HTTP, or a command as a list, for stdio.
        tools: The names of the tools to offer. By default, all are offered.
        prefix: Text that goes before each name that the model sees.
        approval: True if a person must approve every call, or a rule for each tool, by the server's name for it.
        retry: A `Retry` for each call.
        timeout: The longest that one attempt at a call may take.
        env: Environment variables for a command, which inherits only basic ones such as `PATH` and `HOME`.
        cwd: The folder that a command runs in.
        headers: HTTP headers for a URL.
        connect_timeout: How long the server has to start and list its tools.
        instructions: Whether the server's own instructions follow the agent's system prompt.
    """
    target = _target(server)
    if isinstance(target, str) and (env or cwd):
        raise DefinitionError(f"{_WHERE}: env and cwd are for a command. A URL takes headers.")
    if not isinstance(target, str) and headers:
        raise DefinitionError(f"{_WHERE}: headers are for a URL. A command takes env.")
    if isinstance(tools, str) or not isinstance(tools, Iterable | None):
        raise DefinitionError(f"{_WHERE}: tools must be a list of names, not {tools!r}.")
    if not isinstance(approval, bool | Mapping):
        raise DefinitionError(f"{_WHERE}: approval is a bool, or a dict such as {{'delete': True}}, not {approval!r}.")
    for name, rule in ({} if isinstance(approval, bool) else approval).items():
        check_setting(_WHERE, f"approval[{name!r}]", rule, bool)
    check_instance(_WHERE, "prefix", prefix, str)
    check_instance(_WHERE, "instructions", instructions, bool)
    check_instance(_WHERE, "retry", retry, Retry)
    return McpServer(
        target=target,
        env=_texts("env", env),
        headers=_texts("headers", headers),
        cwd=None if cwd is None else os.fspath(cwd),
        connect_timeout=seconds(_WHERE, "connect_timeout", connect_timeout),
        tools=None if tools is None else tuple(tools),
        prefix=prefix or "",
        approval=approval if isinstance(approval, bool) else dict(approval),
        retry=retry,
        timeout=optional_seconds(_WHERE, "timeout", timeout),
        instructions=instructions,
    )


def _target(server: Any) -> str | tuple[str, ...]:
    if isinstance(server, str) and re.match(r"(?i)https?://[^/\s]", server):
        return server
    if isinstance(server, list | tuple) and server and all(isinstance(word, str | os.PathLike) for word in server):
        return tuple(map(os.fspath, server))
    raise DefinitionError(f"{_WHERE} takes an http(s) URL, or a command as a list such as ['python', 'server.py'].")


def _texts(name: str, given: Mapping[str, str] | None) -> PMap[str, str]:
    if not isinstance(given, Mapping | None):
        raise DefinitionError(f"{_WHERE}: {name} must be a dict of text.")
    for key, value in (given or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise DefinitionError(f"{_WHERE}: {name}[{key!r}] must be text, not {type(value).__name__}.")
        if name == "headers" and not (value.isascii() and value.isprintable() and value == value.strip()):
            # The HTTP client's own refusal would quote the value, which may be a secret, into the log.
            raise DefinitionError(f"{_WHERE}: headers[{key!r}] must be printable ASCII with no space at either end.")
    return pmap(given or {})
