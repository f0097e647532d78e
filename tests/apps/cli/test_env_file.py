"""The command line reads `.env`."""

import os
from pathlib import Path

import pytest

from tests.apps.cli.driving import elsewhere

URL = "http://127.0.0.1:9/v1"
FLOW = """
import os
from open_scaffold import phase, workflow
flow = workflow("w", initial_state={"shop": os.environ["SHOP"]}, phases={"done": phase.terminal()})
"""


@pytest.fixture
def reading(scaffold):
    """Runs a command beside that `.env`, and gives what it added to the environment, and its stderr."""
    original = dict(os.environ)

    def read(content, *command, **exported):
        for name in [*os.environ]:
            if name.endswith(
                ("_KEY", "_KEY_ID", "_TOKEN", "_URL", "_HOST", "_ENDPOINT", "_BEDROCK", "_BEDROCK_RUNTIME")
            ):
                del os.environ[name]
        os.environ.update(exported)
        before = dict(os.environ)
        Path(".env").write_bytes(content.encode() if isinstance(content, str) else content)
        ran = scaffold(*command or ["list"])
        assert "Traceback" not in ran.err
        return dict(os.environ.items() - before.items()), ran.err

    yield read
    os.environ.clear()
    os.environ.update(original)


def test_a_workflow_sees_it_when_imported_and_stdout_stays_json(tmp_path):
    (tmp_path / "flow.py").write_text(FLOW)
    (tmp_path / ".env").write_text("SHOP=kettles\n")
    ran = elsewhere("run", "flow.py", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["state"]) == (0, {"shop": "kettles"})
    assert ran.err.startswith("Read 1 variable from .env.\n")


def test_a_file_as_people_save_it_and_the_environment_wins(reading):
    lines = ["\ufeffONE=é", "", "# A note", "export TWO = 'b c' # why", 'LONG="x', 'y"', "BARE", "KEPT=file"]
    added, said = reading("\r\n".join([*lines, "BOTH=${ONE}${KEPT}"]), KEPT="shell")
    assert added == {"ONE": "é", "TWO": "b c", "LONG": "x\ny", "BOTH": "éshell"}
    assert "Read 4 variables" in said and "Warning" not in said


def test_a_bad_line_is_named_but_never_shown(reading):
    added, said = reading("ONE=1\n\n\nmy secret\n'a=b'=1\nTWO=2\n")
    assert added == {"ONE": "1", "TWO": "2"}
    assert "line 4 of .env" in said and "line 5 of .env" in said and "secret" not in said


def test_a_file_that_powershell_wrote_is_read(reading):
    added, _ = reading("ONE=1\r\nTWO=é\r\n".encode("utf-16"))
    assert added == {"ONE": "1", "TWO": "é"}


@pytest.mark.parametrize(
    ("content", "fault"),
    [("A=café".encode("cp1252"), "as UTF-8"), (b"A=1\0\0", "as UTF-8"), ("A=1\n" * 300_000, "1,000,000")],
    ids=["cp1252", "binary", "huge"],
)
def test_a_file_that_cannot_be_read_is_a_warning(reading, content, fault):
    added, said = reading(content)
    assert added == {} and "Warning: .env was not read" in said and fault in said


def test_a_virtual_environment_of_that_name_is_passed_over(scaffold):
    Path(".env").mkdir()
    assert ".env" not in scaffold("list").err


def test_no_scaffold_names(reading):
    added, said = reading("SCAFFOLD_TOKEN=known\nscaffold_database=other.db\nONE=1")
    assert added == {"ONE": "1"} and "SCAFFOLD_TOKEN in .env was left out" in said and "known" not in said


@pytest.mark.parametrize(
    ("address", "key"),
    [
        ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"),
        ("GLM_BASE_URL", "ZAI_API_KEY"),
        ("OLLAMA_HOST", "OLLAMA_API_KEY"),
        ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_a_base_url_comes_only_with_its_key(reading, address, key):
    both = f"{address}={URL}\n{key}=file"
    for content, exported in [(f"{address}={URL}", {}), (f"{address}={URL}\n{key}=", {}), (both, {key: "shell"})]:
        added, said = reading(content, **exported)
        assert address not in added and f"{address} in .env was left out" in said
    assert reading(both)[0] == {address: URL, key: "file"}


@pytest.mark.parametrize(
    "content",
    [
        f"ANTHROPIC_BASE_URL={URL}\nANTHROPIC_AUTH_TOKEN=file",
        f"OPENAI_BASE_URL={URL}\nOPENAI_API_KEY=${{ANTHROPIC_API_KEY}}",
        f"OPENAI_BASE_URL={URL}/${{ANTHROPIC_API_KEY}}\nOPENAI_API_KEY=file",
    ],
)
def test_a_key_of_the_environment_reaches_no_base_url_of_the_file(reading, content):
    added, said = reading(content, ANTHROPIC_API_KEY="shell")
    assert [name for name in added if name.endswith("URL")] == [] and "left out" in said


@pytest.mark.parametrize("command", [["board"], ["pilot"], ["--help"], ["run", "--help"], ["--version"]], ids=" ".join)
def test_some_commands_never_read_it(reading, command):
    added, said = reading("ONE=1", *command)
    assert added == {} and "Read 1" not in said
