"""Reaching a repository's stored missions."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import anyio
import msgspec

from open_scaffold import InvalidInput, Runtime, SessionBusy, SessionInfo, SessionNotFound, open_runtime
from open_scaffold_cli import kit
from open_scaffold_pilot.guards.rollback import Rollback, undo_open_round
from open_scaffold_pilot.project import Project, open_project
from open_scaffold_pilot.stages.mission import NAME, Mission

_STOP_SECONDS = 30


class Stored(NamedTuple):
    info: SessionInfo
    state: Mission

    @property
    def title(self) -> str:
        return self.state.goal.description or self.state.request

    def outline(self) -> dict[str, Any]:
        return {
            "sessionId": self.info.id,
            "status": self.info.status,
            "description": self.title,
            "distance": self.state.distance,
            "rounds": self.state.round,
            "createdAt": self.info.created_at,
        }


class Missions(NamedTuple):
    project: Project
    runtime: Runtime
    database: str

    async def read(self, info: SessionInfo) -> Stored:
        return Stored(info, msgspec.convert(await self.runtime.sessions.state(info.id) or {}, Mission, str_keys=True))

    async def all(self, limit: int | None = None) -> list[Stored]:
        return [await self.read(info) for info in await self.runtime.sessions.list(workflow=NAME, limit=limit)]

    async def find(self, id: str | None) -> Stored:
        """By its id or the start of that. With none, the newest."""
        if id is None:
            if newest := await self.all(limit=1):
                return newest[0]
            raise SessionNotFound("There is no mission yet. Start one with: scaffold pilot run REQUEST")
        try:
            info = await kit.find_session(self.runtime, id)
        except SessionNotFound:
            raise SessionNotFound(f"There is no mission {id!r}. See them with: scaffold pilot list") from None
        if info.workflow != NAME:
            raise InvalidInput(f"Session {info.id} is no mission: its workflow is {info.workflow!r}.")
        return await self.read(info)

    async def find_here(self, id: str | None) -> Stored:
        """For what changes files: a copy of a repository must not reach into the original."""
        found = await self.find(id)
        if found.state.root != str(self.project.root):
            raise InvalidInput(f"Mission {found.info.id} works on {found.state.root}. Run this command there.")
        return found

    async def require_none_running(self) -> None:
        for info in await self.runtime.sessions.list(workflow=NAME, status="running"):
            if (await self.read(info)).state.root == str(self.project.root):
                cancel = kit.command_line("pilot", "cancel", kit.short_id(info.id))
                raise SessionBusy(f"A mission is running in this repository. Wait for it, or end it with: {cancel}")

    async def cancel(self, id: str, reason: str) -> Rollback | None:
        """End a mission for good. Its finished rounds stay, and one that was not judged yet is taken back."""
        await self.runtime.sessions.abort(id, reason)
        with anyio.move_on_after(_STOP_SECONDS):
            while (await self.runtime.sessions.get(id)).status not in ("aborted", "completed"):
                await anyio.sleep(0.05)
            return await undo_open_round(self.project, id)
        raise SessionBusy(f"Mission {id} has not stopped after {_STOP_SECONDS} s. End its process, and cancel again.")


@asynccontextmanager
async def open_missions(database: str | None) -> AsyncIterator[Missions]:
    project = await open_project()
    address = database or os.environ.get("SCAFFOLD_DATABASE") or str(project.folder / "sessions.db")
    async with open_runtime(address) as runtime:
        yield Missions(project, runtime, address)
