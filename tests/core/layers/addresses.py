"""A fresh database of each kind."""

import secrets
from contextlib import contextmanager

from tests.core.layers.libsql_server import libsql_server
from tests.support.postgres import shared_server

TOKEN = "ey.right-token_1+="


@contextmanager
def fresh_address(kind, folder):
    path = folder / f"{secrets.token_hex(4)}.db"
    if kind == "postgres":
        with shared_server().database() as address:
            yield address
    elif kind in ("http", "ws"):
        with libsql_server(path, TOKEN) as port:
            yield f"{kind}://127.0.0.1:{port}?authToken={TOKEN}"
    else:
        yield {"file": str(path), "memory": ":memory:", "libsql+file": f"libsql+file:{path}"}[kind]
