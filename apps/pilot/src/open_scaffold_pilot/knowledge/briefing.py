"""The knowledge that a prompt gets: the most relevant first, within a budget."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

from open_scaffold_pilot.knowledge.failures import ErrorPattern
from open_scaffold_pilot.knowledge.index import Definition, Index
from open_scaffold_pilot.knowledge.survey import Survey
from open_scaffold_pilot.words import section, words_of

CHARACTERS_PER_TOKEN = 4
_MOST_FILES = 200
_words = functools.lru_cache(maxsize=200_000)(words_of)


def briefing(
    topic: str,
    index: Index,
    survey: Survey,
    errors: Sequence[ErrorPattern],
    *,
    tokens: int,
    current: Collection[str] = (),
) -> str:
    """`current` has the fingerprints of the errors that occur now. What one section leaves goes to the next."""
    wanted = words_of(topic)
    errors = sorted(errors, key=lambda it: (it.fingerprint not in current, -len(wanted & _words(it.message))))
    paths = _ranked(index, topic, wanted)
    sections = (
        ("The project", survey.lines(), 0.25),
        ("Errors met in this project", map(str, errors), 0.4),
        ("Files", paths, 0.3),
        ("Symbols", map(str, _definitions(index, paths, wanted)), 1.0),
    )
    text = ""
    for title, lines, share in sections:
        room = int((tokens * CHARACTERS_PER_TOKEN - len(text)) * share) - len(section(title, "."))
        text += section(title, _fitting(lines, room))
    return text


def _ranked(index: Index, topic: str, wanted: set[str]) -> list[str]:
    """A file that the topic names comes first, then those that it imports, then those that share its words."""
    named = {path for path in index.paths if path in topic}
    used = {
        index.modules.target(path, each) for path in named if (facts := index.facts_of(path)) for each in facts.imports
    }

    def relevance(path: str) -> tuple[bool, bool, int]:
        facts = index.facts.get(path)
        own = _words(" ".join([path, *(symbol.name for symbol in (facts.symbols if facts else ()))]))
        return path in named, path in used, len(wanted & own) + len(wanted & _words(path))

    return sorted(index.paths, key=relevance, reverse=True)[:_MOST_FILES]


def _definitions(index: Index, paths: Iterable[str], wanted: set[str]) -> Iterator[Definition]:
    for path in paths:
        if facts := index.facts.get(path):
            symbols = sorted(facts.symbols, key=lambda symbol: -len(wanted & _words(symbol.name)))
            yield from (Definition(path, symbol) for symbol in symbols[:20])


def _fitting(lines: Iterable[str], room: int) -> Iterator[str]:
    for line in lines:
        room -= len(line) + len("- \n")
        if room < 0:
            return
        yield line
