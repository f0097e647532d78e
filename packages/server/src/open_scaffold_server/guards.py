"""Who may speak to the server: the Host, Origin, token and user checks, and the headers that confine the inspector."""

from __future__ import annotations

import hmac
import inspect
import ipaddress
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from fnmatch import fnmatchcase

import attrs
from anyio import to_thread
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from open_scaffold import ConfigError
from open_scaffold_server.failures import error_response

Identify = Callable[[Request], str | Awaitable[str | None] | None]

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@attrs.frozen
class Access:
    token: str | None = attrs.field(repr=False)
    allowed_hosts: tuple[str, ...]
    allowed_origins: tuple[str, ...] = ()
    identify: Identify | None = None

    @classmethod
    def of(
        cls,
        token: str | None,
        allowed_hosts: Iterable[str] | str | None,
        allowed_origins: Iterable[str] | str | None = None,
        identify: Identify | None = None,
    ) -> Access:
        if identify is not None and not callable(identify):
            raise ConfigError(f"identify takes a function from a request to a user's name, not {identify!r:.80}.")
        token = (os.environ.get("SCAFFOLD_TOKEN", "") if token is None else token).strip()
        if not re.fullmatch(r"[ -~]*", token):
            raise ConfigError("The token goes in an HTTP header, so it must be printable ASCII.")
        if allowed_hosts is None:
            allowed_hosts = os.environ.get("SCAFFOLD_ALLOWED_HOSTS", "")
        hosts = _listed(allowed_hosts)
        for host in hosts:
            if "/" in host or host.count(":") == 1:
                raise ConfigError(f"allowed_hosts takes names with no scheme or port, not {host!r}.")
        return cls(token or None, hosts, tuple(map(_origin, _listed(allowed_origins or ()))), identify)

    def check_place(self, request: Request) -> None:
        """A web page can reach a local server under its own name (DNS rebinding) or its own origin. Refuse both."""
        authority = request.headers.get("host", "").lower()
        host = _host_of(authority)
        address = (request.scope.get("server") or ("",))[0]
        public = _is_address(address) and not is_loopback(address)
        if public and not self.token and not self.allowed_hosts and self.identify is None:
            raise ConfigError(
                "This server has no token, so it answers on loopback only. Set SCAFFOLD_TOKEN where it runs, "
                "or allowed_hosts if your own app checks who calls.",
                code="UNAUTHORIZED",
            )
        own = is_loopback(host) or host == address or (public and not self.allowed_hosts)
        if not host or not (own or any(fnmatchcase(host, pattern) for pattern in self.allowed_hosts)):
            raise ConfigError(
                f"This server does not answer to the host {authority[:200]!r}. "
                "Add that name to allowed_hosts or SCAFFOLD_ALLOWED_HOSTS.",
                code="FOREIGN_HOST",
            )
        if (origin := request.headers.get("origin")) is not None:
            sender = origin.lower().partition("://")[2]
            # A proxy may rewrite Host, so a name that is listed in full counts as the server's own.
            listed = _host_of(sender) in self.allowed_hosts and not is_loopback(_host_of(sender))
            if sender != authority and not listed and origin not in self.allowed_origins:
                raise ConfigError(f"A page at {origin[:200]!r} may not call this server.", code="FOREIGN_ORIGIN")

    async def user_of(self, request: Request) -> str | None:
        """The caller's name, or None for one who may do everything. Anyone else is refused."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (
            self.token
            and scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode(), self.token.encode())
        ):
            return None
        if self.identify is not None:
            if name := await _identified(self.identify, request):
                return name
            raise ConfigError("This server does not know who is calling. Sign in first.", code="UNAUTHORIZED")
        if self.token is not None:
            fault = "The token is wrong." if given else "This server needs a token."
            raise ConfigError(f"{fault} Send its SCAFFOLD_TOKEN as 'Authorization: Bearer …'.", code="UNAUTHORIZED")
        return None


@attrs.frozen
class Guarded:
    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app, request = self.app, Request(scope)
        try:
            self.access.check_place(request)
        except ConfigError as refusal:
            app = await error_response(request, refusal)
        return await app(scope, receive, send_confined)


async def _identified(identify: Identify, request: Request) -> str | None:
    try:
        # A plain function may block, as on a look-up in a database.
        name: object = (
            identify(request) if inspect.iscoroutinefunction(identify) else await to_thread.run_sync(identify, request)
        )
        if inspect.isawaitable(name):
            name = await name
    except HTTPException as refusal:
        if refusal.status_code not in (401, 403):
            raise
        return None
    if not isinstance(name, str | None):
        raise TypeError(
            f"identify must give a user's name as text, or None, not a value of type {type(name).__name__}."
        )
    return name


def _listed(given: Iterable[str] | str) -> tuple[str, ...]:
    names = given.split(",") if isinstance(given, str) else given
    return tuple(name.strip().lower() for name in names if name.strip())


def _origin(given: str) -> str:
    """As a browser writes it. There are no patterns, because these pages may call with the user's cookies."""
    scheme, _, authority = given.removesuffix("/").partition("://")
    if not _host_of(authority):
        raise ConfigError(
            f"allowed_origins takes origins such as 'https://app.example.com', with no path or '*', not {given!r}."
        )
    default_port = {"http": ":80", "https": ":443"}.get(scheme, "")
    return f"{scheme}://{authority.removesuffix(default_port)}"


def is_loopback(host: str) -> bool:
    if not _is_address(host):
        return host == "localhost" or host.endswith(".localhost")
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _host_of(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority)
    return (match[1] or match[2]) if match else ""
