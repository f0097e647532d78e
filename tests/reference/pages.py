"""Writes the API reference from the docstrings: `make reference`.

Docstrings are Markdown, with Google-style `Args:` sections. A class, or a function written as `name()`, becomes a link.
"""

import re
from functools import cache

import griffe

from tests.reference.names import docstring_of, fields, function_of, protocols_of, public_names
from tests.reference.signatures import declaration, public_bases
from tests.reference.topics import GUIDES, ORDER, page_of
from tests.support.needs import ROOT

DOCS = ROOT / "docs"
INDEX = DOCS / "reference/api.md"
FOLDER = DOCS / "reference/api"
NOTICE = "<!-- `make reference` writes this page from the docstrings. Edit those, not this. -->"
INTRODUCTION = """\
These pages list every public name. Anything else is private, and may change in any release. To learn the runtime,
begin with [getting started](../getting-started.md) and the [mental model](mental-model.md).

Names are in `open_scaffold` unless a module is given. A duration is a number of seconds or a `timedelta`. In a
signature, `S` is the type of the workflow's state. A type that a signature names and these pages do not list, such as
`Question`, is only handed to you, and cannot be imported."""


def pages():
    """The text of each file of the reference."""
    by_page = {page: [] for page in ORDER}
    for name in sorted(public_names(), key=lambda name: (name.source.is_class, name.title.lower())):
        by_page.setdefault(page_of(name), []).append(name)
    order = [*ORDER, *sorted(by_page.keys() - ORDER, key=lambda page: page.title)]
    index = [NOTICE, "# API", INTRODUCTION]
    for page in order:
        listed = ",\n".join(link(name, "api/") for name in by_page[page])
        index += [f"## [{page.title}](api/{page.file}.md)", page.summary, listed]
    return {INDEX: joined(index), **{FOLDER / f"{page.file}.md": topic(page, by_page[page]) for page in order}}


def topic(page, names):
    guides = ", ".join(f"[{title_of(DOCS / guide)}](../../{guide})" for guide in GUIDES.get(page.file, []))
    text = joined(
        [
            NOTICE,
            f"# {page.title}",
            linked(page.summary),
            "This page is part of the [API reference](../api.md)." + f" See also: {guides}." * bool(guides),
            ",\n".join(map(link, names)) if len(names) > 3 else "",
            *(entry(name, "##") for name in names),
        ]
    )
    return text.replace(f"]({page.file}.md#", "](#")


def title_of(guide):
    return guide.read_text().partition("\n")[0].removeprefix("# ")


def entry(name, level):
    code = declaration(name)
    # tests/test_docs.py runs a block marked `python`, and only shows one marked `py`.
    parts = [f"{level} {heading(name)}", code and f"```py\n{code}\n```", *description(name)]
    if name.source.is_class:
        parts.append(table("field", documented_fields(name.source)))
        parts += [linked(f"Its base class is `{base.name}`.") for base in public_bases(name.source)[:1] if not code]
        if not public_bases(name.source):
            parts += [linked(f"It has the methods of `{protocol.name}`.") for protocol in protocols_of(name.source)]
    if name.also_in:
        parts.append("Import it from " + " or ".join(f"`{module}`" for module in (name.module, *name.also_in)) + ".")
    return joined([*parts, *(entry(member, level + "#") for member in name.members)]).rstrip()


def heading(name):
    if name.source.is_class:
        return f"class `{name.title}`"
    return f"`{name.title}()`" if function_of(name.source) else f"`{name.title}`"


def sections(name):
    docstring = docstring_of(name.source)
    return docstring.parse("google", warnings=False) if docstring else []


def description(name):
    for section in sections(name):
        if section.kind is griffe.DocstringSectionKind.text:
            yield linked(section.value, name)
        elif section.kind is griffe.DocstringSectionKind.parameters:
            yield table("argument", {each.name: each.description for each in section.value})
        else:
            raise ValueError(f"The docstring of {name.title} has a section of {section.kind.value}. Write it as text.")


def documented_fields(kind):
    return {name: field.docstring.value for name, field in fields(kind).items() if field.docstring}


def table(subject, meanings):
    rows = [f"| `{key}` | {linked(' '.join(text.split())).replace('|', '&#124;')} |" for key, text in meanings.items()]
    return "\n".join([f"| {subject} | meaning |", "| --- | --- |", *rows]) if rows else ""


def link(name, folder="", text=None):
    anchor = re.sub(r"[^\w-]", "", heading(name).lower().replace(" ", "-"))
    return f"[`{text or name.title}`]({folder}{page_of(name).file}.md#{anchor})"


@cache
def link_targets():
    """A bare lower-case word such as `run` is more often an argument than a function, so it needs its brackets."""
    names = [each for name in public_names() for each in (name, *name.members)]
    return {name.title + "()" * name.source.name.islower(): name for name in names}


def linked(text, own=None):
    def replace(match):
        target = link_targets().get(match[1])
        return link(target, text=match[1]) if target and target is not own else match[0]

    return re.sub(r"```.*?```|`([^`\n]+)`", replace, text, flags=re.DOTALL)


def joined(parts):
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    written = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in set(FOLDER.glob("*.md")) - written.keys():
        path.unlink()
    for path, text in written.items():
        path.write_text(text, encoding="utf-8")
