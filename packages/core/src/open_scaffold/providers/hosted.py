"""What the providers that stream from a host through its SDK have in common."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

import anyio
import anyio.to_thread
import attrs
from anyio.lowlevel import RunVar
from msgspec.structs import replace
from returns.result import Failure, Result, Success

from open_scaffold.domain.errors import ConfigError, ProviderError, ScaffoldError, describe, missing_extra
from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.domain.usage import Usage
from open_scaffold.providers.costs import billed
from open_scaffold.providers.event_streams import read_events
from open_scaffold.providers.faults import host_error, with_usage, without_secret
from open_scaffold.providers.histories import mended
from open_scaffold.providers.hosts import COMPATIBLE, Host
from open_scaffold.providers.proxies import is_proxied, is_this_machine
from open_scaffold.services.provider import Stream

NO_KEY = "no-key-needed"
_SDK_OPTIONS = ("extra_headers", "extra_query", "timeout")
_PATIENCE = 900
"""Seconds of nothing but pings, where no `timeout` is given. A model may think unseen for many minutes."""

KeyFunction = Callable[[], str | Awaitable[str]]


class Turn(ABC):
    """One request's body, and the reply as its events come in."""

    usage: Usage | None = None
    ended: bool = False
    """Whether the host has said that the reply is whole."""
    bills: Sequence[Mapping[str, Any]] = ()
    """The host's own account of the usage, as `costs.billed` takes it, with the `flavor` that it is written in."""
    flavor: str = "default"

    @abstractmethod
    def body(self, options: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def read_event(self, data: str) -> None:
        """Read one event. Raises `ProviderError` if it reports one."""

    @abstractmethod
    def reply(self) -> Reply:
        """Raises `ProviderError` if the reply was cut off or refused."""

    def gives_way_to(self, refusal: ScaffoldError) -> bool:
        """Whether `body` will now leave out what the host refused, so that the request is worth sending again."""
        return False

    def goes_on(self) -> bool:
        """Called when a response has ended: whether the reply needs another request."""
        return False


@attrs.define
class _Connection:
    opening: anyio.Lock = attrs.field(factory=anyio.Lock)
    client: Any = None


class HostedProvider(ABC):
    """What is not given here comes from the environment. `client_options` go to the SDK's client."""

    _name: ClassVar[str]
    _sdk: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _url_variable: ClassVar[str]
    _default_url: ClassVar[str]
    _needs_key: ClassVar[bool] = True
    reports_cost: ClassVar[bool] = False

    def __init__(
        self, *, api_key: str | KeyFunction | None = None, base_url: str | None = None, **client_options: Any
    ) -> None:
        self._key_function = api_key if callable(api_key) else None
        self._key_variable = None if api_key else next(filter(os.environ.get, self._key_variables), None)
        self._key = "" if callable(api_key) else (api_key or os.environ.get(self._key_variable or "", "")).strip()
        self._key_optional = base_url is not None or callable(api_key) or not self._needs_key
        self.base_url = (base_url or self._url_from_environment()).rstrip("/")
        self._client_options = {"max_retries": 0, "base_url": self.base_url} | client_options
        # A client's connections belong to one event loop, and a provider may outlive it.
        self._connection: RunVar[_Connection] = RunVar("connection")

    def problems(self) -> list[ScaffoldError]:
        """What keeps this provider from working."""
        found: list[ScaffoldError] = []
        if not (self._key or self._key_optional):
            message = f"'{self._name}:' models need a key. Set {self._key_variables[0]}."
            found.append(ConfigError(message, code="MISSING_KEY"))
        if not (self._key.isascii() and self._key.isprintable()):
            found.append(ConfigError(f"{self._key_source} holds characters that no key has. Copy it again."))
        if not self.base_url.startswith(("http://", "https://")):
            found.append(ConfigError(f"{self._url_variable} (or base_url) must start with http:// or https://."))
        if importlib.util.find_spec(self._sdk) is None:
            found.append(missing_extra(f"The '{self._name}:' provider", self._sdk))
        return found

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        try:
            request = mended(request, self._host_rules)
        except ScaffoldError as error:
            return Failure(error)
        turn = self._turn(request, stream)
        key = self._key
        try:
            key = await self._current_key()
            await self._converse(request, turn, key)
            reply = turn.reply()
            return Success(replace(reply, usage=await self._billed(request, turn, reply.usage)))
        except ScaffoldError as error:
            return Failure(without_secret(with_usage(error, await self._billed(request, turn, turn.usage)), key))

    async def aclose(self) -> None:
        """Close the connection to the host. A later call opens a new one."""
        connection = self._connection.get(None)
        if connection and connection.client:
            client, connection.client = connection.client, None
            await client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.aclose()

    @abstractmethod
    def _new_client(self) -> Any: ...

    @abstractmethod
    def _turn(self, request: ModelRequest, stream: Stream) -> Turn: ...

    @abstractmethod
    def _send(self, client: Any, body: dict[str, Any], **sdk_options: Any) -> AbstractAsyncContextManager[Any]: ...

    @property
    def _host_rules(self) -> Host:
        """What requests are mended for."""
        return COMPATIBLE

    def _key_headers(self, client: Any, key: str) -> dict[str, str]:
        """How a key from a function is sent."""
        return {"Authorization": f"Bearer {key}"}

    def _url_from_environment(self) -> str:
        return os.environ.get(self._url_variable) or self._default_url

    @property
    def _key_source(self) -> str:
        return self._key_variable or ("api_key" if self._key or self._key_function else self._key_variables[0])

    async def _billed(self, request: ModelRequest, turn: Turn, usage: Usage | None) -> Usage | None:
        return usage and await billed(usage, self._host_rules, request.model_name, turn.bills, turn.flavor)

    async def _current_key(self) -> str:
        """A function is asked before each request, as a token expires."""
        if (function := self._key_function) is None:
            return self._key
        try:
            # In a list, as trio refuses a coroutine from a thread.
            (given,) = await anyio.to_thread.run_sync(lambda: [function()], abandon_on_cancel=True)
            key = await given if inspect.isawaitable(given) else given
        except Exception as error:
            message = f"The api_key function of the '{self._name}:' provider failed: {describe(error)}"
            raise ProviderError("AUTH_FAILED", message) from error
        if not (isinstance(key, str) and (key := key.strip()) and key.isascii() and key.isprintable()):
            raise ConfigError(f"The api_key function of the '{self._name}:' provider must return the key as text.")
        return key

    def _direct_client(self) -> Any:
        client = self._new_client()
        if self._meets_proxy and is_this_machine(self.base_url):
            mounts = {f"all://{self._host}": None}
            return client.with_options(
                http_client=importlib.import_module(self._sdk).DefaultAsyncHttpxClient(mounts=mounts)
            )
        return client

    @property
    def _meets_proxy(self) -> bool:
        return "http_client" not in self._client_options and is_proxied(self.base_url)

    async def _client(self) -> Any:
        if (connection := self._connection.get(None)) is None:
            self._connection.set(connection := _Connection())
        async with connection.opening:
            if connection.client is None:
                if problems := self.problems():
                    raise problems[0]
                try:
                    # Importing an SDK takes a second or more.
                    connection.client = await anyio.to_thread.run_sync(self._direct_client)
                except Exception as error:
                    raise ConfigError(f"The '{self._name}:' provider cannot be set up: {describe(error)}") from error
        return connection.client

    async def _converse(self, request: ModelRequest, turn: Turn, key: str) -> None:
        while True:
            try:
                await self._exchange(request, turn, key)
            except ProviderError as error:
                if turn.gives_way_to(error):
                    continue
                if error.code == "NETWORK" and self._meets_proxy and not is_this_machine(self.base_url):
                    _add_advice(error, f"The request went through a proxy; NO_PROXY={self._host} avoids it.")
                raise
            if not turn.goes_on():
                return

    async def _exchange(self, request: ModelRequest, turn: Turn, key: str) -> None:
        client = await self._client()
        sdk = importlib.import_module(self._sdk)
        options = dict(request.options)
        sdk_options = {name: options.pop(name) for name in _SDK_OPTIONS if name in options}
        options |= options.pop("extra_body", {})
        if self._key_function:
            sdk_options["extra_headers"] = {**self._key_headers(client, key), **sdk_options.get("extra_headers", {})}
        timeout = (self._client_options | sdk_options).get("timeout", _PATIENCE)
        patience = timeout if isinstance(timeout, int | float) else getattr(timeout, "read", None)
        try:
            async with self._send(client, turn.body(options), **sdk_options) as response:
                await read_events(response, turn, model=request.model, address=self._host, patience=patience)
        except sdk.APIStatusError as error:
            failure = host_error(request.model, error.status_code, error.body, error.response.headers)
            if error.status_code in (401, 403):
                _add_advice(failure, f"Check {self._key_source}.")
            raise failure from error
        except sdk.APIConnectionError as error:
            raise ProviderError(
                "NETWORK", f"Cannot reach {self._host} for {request.model!r}: {describe(error.__cause__ or error)}"
            ) from error
        except (TypeError, ValueError) as error:
            raise ProviderError(
                "INVALID_REQUEST", f"The request to {request.model!r} cannot be sent: {describe(error)}"
            ) from error

    @property
    def _host(self) -> str:
        return urlsplit(self.base_url).netloc.rpartition("@")[2]


def _add_advice(error: ScaffoldError, advice: str) -> None:
    error.message = f"{error.message.rstrip('.')}. {advice}"
    error.args = (error.message,)


def tool_arguments(text: str) -> dict[str, Any] | str:
    """What is no JSON object stays as text, and is never repaired."""
    try:
        arguments = json.loads(text.strip() or "{}")
    except ValueError:
        return text
    return arguments if isinstance(arguments, dict) else text
