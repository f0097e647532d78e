"""Costly results, kept on disk as JSON."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import diskcache

DAY = 86_400


class _JsonOnly(diskcache.JSONDisk):  # type: ignore[misc]
    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        # JSONDisk would still unpickle a row that is marked so, and the folder may come with a clone.
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, filename, value, read)


class Cache:
    """Entries expire, and can be dropped by tag. Each call has its own connection, so any thread may make it."""

    def __init__(self, folder: Path) -> None:
        self._cache = diskcache.Cache(str(folder), disk=_JsonOnly, statistics=True, tag_index=True, size_limit=2**28)
        self._cache.close()

    def get(self, namespace: str, key: str) -> Any:
        with self._cache as cache:
            return cache.get([namespace, key], retry=True)

    def set(self, namespace: str, key: str, value: Any, *, tag: str | None = None, expire: float = DAY) -> None:
        with self._cache as cache:
            cache.set([namespace, key], value, expire=expire, tag=tag, retry=True)

    def drop(self, tag: str) -> None:
        with self._cache as cache:
            cache.evict(tag, retry=True)

    def statistics(self) -> dict[str, int]:
        with self._cache as cache:
            hits, misses = cache.stats()
            return {"hits": hits, "misses": misses, "entries": len(cache), "bytes": cache.volume()}
