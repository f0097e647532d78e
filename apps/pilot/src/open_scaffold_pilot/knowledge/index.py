"""The symbol index, updated file by file."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from open_scaffold_pilot.files import Listing, read_file
from open_scaffold_pilot.knowledge.facts import Facts, Symbol
from open_scaffold_pilot.knowledge.modules import Modules
from open_scaffold_pilot.knowledge.parsing import MAX_FILE_BYTES, language_of, read_facts
from open_scaffold_pilot.stores import Stores
from open_scaffold_pilot.words import nearest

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

    def __init__(self, paths: list[str], rows: dict[str, _Row], parsed: list[str]) -> None:
        self.paths = dict.fromkeys(paths)
        self.parsed = parsed
        self.skipped = {path: row.skipped for path, row in rows.items() if row.skipped}
        self.modules = Modules(self.paths)
        self._rows = rows

    @cached_property
    def digest(self) -> str:
        """Changes with the list of files, and with the content of any source file."""
        return digest_of(repr([[*self.paths], [row.digest for row in self._rows.values()]]).encode())

    @cached_property
    def facts(self) -> dict[str, Facts]:
        return {path: _decode(row.facts) for path, row in self._rows.items() if not row.skipped}

    @cached_property
    def users(self) -> dict[str, list[str]]:
        """For each file, those that import it."""
        users = defaultdict(list)
        for path, facts in self.facts.items():
            for target in {self.modules.target(path, used) for used in facts.imports}:
                if target and target != path:
                    users[target].append(path)
        return dict(users)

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


def update_index(root: Path, stores: Stores, listing: Listing) -> Index:
    """Read only the files whose stamp changed, and parse only those whose content did."""
    with stores.reading() as db:
        stored = {path: _Row(*row) for path, *row in db.execute("SELECT * FROM files")}
    paths = [path for path, stamp in listing.stamps.items() if path.isprintable() and not stamp.is_link]
    rows, parsed = {}, []
    for path in filter(language_of, paths):
        stamp, row = listing.stamps[path].key(listing.seen_ns), stored.get(path)
        if row is None or not stamp or row.stamp != stamp:
            data = read_file(root / path)
            digest = "" if data is None else digest_of(data)
            if row is not None and row.digest == digest:
                row = row._replace(stamp=stamp)
            else:
                row = _Row(stamp, digest, *_parse(path, data))
                parsed.append(path)
        rows[path] = row
    changed = [(path, *row) for path, row in rows.items() if row != stored.get(path)]
    if changed or len(stored) != len(rows):
        with stores.transaction() as db:
            db.executemany("DELETE FROM files WHERE path = ?", [(path,) for path in stored.keys() - rows.keys()])
            db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", changed)
    return Index(paths, rows, parsed)


def _parse(path: str, data: bytes | None) -> tuple[str, bytes]:
    if data is None:
        return f"unreadable, or over {MAX_FILE_BYTES:,} bytes", b""
    if b"\0" in data:
        return "binary", b""
    facts = read_facts(path, data)
    return ("does not parse", b"") if facts is None else ("", msgspec.json.encode(facts))
