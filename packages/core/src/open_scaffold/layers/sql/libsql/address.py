"""Reading a libSQL address without ever repeating its token."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import attrs

from open_scaffold.domain.errors import ConfigError

TOKEN_VARIABLE = "LIBSQL_AUTH_TOKEN"


@attrs.frozen
class LibsqlAddress:
    name: str
    url: str
    token: str | None = attrs.field(default=None, repr=False)
    path: Path | None = None


def parse(address: str) -> LibsqlAddress:
    scheme, _, rest = address.partition(":")
    found = _file(rest) if scheme.lower() == "libsql+file" else _server(address)
    if found is None:
        raise ConfigError(
            "The libSQL address cannot be read. Write it as libsql://HOST, http(s)://HOST:PORT, ws(s)://HOST:PORT or "
            f"libsql+file:PATH. A server's token goes after '?authToken=' or in {TOKEN_VARIABLE}."
        )
    if found.token and not re.fullmatch(r"[!-~]+", found.token):
        raise ConfigError("The libSQL token holds a space or an unusual character. Copy it again, as one word.")
    return found


def _file(rest: str) -> LibsqlAddress | None:
    given = unquote(re.sub(r"^//(localhost)?(?=/)", "", rest))
    if given in ("", ":memory:") or given.startswith("//") or "\0" in given or re.search(r"[?#]", rest):
        return None
    path = Path(os.path.realpath(os.path.expanduser(given)))
    return LibsqlAddress(f"The libSQL database {path}", "file:", path=path)


def _server(address: str) -> LibsqlAddress | None:
    try:
        url = urlsplit(address)
        url.port  # noqa: B018  # it raises for one that is no number
    except ValueError:
        return None
    options = dict(parse_qsl(url.query.replace("+", "%2B"), keep_blank_values=True))
    token = (options.pop("authToken", "") or os.environ.get(TOKEN_VARIABLE, "")).strip()
    scheme = url.scheme
    if scheme == "libsql":  # HTTP, as in today's clients: it needs no connection to stay open
        scheme = {"1": "https", "0": "http"}.get(options.pop("tls", "1"), "")
    # Anything else in it may be a token in the wrong place.
    if not (scheme and url.hostname) or options or url.fragment or re.search(r"[@&=;\s]", url.netloc + url.path):
        return None
    place = f"{url.netloc}{url.path.rstrip('/')}"
    return LibsqlAddress(f"The libSQL database {url.scheme}://{place}", f"{scheme}://{place}/", token or None)
