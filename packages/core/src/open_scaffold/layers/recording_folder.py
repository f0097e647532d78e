"""Recordings as readable files, for git."""

from __future__ import annotations

import builtins
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import anyio.to_thread
import msgspec
from returns.result import Failure, Result, Success

from open_scaffold.domain.errors import FormatError, InvalidInput, ScaffoldError, StoreError, caused, describe
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolActivity
from open_scaffold.domain.transcripts import prompt_excerpt
from open_scaffold.services.recorder import RecordedPrompt, Recording

T = TypeVar("T")

FORMAT = "open-scaffold-recording"
VERSION = 1
"""It rises only when a file holds what an earlier release would misread, as it changes every file in git."""
PROMPT_LIMIT = 2000

_KEY = re.compile(r"[\w-]+", re.ASCII)
_TAKES_KEPT = 8
_UNKNOWN_TAKE = "recorded"


class _Header(msgspec.Struct):
    format: Any = None
    version: Any = None


class _Answer(msgspec.Struct, omit_defaults=True):
    reply: Reply
    activity: list[StreamChunk | ToolActivity] = []


class _File(msgspec.Struct):
    format: str
    version: int
    agent: str
    model: str
    prompt: list[str]
    replies: list[_Answer]


class RecordingFolder:
    """One file for each request, KEY.json, with the replies of its latest take.

    Takes are named by session ids, which would change a file at every run. So they are kept apart, in `.takes`,
    which git ignores and playback does not need.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._takes = self.path / ".takes"
        self._writing = threading.Lock()

    async def save(self, request: ModelRequest, recording: Recording) -> Result[None, ScaffoldError]:
        return await self._attempt(self._save, request, recording)

    async def load(self, key: str) -> Result[builtins.list[Recording], ScaffoldError]:
        return await self._attempt(self._load, key)

    async def list(
        self, agent: str | None = None, limit: int = 200
    ) -> Result[builtins.list[RecordedPrompt], ScaffoldError]:
        return await self._attempt(self._list, agent, limit)

    async def delete(self, key: str | None = None) -> Result[int, ScaffoldError]:
        return await self._attempt(self._delete, key)

    async def erase(self, session_ids: Sequence[str]) -> Result[int, ScaffoldError]:
        """Remove the replies that those sessions got. A file falls back to the take before, if there is one."""
        return await self._attempt(self._erase, set(session_ids))

    async def _attempt(self, action: Callable[..., T], *arguments: Any) -> Result[T, ScaffoldError]:
        try:
            return Success(await anyio.to_thread.run_sync(action, *arguments))
        except ScaffoldError as error:
            return Failure(error)
        except OSError as error:
            message = f"Cannot use the recordings in {self.path} ({describe(error)}). It must be a folder you can use."
            return Failure(caused(StoreError(message, retryable=False), error))

    def _save(self, request: ModelRequest, recording: Recording) -> None:
        path = self._path_of(recording.key)
        with self._locked():
            takes = self._takes_of(recording.key)
            others = [other for other in takes.pop(recording.take, []) if other.order != recording.order]
            take = takes[recording.take] = sorted([*others, recording], key=lambda each: each.order)
            prompt = prompt_excerpt(request, PROMPT_LIMIT).split("\n")
            file = _File(FORMAT, VERSION, request.agent, request.model, prompt, _answers(take))
            self._write(self._takes / path.name, msgspec.json.encode(dict([*takes.items()][-_TAKES_KEPT:])))
            self._write(path, _readable(file))

    def _load(self, key: str) -> builtins.list[Recording]:
        return next(reversed(self._takes_of(key).values()), [])

    def _list(self, agent: str | None, limit: int) -> builtins.list[RecordedPrompt]:
        prompts: builtins.list[RecordedPrompt] = []
        for path in sorted(self._paths(), key=lambda path: (-path.stat().st_mtime_ns, path.name)):
            if len(prompts) >= limit:
                break
            if (file := _read(path)) and agent in (None, file.agent):
                prompts.append(RecordedPrompt(path.stem, file.agent, file.model, "\n".join(file.prompt)))
        return prompts

    def _delete(self, key: str | None) -> int:
        paths = [path for path in (self._paths() if key is None else [self._path_of(key)]) if _read(path)]
        for path in paths:
            path.unlink(missing_ok=True)
            (self._takes / path.name).unlink(missing_ok=True)
        return len(paths)

    def _erase(self, session_ids: set[str]) -> int:
        if not self._takes.is_dir():
            return 0
        with self._locked():
            (self._takes / "partial").unlink(missing_ok=True)
            return sum(self._erase_from(path.name, session_ids) for path in [*self._takes.glob("*.json")])

    def _erase_from(self, name: str, session_ids: set[str]) -> int:
        """The list of takes changes last, as it alone says whose the replies are."""
        takes, path = self._listed_takes(name), self.path / name
        kept = {
            take: left
            for take, replies in takes.items()
            if take not in session_ids and (left := [each for each in replies if each.added_by not in session_ids])
        }
        if kept == takes:
            return 0
        if not kept:
            path.unlink(missing_ok=True)
            (self._takes / name).unlink()
        else:
            if (latest := [*kept.values()][-1]) != [*takes.values()][-1] and (file := _read(path)):
                self._write(path, _readable(msgspec.structs.replace(file, replies=_answers(latest))))
            self._write(self._takes / name, msgspec.json.encode(kept))
        return sum(map(len, takes.values())) - sum(map(len, kept.values()))

    def _listed_takes(self, name: str) -> dict[str, builtins.list[Recording]]:
        try:
            return msgspec.json.decode((self._takes / name).read_bytes(), type=dict[str, list[Recording]])
        except (OSError, msgspec.DecodeError):
            return {}

    def _takes_of(self, key: str) -> dict[str, builtins.list[Recording]]:
        """The latest comes last. The file has the last word: it may have been edited, or come from git."""
        path = self._path_of(key)
        if (file := _read(path)) is None:
            return {}
        takes = self._listed_takes(path.name)
        if takes and _answers(next(reversed(takes.values()))) == file.replies:
            return takes
        return {
            _UNKNOWN_TAKE: [
                Recording(key, _UNKNOWN_TAKE, (index,), answer.reply, answer.activity)
                for index, answer in enumerate(file.replies)
            ]
        }

    def _path_of(self, key: str) -> Path:
        if not _KEY.fullmatch(key):
            raise InvalidInput(f"{key!r} is not a recording's key, which is its file's name without '.json'.")
        return self.path / f"{key}.json"

    def _paths(self) -> builtins.list[Path]:
        """Other files may share the folder, and are left alone."""
        return [path for path in self.path.glob("*.json") if path.is_file() and FORMAT.encode() in path.read_bytes()]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        self._takes.mkdir(parents=True, exist_ok=True)
        with self._writing, FileLock(self._takes / "lock"):
            if not (ignore := self._takes / ".gitignore").exists():
                ignore.write_text("*\n")
            yield

    def _write(self, path: Path, content: bytes) -> None:
        partial = self._takes / "partial"
        partial.write_bytes(content)
        partial.replace(path)


def _readable(file: _File) -> bytes:
    return msgspec.json.format(msgspec.json.encode(file), indent=2) + b"\n"


def _answers(take: list[Recording]) -> list[_Answer]:
    return [_Answer(recording.reply, recording.activity) for recording in take]


def _read(path: Path) -> _File | None:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        content = data.decode(json.detect_encoding(data))
        header = msgspec.json.decode(content, type=_Header)
        if header.format != FORMAT:
            raise FormatError(f"{path} is not a recording. Move it out of the folder.")
        if isinstance(header.version, int) and header.version > VERSION:
            raise FormatError(
                f"{path} has format version {header.version}, and this release reads up to {VERSION}. "
                "Upgrade open-scaffold."
            )
        return msgspec.json.decode(content, type=_File)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"{path} is damaged ({error}). Mend it, or delete it and record again.") from error
