"""Targets and inputs, as people write and save them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from open_scaffold import InvalidInput
from open_scaffold_cli import kit
from open_scaffold_cli.files import parse_data, read_argument
from open_scaffold_cli.output import json_text
from open_scaffold_workspace import parse_yaml
from tests.apps.cli.driving import FLOWS

ORDER = {"item": "thé glacé", "amount": 2}


def received(scaffold, name, *options):
    ran = scaffold("run", f"{FLOWS}:{name}", "--json", "-d", ":memory:", *options)
    assert ran.status == 0, ran.err
    return ran.json["state"]["in"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_read_alike_however_they_are_saved(scaffold, encoding):
    for name, text in {
        "order.JSON": json.dumps(ORDER, indent=2, ensure_ascii=False),
        "order.yml": "# mine\n\nitem: thé glacé\namount: 2\n",
        "note.txt": "thé\nglacé\n",
    }.items():
        Path(name).write_text(text, encoding=encoding, newline="\r\n")
    for name in ("order.JSON", "order.yml"):
        assert ORDER.items() <= received(scaffold, "typed", "-f", name).items()
    assert received(scaffold, "echo", "-f", "note.txt") == "thé\nglacé"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("echo", "42", "42"),
        ("echo", '{"a": 1', '{"a": 1'),
        ("untyped", "42", 42),
        ("untyped", '{"a": [1]}', {"a": [1]}),
        ("untyped", "[urgent] help", "[urgent] help"),
    ],
)
def test_input_is_json_unless_the_workflow_takes_text(scaffold, name, text, value):
    assert received(scaffold, name, "--input", text) == value


def test_yaml_keeps_what_only_looks_like_a_number_or_boolean():
    text = "country: no\ncode: 007\nat: 12:30\nday: 2030-01-02\nok: true\nn: -1.5e3\nnone:"
    assert list(parse_yaml(text, "it").values()) == ["no", "007", "12:30", "2030-01-02", True, -1500, None]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", b'{\r\n"a": 1,\r\n}', "line [23]"),
        ("a.json", b"[NaN]", "NaN"),
        ("a.yaml", b"a: 1\n b: 2", "line 2"),
        ("a.yaml", b"!!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a.yaml", b"[" * 5_000, "nested too deeply"),
        (
            "a.yaml",
            b"a0: &a0 x\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)),
            "aliases",
        ),
        ("a.yaml", b"GIF89a\1\0\1\0", "not a text file"),
        ("a.yaml", "item: thé glacé".encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_its_fault(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInput, match=words):
        parse_data(read_argument(tmp_path / name), tmp_path / name)


def test_a_file_imports_its_neighbours_and_a_child_is_no_rival(scaffold):
    header = "from open_scaffold import *\n"
    Path("my flows").mkdir()
    Path("my flows/part.py").write_text(
        header + "child = workflow('child', initial_state={}, phases={'end': phase.terminal()})"
    )
    Path("my flows/json.py").write_text(
        f"{header}from part import child\n"
        "top = workflow('the top', initial_state={}, agent=subflow(child), until=lambda state: True)",
        encoding="utf-8-sig",
    )
    assert scaffold("run", "my flows/json.py").out.startswith("the top")
    assert scaffold("run", "my flows/json.py:child").out.startswith("child")
    assert scaffold("run", "my flows/json.py:the top").status == 0


def test_a_file_in_a_package_may_import_relatively(scaffold):
    Path("shop").mkdir()
    Path("shop/__init__.py").write_text("from tests.apps.cli.flows import wide")
    Path("shop/flows.py").write_text("from . import wide")
    assert scaffold("graph", "shop/flows.py").out == scaffold("graph", "shop.flows:wide").out != ""


@given(st.text(st.characters()))
def test_safe_text_and_json_hold_no_control_code(text):
    for shown in (kit.safe(text), kit.brief(text, 20), json_text(text)):
        assert not [each for each in shown if each not in "\n\t" and (each < " " or "\x7f" <= each <= "\x9f")]
        shown.encode()
    assert len(kit.brief(text, 20)) <= 20
    assert json.loads(json_text(text)) == json.loads(json.dumps(text))
