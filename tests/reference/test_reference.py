import importlib
import re

import griffe

from tests.reference.names import docstring_of, function_of, public_names
from tests.reference.pages import FOLDER, INDEX, pages, sections
from tests.surface.listing import MODULES


def names_and_members():
    return [each for name in public_names() for each in (name, *name.members)]


def test_the_pages_are_up_to_date():
    written = pages()
    on_disk = {path: path.read_text(encoding="utf-8") for path in (INDEX, *FOLDER.glob("*.md"))}
    stale = sorted(path.name for path in written | on_disk if written.get(path) != on_disk.get(path))
    assert stale == [], "Run `make reference`."


def test_every_public_name_has_a_docstring():
    assert [f"{name.module}.{name.title}" for name in names_and_members() if not docstring_of(name.source)] == []


def test_a_docstring_that_lists_arguments_lists_exactly_those_of_its_function():
    checked = 0
    for name in names_and_members():
        for section in sections(name):
            if section.kind is griffe.DocstringSectionKind.parameters:
                taken = {each.name for each in function_of(name.source).parameters if not each.name.startswith("_")}
                assert {each.name.lstrip("*") for each in section.value} == taken - {"self"}, name.title
                checked += 1
    assert checked


def test_no_argument_is_described_in_half_a_sentence():
    """A line that is not indented enough is dropped without a warning."""
    for name in names_and_members():
        for section in sections(name):
            if section.kind is griffe.DocstringSectionKind.parameters:
                assert [each.name for each in section.value if not each.description.endswith(".")] == [], name.title


def test_the_index_lists_every_public_name():
    listed = set(re.findall(r"\[`([\w.]+)`\]", pages()[INDEX]))
    for module in MODULES:
        exported = {name for name in importlib.import_module(module).__all__ if f"{module}.{name}" not in MODULES}
        assert exported - listed == set()


def test_no_page_names_a_private_module():
    public = {*MODULES, *(f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__)}
    named = set(re.findall(r"open_scaffold\w*(?:\.\w+)*", "\n".join(pages().values())))
    assert named - public == set()


def test_links_within_the_reference_lead_to_a_heading():
    written = pages()
    anchors = {
        path: [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in re.findall(r"(?m)^#+ (.*)", text)]
        for path, text in written.items()
    }
    for path, text in written.items():
        for file, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", text):
            assert anchors[path.parent / file if file else path].count(anchor) == 1, f"{path.name}: {file}#{anchor}"
