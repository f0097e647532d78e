"""What the server itself has: workflows, providers and recordings."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec
from anyio import to_thread

from open_scaffold import Graph, Mode, RecordingNotFound, Workflow, graph
from open_scaffold.services import ProviderStatus, RecordedPrompt, unwrap
from open_scaffold_server.inspecting.schemas import with_time_formats
from open_scaffold_server.openapi import document
from open_scaffold_server.routes.common import OPERATIONS, Given, PageSize, route
from open_scaffold_server.routing import Call


class Health(msgspec.Struct):
    status: Literal["ok"]


class WorkflowInfo(msgspec.Struct, rename="camel"):
    """`inputSchema` is null where the workflow declares no input type.

    `takesText` is true for such a workflow if its `start` assigns the input to a field that holds text.
    """

    name: str
    version: int
    input_schema: dict[str, Any] | None
    takes_text: bool
    graph: Graph
    style: Literal["phases", "function", "chat"]


class Workflows(msgspec.Struct):
    workflows: list[WorkflowInfo]


class Providers(msgspec.Struct):
    mode: Mode
    providers: list[ProviderStatus]


class RecordingSearch(Given):
    agent: str | None = None
    limit: PageSize = 200


class RecordingKey(Given):
    key: str | None = None


class Recordings(msgspec.Struct):
    recordings: list[RecordedPrompt]


class Forgotten(msgspec.Struct):
    deleted: int


@route("GET", "/health", open_to="anyone")
async def check_health(call: Call) -> Health:
    """Whether the server is up and can read its database. It needs no token."""
    await call.sessions.list(limit=1)
    return Health("ok")


@route("GET", "/openapi.json", open_to="users")
async def read_openapi(call: Call) -> dict[str, Any]:
    """This document."""
    documented = [each for each in OPERATIONS if each.documented]
    return await to_thread.run_sync(document, documented, call.request.scope.get("root_path", ""))


@route("GET", "/workflows", open_to="users")
async def list_workflows(call: Call) -> Workflows:
    """The workflows that this server runs, with their graphs."""
    served = call.backend.workflows.values()
    return Workflows(
        [
            WorkflowInfo(each.name, each.version, _input_schema(each), _takes_text(each), graph(each), each.style)
            for each in served
        ]
    )


@route("GET", "/providers/status")
async def list_providers(call: Call) -> Providers:
    """Which providers are ready, and what the others lack. It never holds a key."""
    return Providers(call.runtime.mode, await to_thread.run_sync(call.runtime.providers.status))


@route("GET", "/recordings")
async def list_recordings(call: Call, query: RecordingSearch) -> Recordings:
    """The recorded prompts, latest first."""
    return Recordings(unwrap(await call.runtime.recorder.list(query.agent, query.limit)))


@route("DELETE", "/recordings")
async def delete_recordings(call: Call, query: RecordingKey) -> Forgotten:
    """Forget the recording with that `key`, or with no key all of them."""
    deleted = unwrap(await call.runtime.recorder.delete(query.key))
    if query.key is not None and not deleted:
        raise RecordingNotFound(f"There is no recording with the key {query.key!r:.80}.")
    return Forgotten(deleted)


def _takes_text(workflow: Workflow[Any]) -> bool:
    field, state = getattr(workflow.start, "field", ""), workflow.initial_state
    held = state.get(field) if isinstance(state, Mapping) else getattr(state, field, None)
    return workflow.input is Any and isinstance(held, str)


def _input_schema(workflow: Workflow[Any]) -> dict[str, Any] | None:
    with suppress(TypeError):  # a type that has no schema is still checked, when a session starts
        schema = getattr(workflow.input, "model_json_schema", lambda: msgspec.json.schema(workflow.input))()
        return with_time_formats(schema, workflow.input) or None
    return None
