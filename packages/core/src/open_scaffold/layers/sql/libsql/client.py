"""libsql-client's transports, each chosen by the address."""

from __future__ import annotations

import aiohttp
from libsql_client import Client
from libsql_client.hrana.client import HranaClient
from libsql_client.hrana.conn import HranaConn
from libsql_client.http import HttpClient
from libsql_client.sqlite3_utils import Sqlite3Client

from open_scaffold.layers.sql.libsql.address import LibsqlAddress


def new_client(address: LibsqlAddress) -> Client:
    """It needs a running asyncio loop."""
    if address.path is not None:
        return Sqlite3Client(str(address.path))
    return (_SocketClient if address.url.startswith("ws") else HttpClient)(address.url, auth_token=address.token)


class _Socket(HranaConn):
    """With aiohttp's limit of 4 MB a message, a long log could be written but never read."""

    async def _do_connect(self, session: aiohttp.ClientSession, url: str) -> aiohttp.ClientWebSocketResponse:
        return await session.ws_connect(url, protocols=["hrana2"], autoclose=False, max_msg_size=0)


class _SocketClient(HranaClient):
    def _open_conn(self) -> HranaConn:
        return _Socket(self._session, self._url, self._auth_token)
