"""What a caller may do to sessions. Without `identify`, or with the token, that is everything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import attrs
from starlette.requests import Request

from open_scaffold import ConfigError, InvalidInput, Runtime, SessionExists, SessionInfo, SessionNotFound, Sessions
from open_scaffold.services import suggest
from open_scaffold_server.backend import Backend

OWNER = "owner"
"""The metadata key that names a session's user. Children and forks inherit it with the rest."""


@attrs.frozen
class Call:
    """A handler's first argument. It may also take the path's `id`, a `query` and a `body`.

    `sessions` checks nothing. A route with `open_to="users"` gets to a session by `reach` or `send`, and every route
    answers a question by `respond`.
    """

    request: Request
    backend: Backend
    runtime: Runtime
    user: str | None = None
    """The name that `identify` gave. None is a caller who may do everything."""
    has_owners: bool = False

    @property
    def sessions(self) -> Sessions:
        return self.runtime.sessions

    async def reach(
        self, id: str, *, start: str | None = None, input: Any = None, metadata: Mapping[str, Any] | None = None
    ) -> SessionInfo:
        """The caller's session. Another user's raises `SessionNotFound`, in the words of one that does not exist.

        With `start`, a workflow's name, a missing session is started for the caller from `input` and `metadata`, and
        one that runs another workflow raises `SessionExists`.
        """
        info = await self._find(id)
        if info is None and start is not None:
            with suppress(SessionExists):  # Another request was quicker, and may be another user's.
                return await self.start(start, input, id, metadata)
            info = await self._find(id)
        if info is None or not await self.owns(info):
            raise _not_found(id)
        if start not in (None, info.workflow):
            raise SessionExists(f"Session {id} runs workflow {info.workflow!r}, not {start!r}. Choose another id.")
        return info

    async def start(
        self,
        workflow: str | None,
        input: Any,
        id: str | None,
        metadata: Mapping[str, Any] | None,
        *,
        priority: int = 0,
        start_at: datetime | None = None,
    ) -> SessionInfo:
        """`sessions.start`, for the caller."""
        name, labels = self.served(workflow), self._labels(metadata)
        if priority:
            self.require_token("Setting a priority")
        if self.backend.workflows:
            self.backend.workflows[name].check_input(input)
        try:
            info = await self.sessions.start(
                name, input, session_id=id, metadata=labels, priority=priority, start_at=start_at
            )
        except SessionExists:
            if self.user is not None and id is not None:
                await self.reach(id)
            raise
        if not await self.owns(info):
            raise _not_found(info.id)
        return info

    async def send(
        self,
        id: str,
        message: Any,
        *,
        workflow: str | None = None,
        message_id: str | None = None,
        replace: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """`sessions.send`, for the caller."""
        labels = self._labels(metadata)
        if workflow is not None:
            known = self.backend.workflows.get(self.served(workflow))
            if known is not None and known.style != "chat":
                raise InvalidInput(f"Workflow {workflow!r} is no chat. Use signal or respond.")
        if self.user is not None:
            # It is started apart, as `send` would deliver to whoever had taken the id since the check.
            await self.reach(id, start=workflow if replace is None else None, metadata=metadata)
        return await self.sessions.send(
            id, message, workflow=workflow, message_id=message_id, replace=replace, metadata=labels
        )

    async def respond(self, id: str, answer: Any, request_id: str | None = None, by: str | None = None) -> None:
        """`sessions.respond`, for the caller. A user answers under their own name, and cannot edit a tool's call."""
        if self.user is not None:
            info = await self.reach(id)
            if isinstance(answer, dict) and answer.get("arguments") is not None:
                # The question is named, so that an approval which opens after this check cannot get the answer.
                forms = [each.id for each in info.pending if each.type != "approval" and request_id in (None, each.id)]
                if not forms or (request_id is None and len(info.pending) > 1):
                    self.require_token("Editing the arguments of an approval")
                request_id = forms[0]
        await self.sessions.respond(id, answer, request_id, self.user or by)

    def served(self, name: str | None) -> str:
        """The name of a workflow that may be started here. It may be left out where there is only one."""
        served = self.backend.workflows
        if name is None and len(served) == 1:
            (name,) = served
        if name is None or (served and name not in served):
            fault = "Say which workflow to start." if name is None else f"This server has no workflow {name!r:.80}."
            raise InvalidInput(f"{fault} {suggest((name or '')[:200], served)}", code="UNKNOWN_WORKFLOW")
        return name

    async def scan(
        self, *, metadata: Mapping[str, Any] | None = None, before: str | None = None, **filters: Any
    ) -> list[SessionInfo]:
        """`sessions.list`, of those that bear the caller's name. Page by these, and show what `owned` keeps."""
        if self.user is not None:
            if before is not None and not self._is_named_on(await self._find(before)):
                raise _not_found(before)
            metadata = {OWNER: self.user, **(metadata or {})}
            if metadata[OWNER] != self.user:
                return []
        return await self.sessions.list(metadata=metadata, before=before, **filters)

    async def owned(self, found: Sequence[SessionInfo]) -> list[SessionInfo]:
        siblings = {info.parent: info for info in found if self._is_named_on(info)}
        parents = {parent for parent, info in siblings.items() if await self.owns(info)}
        return [info for info in found if self._is_named_on(info) and info.parent in parents]

    async def owns(self, info: SessionInfo) -> bool:
        """Controls go to the session at the top, and an import can name any parent, so each ancestor counts."""
        return self.user is None or all(map(self._is_named_on, await self._line(info)))

    async def check_family(self, id: str) -> None:
        """For what takes a session's children along: an import can have put another user's among them."""
        if self.user is not None:
            family = (await self._line(await self.reach(id)))[-1:]
            for member in family:
                if not self._is_named_on(member):
                    self.require_token(f"Session {id} has a child that is not yours, so this")
                family += [each for each in await self.sessions.list(parent=member.id) if each.id != family[0].id]

    def require_token(self, what: str) -> None:
        if self.user is not None:
            message = f"{what} needs the server's token. Send its SCAFFOLD_TOKEN as 'Authorization: Bearer …'."
            raise ConfigError(message, code="FORBIDDEN")

    async def _line(self, info: SessionInfo) -> list[SessionInfo]:
        """A session, and those of its ancestors that exist."""
        line = {info.id: info}
        while info.parent is not None and info.parent not in line and (parent := await self._find(info.parent)):
            info = line[parent.id] = parent
        return [*line.values()]

    async def _find(self, id: str) -> SessionInfo | None:
        with suppress(SessionNotFound):
            return await self.sessions.get(id)
        return None

    def _is_named_on(self, info: SessionInfo | None) -> bool:
        return info is not None and (self.user is None or info.metadata.get(OWNER) == self.user)

    def _labels(self, metadata: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        if self.has_owners and OWNER in (metadata or ()):
            raise InvalidInput(f"The server sets the metadata's {OWNER!r} to whoever is signed in. Leave it out.")
        for key in sorted(self.backend.limited_keys.intersection(metadata or ())):
            self.require_token(f"The server limits sessions by the metadata's {key!r}, so setting it")
        return metadata if self.user is None else {**(metadata or {}), OWNER: self.user}


def _not_found(id: str) -> SessionNotFound:
    message = f"There is no session {id[:200]!r}. Check the id, and which database is in use."
    return SessionNotFound(message, session_id=id[:200])
