"""Snapshots of the working tree, in git's object store. The user's index, branches and stash are never touched.

A snapshot is a tree under `refs/scaffold/snapshots/`, with the files in `files/` and a manifest beside them: git itself
keeps only one bit of a mode.
"""

from __future__ import annotations

import io
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import anyio.to_thread

from open_scaffold import ScaffoldError
from open_scaffold_pilot.files import list_files
from open_scaffold_pilot.knowledge.index import digest_of
from open_scaffold_workspace import Git, GitError

if TYPE_CHECKING:
    from open_scaffold_pilot.knowledge.cache import Cache

MAX_SNAPSHOT_FILE_BYTES = 50_000_000
REFS = "refs/scaffold/snapshots"


class Entry(NamedTuple):
    """A folder has no `blob`. Nor has a file that is too large or unreadable, and a restore leaves that alone."""

    mode: int
    blob: str


Manifest = dict[str, Entry]


class Snapshots:
    def __init__(self, root: Path, scratch: Path, cache: Cache) -> None:
        self._root = root
        self._scratch = scratch
        self._cache = cache
        self._git = Git(root)

    async def take(self, also: Collection[str] = (), *, mission: str = "") -> str:
        """The id of the tree as it is now. Of the paths in `also`, it notes as well which folders exist.

        It is pruned with its `mission`. One that has none stays until the user asks for it to go.
        """
        try:
            return await self._store(await self.scan(also), mission)
        except GitError:
            # The cache may name objects that the repository no longer has.
            await anyio.to_thread.run_sync(self._cache.drop, "git")
            return await self._store(await self.scan(also), mission)

    async def ids(self) -> list[str]:
        return [
            ref.removeprefix(f"{REFS}/")
            for ref in (await self._git("for-each-ref", "--format=%(refname)", REFS)).split()
        ]

    async def has(self, id: str) -> bool:
        return (
            bool(id) and (await self._git.run("rev-parse", "-q", "--verify", f"{REFS}/{id}", allow=[1])).exit_code == 0
        )

    async def delete(self, ids: Collection[str]) -> None:
        """Git frees their space when it next collects garbage."""
        if ids:
            await self._git("update-ref", "--stdin", input="".join(f"delete {REFS}/{id}\n" for id in ids))

    async def scan(self, also: Collection[str] = ()) -> Manifest:
        listing = await list_files(self._root, also)
        known = await anyio.to_thread.run_sync(self._cache.get, "blobs", "by stamp") or {}
        keys = {path: stamp.key(listing.seen_ns) for path, stamp in listing.stamps.items()}
        blobs = {path: known[key] for path, key in keys.items() if key in known}
        regular = []
        for path, stamp in listing.stamps.items():
            if path in blobs:
                continue
            if stamp.is_link:
                blobs[path] = await self._blob(os.fsencode(os.readlink(self._root / path)))
            elif stamp.size <= MAX_SNAPSHOT_FILE_BYTES and os.access(f"{self._root}/{path}", os.R_OK):
                regular.append(path)
        if regular:
            # Without filters, so that no line ending is converted.
            hashed = await self._git("hash-object", "-w", "--no-filters", "--stdin-paths", input=_quoted(regular))
            blobs |= zip(regular, hashed.split(), strict=True)
        if (now_known := {key: blobs[path] for path, key in keys.items() if key and path in blobs}) != known:
            await anyio.to_thread.run_sync(lambda: self._cache.set("blobs", "by stamp", now_known, tag="git"))
        folders = {folder: Entry(stat.S_IFDIR, "") for folder in _folders(also) if (self._root / folder).is_dir()}
        return folders | {path: Entry(stamp.mode, blobs.get(path, "")) for path, stamp in listing.stamps.items()}

    async def manifest(self, id: str) -> Manifest:
        found = await self._git.run("cat-file", "blob", f"{REFS}/{id}:manifest.json", allow=None)
        if found.exit_code:
            raise ScaffoldError(
                f"The snapshot {REFS}/{id} is gone from this repository: it was pruned or deleted.",
                code="SNAPSHOT_NOT_FOUND",
            )
        return {path: Entry(*entry) for path, entry in json.loads(found.stdout).items()}

    async def contents(self, manifest: Manifest, paths: Iterable[str]) -> dict[str, bytes]:
        """The bytes of those of the paths that the snapshot holds."""
        held = [path for path in paths if path in manifest and manifest[path].blob]
        if not held:
            return {}
        names = "".join(f"{manifest[path].blob}\n" for path in held)
        stream = io.BytesIO((await self._git.run("cat-file", "--batch", input=names)).stdout)
        return {path: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for path in held}

    async def restore(self, id: str, paths: Collection[str]) -> None:
        """Make those paths what they were in the snapshot: their bytes, their mode, or absent."""
        manifest = await self.manifest(id)
        contents = await self.contents(manifest, paths)
        await anyio.to_thread.run_sync(self._restore, manifest, paths, contents)

    def write(self, path: str, data: bytes, mode: int) -> None:
        """Replace a file in one move, so that a crash leaves the old one or the new."""
        target = self._root / path
        for folder in reversed(PurePosixPath(path).parents[:-1]):
            if (self._root / folder).is_symlink():
                (self._root / folder).unlink()
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and not target.is_symlink():
            target.rmdir()
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            draft = Path(scratch, "file")
            if stat.S_ISLNK(mode):
                draft.symlink_to(os.fsdecode(data))
            else:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.chmod(stat.S_IMODE(mode))
            if target.is_symlink():
                target.unlink()
            shutil.move(draft, target)

    def _restore(self, manifest: Manifest, paths: Collection[str], contents: Mapping[str, bytes]) -> None:
        kept_folders = _folders(manifest) | manifest.keys()
        for path in sorted(set(paths) - manifest.keys()):
            target = self._root / path
            if target.parent.resolve() == target.parent and (target.is_symlink() or target.is_file()):
                target.unlink()
            for folder in sorted(_folders([path]) - kept_folders, reverse=True):
                with suppress(OSError):
                    (self._root / folder).rmdir()
        for path, data in contents.items():
            self.write(path, data, manifest[path].mode)

    async def _store(self, manifest: Manifest, mission: str) -> str:
        document = json.dumps(manifest).encode()
        id = f"{tag_for(mission)}-{digest_of(document)[:16]}"
        if await self.has(id):
            return id
        lines = [f"100644 {await self._blob(document)}\tmanifest.json\0"]
        lines += [f"{_git_mode(it.mode)} {it.blob}\tfiles/{path}\0" for path, it in manifest.items() if it.blob]
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            git = self._git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
            plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
            await git(*plain, "update-index", "-z", "--index-info", input=os.fsencode("".join(lines)))
            tree = await git(*plain, "write-tree")
        await self._git("update-ref", f"{REFS}/{id}", tree)
        return id

    async def _blob(self, data: bytes) -> str:
        return await self._git("hash-object", "-w", "--no-filters", "--stdin", input=data)


def tag_for(mission: str) -> str:
    """How the ids of a mission's snapshots start. Its own id may have characters that a ref cannot."""
    return digest_of(mission.encode())[:10] if mission else "saved"


def tag_in(snapshot: str) -> str:
    return snapshot.rpartition("-")[0]


def differing(one: Manifest, other: Manifest) -> set[str]:
    """The files that are not the same in both."""
    return {path for path, entry in one.items() ^ other.items() if not stat.S_ISDIR(entry.mode)}


def _folders(paths: Iterable[str]) -> set[str]:
    return {path[:end] for path in paths for end, character in enumerate(path) if character == "/"}


def _git_mode(mode: int) -> str:
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"


def _quoted(paths: Iterable[str]) -> bytes:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
    return os.fsencode("".join(f'"{path.translate(escapes)}"\n' for path in paths))
