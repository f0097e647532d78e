"""Taking over a queue that is kept as a folder for each queue, with task files in them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from open_scaffold import InvalidInput
from open_scaffold_board.board import Board
from open_scaffold_board.task_files import read_task
from open_scaffold_board.tasks import QUEUES, Queue

_CONTINUED = "needs_continuation"
_COUNTED_FOR_CONTINUED = 2
# The folders hold no metrics, so the board cannot take their word that a task is provisional.
_QUEUE_OF: dict[str, Queue] = {queue: queue for queue in QUEUES} | {_CONTINUED: "incoming", "provisional": "claimed"}


class Stage(StrEnum):
    shadow = "shadow"
    primary = "primary"
    only = "only"


@dataclass(frozen=True)
class _File:
    folder: str
    path: str


@dataclass(frozen=True)
class _Survey:
    files: dict[str, _File]
    """By name, which is how a file is known as it moves."""
    folders: dict[str, str]
    faults: list[str]


class Folders:
    def __init__(self, board: Board) -> None:
        self._db = board.database
        self._queues = board.queues

    @property
    def stage(self) -> Stage | None:
        return next(map(Stage, self._db.column("SELECT value FROM settings WHERE name = 'stage'")), None)

    @property
    def directory(self) -> Path | None:
        return next(map(Path, self._db.column("SELECT value FROM settings WHERE name = 'folders'")), None)

    def migrate(self, directory: Path, stage: Stage | None) -> list[str]:
        """Begin, or go on to `stage`. Gives the disagreements."""
        with self._db.transaction():
            before = self.stage
            if before not in (None, Stage.only) and self.directory != directory and Path(self.directory or "").exists():
                raise InvalidInput(f"The board is taking over {self.directory}. Take that to the stage only first.")
            if not _survey(directory).folders:
                raise InvalidInput(f"{directory} has no folder that is named after a queue, such as incoming.")
            if before is Stage.only and self.directory != directory:
                self._db("UPDATE tasks SET file = NULL")
                before = None
            stage = stage or before or Stage.shadow
            if before is stage is Stage.only:
                return []
            if stage is Stage.shadow and self._queues.entries("file IS NOT NULL AND runner IS NOT NULL"):
                raise InvalidInput("Agents are at work on these tasks. Stop `scaffold board run` first.")
            self._set("folders", str(directory))
            # One last look under the old truth, so that the new one starts from it.
            self._set("stage", Stage.shadow if before in (None, Stage.shadow) else Stage.primary)
            found = self.sync()
            self._set("stage", stage)
            if stage is Stage.shadow:
                self._db("UPDATE tasks SET followed = TRUE WHERE file IS NOT NULL")
            else:
                self._take_over()
        return list(dict.fromkeys(found + self.move_files()))

    def sync(self) -> list[str]:
        """Read new files. In shadow, follow those that moved; in primary, move them. Gives the disagreements."""
        if self.stage in (None, Stage.only) or self.directory is None:
            return []
        with self._db.transaction():
            survey = _survey(self.directory)
            found = [*survey.faults, *self._read_new(survey)]
            if self.stage is Stage.primary:
                self._take_over()
                return found + self.move_files()
            found += self._differences(survey)
            for id, queue, file in self._known(survey):
                if file is not None and _QUEUE_OF[file.folder] != queue:
                    self._queues.new_life(self._queues.entry(id))
                    self._follow(id, file)
                elif file is not None and file.folder == _CONTINUED:
                    self._follow(id, file)
            return found + list(self._broken_rules(survey))

    def disagreements(self) -> list[str]:
        """What `sync` would report in shadow, with nothing changed."""
        if self.stage is not Stage.shadow or self.directory is None:
            return []
        survey = _survey(self.directory)
        new = [f"Disagreement: {file.path} is not on the board." for file in self._new_files(survey)]
        return [*survey.faults, *new, *self._differences(survey), *self._broken_rules(survey)]

    def move_files(self) -> list[str]:
        """In primary, put each file in the folder of its task's queue. Gives what could not be moved."""
        if self.stage is not Stage.primary or self.directory is None:
            return []
        faults = []
        with self._db.transaction():
            survey = _survey(self.directory)
            for _, queue, file in self._known(survey):
                if file is not None and file.folder != queue:
                    target = Path(survey.folders.get(queue, self.directory / queue), os.path.basename(file.path))
                    try:
                        target.parent.mkdir(exist_ok=True)
                        if not target.exists():
                            os.rename(file.path, target)
                    except OSError as error:
                        faults.append(f"{file.path} could not be moved to {target.parent}: {error.strerror}.")
        return faults

    def _new_files(self, survey: _Survey) -> list[_File]:
        known = set(self._db.column("SELECT file FROM tasks WHERE file IS NOT NULL"))
        return [file for name, file in survey.files.items() if name not in known]

    def _read_new(self, survey: _Survey) -> Iterator[str]:
        for file in sorted(self._new_files(survey), key=_age):
            doubts: list[str] = []
            try:
                task = read_task(Path(file.path), doubts.append)
                self._queues.add(task, file.path)
            except InvalidInput as error:
                yield error.message
                continue
            yield from doubts
            ((other, begun),) = self._db("SELECT file, runner NOT NULL OR attempts FROM tasks WHERE id = ?", task.id)
            if other in survey.files:
                yield f"{file.path}: the id {task.id!r} belongs to the file {other} too. Remove one."
                continue
            self._db("UPDATE tasks SET file = ? WHERE id = ?", os.path.basename(file.path), task.id)
            if not begun:
                self._follow(task.id, file)

    def _follow(self, id: str, file: _File) -> None:
        counted = _COUNTED_FOR_CONTINUED if file.folder == _CONTINUED else 0
        self._db("UPDATE tasks SET followed = TRUE, attempts = max(attempts, ?) WHERE id = ?", counted, id)
        self._queues.move(id, _QUEUE_OF[file.folder])

    def _take_over(self) -> None:
        """What the folders had in hand is begun again, and what they had blocked is judged by the board's rules."""
        unfinished = self._queues.entries("followed AND queue IN ('incoming', 'claimed', 'blocked')")
        self._db("UPDATE tasks SET followed = FALSE WHERE followed")
        for entry in unfinished:
            self._queues.move(entry.id, "blocked")
            self._queues.promote(entry.id)

    def _known(self, survey: _Survey) -> list[tuple[str, Queue, _File | None]]:
        rows = self._db("SELECT id, queue, file FROM tasks WHERE file IS NOT NULL ORDER BY age")
        return [(id, queue, survey.files.get(name)) for id, queue, name in rows]

    def _differences(self, survey: _Survey) -> Iterator[str]:
        for id, queue, file in self._known(survey):
            if file is None:
                yield f"Disagreement: the board has {id} as {queue}, but its file is in no queue's folder."
            elif _QUEUE_OF[file.folder] != queue:
                yield f"Disagreement: the board had {id} as {queue}, but its file is in {file.folder}/."

    def _broken_rules(self, survey: _Survey) -> Iterator[str]:
        """Where the board would have decided otherwise than the folders did."""
        for id, queue, file in self._known(survey):
            if file is None or queue in ("done", "failed", "cancelled"):
                continue
            waits = self._queues.waits_for(id)
            if file.folder == "provisional":
                yield f"Disagreement: {id} is in provisional/ with no metrics, so the board keeps it as claimed."
            elif waits and file.folder != "blocked":
                yield f"Disagreement: {id} is in {file.folder}/, but the board would block it on {', '.join(waits)}."
            elif not waits and file.folder == "blocked":
                yield f"Disagreement: {id} is in blocked/, but the board would promote it."

    def _set(self, name: str, value: str) -> None:
        self._db("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, str(value))


def _survey(directory: Path) -> _Survey:
    survey = _Survey({}, {}, [])
    try:
        for place in sorted(path for path in directory.glob("[!.]*") if path.is_dir()):
            folder = re.sub("[- ]", "_", place.name.lower())
            names = [name for name in sorted(os.listdir(place)) if re.search(r"(?i)^[^.].*\.(md|markdown)$", name)]
            if folder not in _QUEUE_OF:
                survey.faults.extend([f"{place} is not named after a queue, so its files are not read."][: len(names)])
                continue
            survey.folders[folder] = str(place)
            for name in names:
                file = _File(folder, os.path.join(place, name))
                if not name.isprintable():
                    survey.faults.append(f"{file.path!r} has a name that is not text. Rename it.")
                elif (first := survey.files.setdefault(name, file)) is not file:
                    survey.faults.append(f"Disagreement: {name} is in both {first.folder}/ and {folder}/. Remove one.")
    except OSError as error:
        survey.faults.append(f"{error.filename} cannot be read: {error.strerror}.")
    return survey


def _age(file: _File) -> float:
    try:
        return os.path.getmtime(file.path)
    except OSError:  # it has just been moved on
        return 0
