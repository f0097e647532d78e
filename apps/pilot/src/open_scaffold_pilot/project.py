"""A repository, with all that Pilot keeps about it in `.scaffold/pilot/`."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

import anyio.to_thread
import msgspec

from open_scaffold_pilot.errors import require_extra
from open_scaffold_pilot.files import list_files, read_file
from open_scaffold_pilot.guards.snapshots import Snapshots
from open_scaffold_pilot.knowledge.briefing import briefing
from open_scaffold_pilot.knowledge.dependencies import is_manifest
from open_scaffold_pilot.knowledge.failures import ErrorPattern, known_errors
from open_scaffold_pilot.knowledge.index import Index, digest_of, update_index
from open_scaffold_pilot.knowledge.survey import Survey, take_survey
from open_scaffold_pilot.stores import Stores
from open_scaffold_workspace import data_folder, find_root

_MOST_OPEN = 8
_KEPT_SURVEYS = 20
_open: dict[str, Project] = {}


class Project:
    """Made by `open_project`."""

    def __init__(self, root: Path) -> None:
        from open_scaffold_pilot.knowledge.cache import Cache  # it needs the extra

        self.root = root
        self.folder = data_folder(root) / "pilot"
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.stores = Stores(self.folder)
        self.cache = Cache(self.folder / "cache")
        self.snapshots = Snapshots(root, self.scratch, self.cache)
        self._index: Index | None = None

    async def update_index(self, topic: str | None = None) -> Index:
        listing = await list_files(self.root)
        self._index = await anyio.to_thread.run_sync(update_index, self.root, self.stores, listing, topic)
        return self._index

    async def index(self) -> Index:
        """As of the last update. That is enough for tools, as no file is written while tasks run."""
        return self._index or await self.update_index()

    def survey(self, index: Index) -> Survey:
        manifests = [read_file(self.root / path) for path in index.paths if is_manifest(path) or path == "Makefile"]
        key = digest_of(repr([index.digest, manifests]).encode())
        if cached := self.cache.get("surveys", key):
            return msgspec.convert(cached, Survey)
        survey = take_survey(self.root, index)
        with self.stores.transaction() as db:
            db.execute("REPLACE INTO surveys (digest, survey) VALUES (?, ?)", (key, msgspec.json.encode(survey)))
            db.execute("DELETE FROM surveys WHERE rowid <= (SELECT max(rowid) FROM surveys) - ?", [_KEPT_SURVEYS])
        self.cache.set("surveys", key, msgspec.to_builtins(survey), tag="index")
        return survey

    def errors(self) -> list[ErrorPattern]:
        with self.stores.reading() as db:
            return known_errors(db)

    async def briefing(self, topic: str, tokens: int, current: Collection[str] = ()) -> str:
        """What is known that bears on `topic`. `current` has the fingerprints of the errors that occur now."""
        index = await self.index()
        return await anyio.to_thread.run_sync(
            lambda: briefing(topic, index, self.survey(index), self.errors(), tokens=tokens, current=current)
        )


async def open_project(folder: str | os.PathLike[str] = ".") -> Project:
    """The project whose git checkout holds `folder`."""
    key = os.path.abspath(folder)
    if key not in _open or not _open[key].scratch.is_dir():
        require_extra()
        project = await anyio.to_thread.run_sync(Project, await find_root(Path(key)))
        while len(_open) >= _MOST_OPEN:
            del _open[next(iter(_open))]
        _open[key] = _open[str(project.root)] = project
    return _open[key]
