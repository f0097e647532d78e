"""A stand-in for a libSQL server, on loopback: batches of the Hrana protocol over HTTP and WebSocket, on sqlite3."""

import base64
import socket
import sqlite3
from contextlib import closing, contextmanager

from aiohttp import WSMsgType, web
from anyio.from_thread import start_blocking_portal


@contextmanager
def libsql_server(path, token):
    """Gives its port. Like some real ones, it repeats a wrong token in its refusal."""

    def refusal(given):
        return {"message": f"Authentication failed: bad JWT {given}", "code": "AUTH_JWT_INVALID"}

    async def over_http(request):
        if (given := request.headers["authorization"].removeprefix("Bearer ")) != token:
            return web.json_response(refusal(given), status=401)
        return web.json_response({"result": _run(database, (await request.json())["batch"])})

    async def over_socket(request):
        peer = web.WebSocketResponse(protocols=["hrana2"], max_msg_size=0, timeout=0)
        await peer.prepare(request)
        if (given := (await peer.receive_json())["jwt"]) != token:
            await peer.send_json({"type": "hello_error", "error": refusal(given)})
            async for _ in peer:  # closing first would race with the requests that the client has already queued
                pass
            return peer
        await peer.send_json({"type": "hello_ok"})
        async for message in peer:
            if message.type == WSMsgType.TEXT:
                asked = message.json()
                response = {"type": asked["request"]["type"]}
                if response["type"] == "batch":
                    response["result"] = _run(database, asked["request"]["batch"])
                await peer.send_json({"type": "response_ok", "request_id": asked["request_id"], "response": response})
        return peer

    async def start():
        app = web.Application(client_max_size=2**30)
        app.add_routes([web.post("/v1/batch", over_http), web.get("/", over_socket)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        return runner

    with (
        closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as database,
        socket.create_server(("127.0.0.1", 0)) as listener,
        start_blocking_portal() as portal,
    ):
        database.execute("PRAGMA synchronous = OFF")
        runner = portal.call(start)
        try:
            yield listener.getsockname()[1]
        finally:
            portal.call(runner.cleanup)


def _run(database, batch):
    results, errors = [], []

    def holds(condition):
        if condition["type"] == "not":
            return not holds(condition["cond"])
        return results[condition["step"]] is not None

    for step in batch["steps"]:
        result = error = None
        if "condition" not in step or holds(step["condition"]):
            try:
                cursor = database.execute(step["stmt"]["sql"], [*map(_from_wire, step["stmt"].get("args", ()))])
                rows = [[*map(_to_wire, row)] for row in cursor]
                columns = [{"name": column[0]} for column in cursor.description or ()]
                result = {"cols": columns, "rows": rows, "affected_row_count": max(cursor.rowcount, 0)}
            except sqlite3.Error as fault:
                error = {"message": f"SQLite error: {fault}", "code": fault.sqlite_errorname}
        results.append(result)
        errors.append(error)
    return {"step_results": results, "step_errors": errors}


def _from_wire(value):
    if value["type"] == "blob":
        return base64.b64decode(value["base64"])
    return int(value["value"]) if value["type"] == "integer" else value.get("value")


def _to_wire(value):
    if isinstance(value, bytes):
        return {"type": "blob", "base64": base64.b64encode(value).decode()}
    if value is None:
        return {"type": "null"}
    return {"type": "integer" if isinstance(value, int) else "text", "value": str(value)}
