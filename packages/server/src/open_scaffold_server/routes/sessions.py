"""Making, finding and removing sessions."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any

import msgspec

from open_scaffold import InvalidInput, SessionInfo, Status, apply_patches
from open_scaffold.services import plain
from open_scaffold_server.routes.common import Created, Given, PageSize, Position, route
from open_scaffold_server.routing import Call

_INBOX_SCAN = 1_000
_CAN_ASK: tuple[Status, ...] = ("waiting", "running", "paused", "interrupted", "queued")


class Start(Given):
    workflow: str | None = None
    input: Any = None
    session_id: str | None = None
    metadata: dict[str, Any] | None = None
    priority: Annotated[int, msgspec.Meta(description="A higher one is taken first.")] = 0
    start_at: Annotated[datetime, msgspec.Meta(tz=True, description="Nothing runs before this time.")] | None = None


class Fork(Given):
    position: Position | None = None
    patches: list[dict[str, Any]] = msgspec.field(default_factory=list)


class Prune(Given):
    older_than: Annotated[float, msgspec.Meta(ge=0, description="Seconds since the last event.")] | None = None
    status: list[Status] | None = None
    dry_run: bool = False


class Erase(Given):
    dry_run: bool = False


class Paging(Given):
    limit: PageSize = 50
    before: str | None = None


class Search(Paging):
    status: list[Status] = msgspec.field(default_factory=list)
    workflow: str | None = None
    metadata: Annotated[str, msgspec.Meta(description="A JSON object. Every entry must match.")] = "{}"
    parent: str | None = None
    id_prefix: str | None = None


class SessionPage(msgspec.Struct):
    """`next` is the `before` of the next page, or null on the last."""

    sessions: list[SessionInfo]
    next: str | None


@route("POST", "/sessions", status=201, open_to="users")
async def start_session(call: Call, body: Start) -> Created:
    """Queue a session. It is on disk when this answers.

    `workflow` may be left out where the server has only one. The same `sessionId`, workflow and input again give
    the session that exists.
    """
    info = await call.start(
        body.workflow, body.input, body.session_id, body.metadata, priority=body.priority, start_at=body.start_at
    )
    return Created(info.id)


@route("GET", "/sessions", open_to="users")
async def list_sessions(call: Call, query: Search) -> SessionPage:
    """A page of sessions, newest first."""
    try:
        metadata = msgspec.json.decode(query.metadata, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise InvalidInput('metadata must be a JSON object, such as {"team":"support"}.') from None
    found = await call.scan(
        status=query.status,
        workflow=query.workflow,
        metadata=metadata,
        parent=query.parent,
        id_prefix=query.id_prefix,
        before=query.before,
        limit=query.limit + 1,
    )
    page = _page(found, query.limit)
    return SessionPage(await call.owned(page.sessions), page.next)


@route("POST", "/sessions/prune")
async def prune_sessions(call: Call, body: Prune) -> SessionPage:
    """Delete old sessions, and give them. Without `status`, only completed and aborted ones. Recordings are kept."""
    pruned = await call.sessions.prune(older_than=body.older_than, status=body.status, dry_run=body.dry_run)
    return SessionPage(pruned, None)


@route("GET", "/inbox", open_to="users")
async def list_inbox(call: Call, query: Paging) -> SessionPage:
    """A page of the sessions that have open questions. A child's show on its top session.

    A page may be short, or empty, and still have a `next`.
    """
    scanned = await call.scan(status=_CAN_ASK, before=query.before, limit=_INBOX_SCAN)
    page = _page([info for info in scanned if info.pending and info.parent is None], query.limit)
    if page.next is None and len(scanned) == _INBOX_SCAN:
        page.next = scanned[-1].id
    return page


@route("GET", "/sessions/{id}", open_to="owner")
async def get_session(call: Call, id: str) -> SessionInfo:
    """One session."""
    return await call.sessions.get(id)


@route("DELETE", "/sessions/{id}", open_to="owner")
async def delete_session(call: Call, id: str) -> None:
    """Remove a session and its children. Its forks and recordings are kept: `erase` removes those too."""
    await call.check_family(id)
    await call.sessions.delete(id)


# It is not open to the owner, as on SQLite every writer waits while the file is rewritten.
@route("POST", "/sessions/{id}/erase")
async def erase_session(call: Call, id: str, body: Erase) -> SessionPage:
    """Remove a session with its children, forks, recordings, snapshots and letters, and give the sessions."""
    return SessionPage(await call.sessions.erase(id, dry_run=body.dry_run), None)


@route("POST", "/sessions/{id}/fork", status=201)
async def fork_session(call: Call, id: str, body: Fork) -> Created:
    """Make a paused session that shares the first `position` events, with RFC 6902 `patches` applied to its state."""
    if body.patches:
        await _check_patches(call, id, body)
    return Created((await call.sessions.fork(id, body.position, body.patches)).id)


async def _check_patches(call: Call, id: str, body: Fork) -> None:
    """Refuse patches that would leave a fork that the server's own code cannot resume."""
    info = await call.sessions.get(id)
    workflow = call.backend.workflows.get(info.workflow)
    if workflow is None or workflow.version != info.version:
        return
    state = await call.sessions.state(id, body.position)
    if state is None:
        return
    try:
        workflow.check_state(state)
    except InvalidInput:
        return  # it is from before a migration, so today's type says nothing of it
    patched = apply_patches(state, plain(body.patches, "the patches"))
    if isinstance(patched, dict):
        workflow.check_state(patched)


def _page(found: list[SessionInfo], limit: int) -> SessionPage:
    return SessionPage(found[:limit], found[limit - 1].id if 0 < limit < len(found) else None)
