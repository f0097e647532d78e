"""AG-UI, the protocol of CopilotKit and other front ends."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import anyio
import msgspec
from starlette.responses import Response

from open_scaffold_server.routes.common import route
from open_scaffold_server.routes.streams import event_stream
from open_scaffold_server.routing import Call


class RunAgentInput(msgspec.Struct, rename="camel"):
    """The fields of AG-UI's request that are read. `state`, `tools` and `context` are ignored."""

    thread_id: str
    run_id: str
    messages: list[dict[str, Any]] = []
    forwarded_props: Any = None
    resume: list[dict[str, Any]] | None = None


@route("POST", "/ag-ui/{workflow}", sends="text/event-stream", open_to="users")
async def run_ag_ui(call: Call, workflow: str, body: RunAgentInput) -> Response:
    """One AG-UI run. `threadId` is the session, which is started if need be.

    Of `messages`, only the last one from the user is taken. With nothing new, the run rejoins the session.
    """
    # The protocol's classes are slow to build, which a server that never speaks it should not pay for.
    await anyio.to_thread.run_sync(import_module, "open_scaffold_server.agui.requests")
    from open_scaffold_server.agui.requests import begin

    return event_stream(await begin(call, workflow, msgspec.to_builtins(body)))
