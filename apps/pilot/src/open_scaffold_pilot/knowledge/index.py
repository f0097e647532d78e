"""The symbol index, updated file by file."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from open_scaffold_pilot.files import Listing, read_file
from open_scaffold_pilot.knowledge.facts import Facts, Symbol
from open_scaffold_pilot.knowledge.grammars import language_of
from open_scaffold_pilot.knowledge.modules import Modules
from open_scaffold_pilot.knowledge.parsing import FACTS_VERSION, MAX_FILE_BYTES, read_facts
from open_scaffold_pilot.knowledge.users import users_of
from open_scaffold_pilot.stores import Stores
from open_scaffold_pilot.words import nearest, words_of

_FIRST_LOOK = 250
_decode = msgspec.json.Decoder(Facts).decode


class Definition(NamedTuple):
    path: str
    symbol: Symbol

    def __str__(self) -> str:
        owner = self.symbol.name.rpartition(".")[0]
        return f"{self.path}:{self.symbol.line}: {self.symbol.signature}{f' (in {owner})' if owner else ''}"


class _Row(NamedTuple):
    stamp: str
    digest: str
    skipped: str
    facts: bytes


class Index:
    """The project at one moment. `parsed` has the files that this update had to parse."""

    def __init__(self, root: Path, paths: list[str], rows: dict[str, _Row], parsed: list[str]) -> None:
        self.paths = dict.fromkeys(paths)
        self.parsed = parsed
        self.skipped = {path: row.skipped for path, row in rows.items() if row.skipped}
        self.modules = Modules(self.paths, lambda path: read_file(root / path) if path in self.paths else None)
        self._rows = rows

    @cached_property
    def is_complete(self) -> bool:
        """False after a first look, which leaves files for later."""
        return all(path in self._rows for path in self.paths if language_of(path))

    @cached_property
    def digest(self) -> str:
        """Changes with the list of files, and with the content of any source file."""
        return digest_of(repr([[*self.paths], [row.digest for row in self._rows.values()]]).encode())

    @cached_property
    def facts(self) -> dict[str, Facts]:
        return {path: _decode(row.facts) for path, row in self._rows.items() if not row.skipped}

    @cached_property
    def users(self) -> dict[str, list[str]]:
        return users_of(self.facts, self.modules)

    def facts_of(self, path: str) -> Facts | None:
        row = self._rows.get(path)
        return None if row is None or row.skipped else _decode(row.facts)

    def definitions(self) -> Iterator[Definition]:
        return (Definition(path, symbol) for path, facts in self.facts.items() for symbol in facts.symbols)

    def find(self, name: str) -> list[Definition]:
        """A method is found with or without its class, and any symbol with or without its module."""
        last = name.rpartition(".")[2].encode()
        candidates = (path for path, row in self._rows.items() if last in row.facts)
        return [
            Definition(path, symbol)
            for path in candidates
            for symbol in (self.facts_of(path) or Facts()).symbols
            if f".{path.rpartition('.')[0].replace('/', '.')}.{symbol.name}".endswith(f".{name}")
        ]

    def nearest(self, name: str) -> list[str]:
        names = {symbol.name for _, symbol in self.definitions()}
        return nearest(name, names if "." in name else {each.rpartition(".")[2] for each in names})


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def update_index(root: Path, stores: Stores, listing: Listing, topic: str | None = None) -> Index:
    """Read only the files whose stamp changed, and parse only those whose content did.

    With a `topic`, at most `_FIRST_LOOK` files are parsed, those closest to it. The next update does the rest.
    """
    version = f"{FACTS_VERSION}:"
    with stores.reading() as db:
        stored = {
            path: _Row(*row) for path, *row in db.execute("SELECT * FROM files WHERE digest LIKE ?", [f"{version}%"])
        }
        known = [path for (path,) in db.execute("SELECT path FROM files")]
    paths = [path for path, stamp in listing.stamps.items() if path.isprintable() and not stamp.is_link]
    stamps = {path: listing.stamps[path].key(listing.seen_ns) for path in filter(language_of, paths)}
    rows = {
        path: stored[path] for path, stamp in stamps.items() if path in stored and stamp == stored[path].stamp != ""
    }
    due, parsed = [path for path in stamps if path not in rows], []
    if topic is not None and len(due) > _FIRST_LOOK:
        due = _closest(root, due, topic)[:_FIRST_LOOK]
    for path in due:
        data = read_file(root / path)
        digest = version + ("" if data is None else digest_of(data))
        if path in stored and stored[path].digest == digest:
            rows[path] = stored[path]._replace(stamp=stamps[path])
        else:
            rows[path] = _Row(stamps[path], digest, *_parse(path, data))
            parsed.append(path)
    rows = dict(sorted(rows.items()))
    changed = [(path, *row) for path, row in rows.items() if row != stored.get(path)]
    gone = [(path,) for path in known if path not in stamps]
    if changed or gone:
        with stores.transaction() as db:
            db.executemany("DELETE FROM files WHERE path = ?", gone)
            db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", changed)
    return Index(root, paths, rows, parsed)


def _closest(root: Path, paths: list[str], topic: str) -> list[str]:
    words = [word.encode() for word in sorted(words_of(topic[:1000]))]

    def closeness(path: str) -> tuple[bool, int]:
        name, text = path.lower().encode(), (read_file(root / path) or b"").lower()
        return path in topic, sum(2 * (word in name) + (word in text) for word in words)

    return sorted(paths, key=closeness, reverse=True)


def _parse(path: str, data: bytes | None) -> tuple[str, bytes]:
    if data is None:
        return f"unreadable, or over {MAX_FILE_BYTES:,} bytes", b""
    if b"\0" in data:
        return "binary", b""
    facts = read_facts(path, data)
    return ("does not parse", b"") if facts is None else ("", msgspec.json.encode(facts))
