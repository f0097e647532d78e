import msgspec
import pytest

from open_scaffold import InvalidInput
from open_scaffold_workspace import parse_fields, read_yaml


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    id: str = ""
    command: str = ""
    max_turns: int = 1


TEXT = "\nID: 007\n\t\nCommand: true\t\nMax-Turns: 5\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_yaml_reads_the_same_however_it_was_saved(tmp_path, encoding, line_break):
    (tmp_path / "a.yaml").write_bytes(TEXT.replace("\n", line_break).encode(encoding))
    assert read_yaml(tmp_path / "a.yaml", Settings) == Settings("007", "true", 5)


def test_anchors_merge_and_empty_values_are_left_out():
    assert parse_fields("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\nc:", "text") == {
        "a": {"x": "1", "y": "2"},
        "b": {"x": "1", "y": "3"},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id: a\nID: b", "line 2: 'ID' is given twice"),
        (b"id: a\n  b: [", "line 2: not valid YAML"),
        (b"max_turns: many", "Expected `int`.*`max_turns`"),
        (b"turns: 1", "unknown field `turns`"),
        (b"id: caf\xe9", "Save it as UTF-8"),
        (b"id: &a [*a]", "100 levels"),
        (b"[" * 900, "100 levels"),
        (b"id: " + b"[" * 100 + b"]" * 100, "100 levels"),
        (b"#" * 1_000_001, "1,000,000 bytes"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    if content:
        (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(InvalidInput, match=f"a.yaml.*{message}"):
        read_yaml(tmp_path / "a.yaml", Settings)
