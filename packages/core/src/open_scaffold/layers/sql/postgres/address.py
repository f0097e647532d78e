"""Reading a PostgreSQL address without ever repeating its password."""

from __future__ import annotations

import contextlib
import os
import re

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from open_scaffold.domain.errors import ConfigError

_DEFAULTS = {
    "fallback_application_name": "open-scaffold",
    # A host that vanishes is noticed in seconds, not in the system's two hours.
    "keepalives_idle": "3",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}


@attrs.frozen
class PostgresAddress:
    name: str
    settings: dict[str, str] = attrs.field(repr=False)

    @property
    def password(self) -> str | None:
        return self.settings.get("password") or os.environ.get("PGPASSWORD")


def parse(address: str) -> PostgresAddress:
    given = None
    rest = address.partition("://")[2]
    # With a bare @ or / in a password, libpq takes a part of it for the host or port, and its errors quote those.
    if "@" not in re.sub(r"^[^/@]*@", "", rest):
        with contextlib.suppress(psycopg.Error, UnicodeError):
            given = {key: str(value) for key, value in conninfo_to_dict(f"postgresql://{rest}").items()}
    if given is None or "\0" in rest or not re.fullmatch(r"[\d,]*", given.get("port", "")):
        raise ConfigError(
            "The PostgreSQL address cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
            "only libpq's options after a '?'. Percent-encode any @, / or % in a name or password: %40, %2F, %25."
        )
    place = ":".join(given[key] for key in ("host", "port") if key in given)
    name = f"The PostgreSQL database {place}/{given.get('dbname', '')}".removesuffix("/").strip()
    given.setdefault("connect_timeout", os.environ.get("PGCONNECT_TIMEOUT") or "5")
    return PostgresAddress(name, {**_DEFAULTS, **given, "client_encoding": "UTF8"})
