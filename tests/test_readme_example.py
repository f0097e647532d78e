"""The README's example as a new user runs it: its own text, a key, and no other setting."""

import re

from tests.apps.cli.driving import elsewhere
from tests.support.model_host import recorded
from tests.support.needs import ROOT
from tests.support.openai_host import assert_fits_the_sdk, openai_host

# Should the proxy's variables ever go unheeded, the process stops before it looks for the real host.
ON_LOOPBACK_ONLY = """
import sys
def refuse(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"a test may not look up {arguments[0]!r}")
sys.addaudithook(refuse)
from open_scaffold_cli import main
main()
"""


def test_it_runs_to_its_question_and_another_process_finishes_it(tmp_path, monkeypatch):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = re.search(r'```python title="blog.py"\n(.*?)```', readme, re.S)[1]
    command = re.search(r"`scaffold (run blog.py[^`]*)`", readme)[1].split()
    (tmp_path / "blog.py").write_text(example, encoding="utf-8")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)

    with openai_host() as host:
        host.answer(recorded("exchanges/responses_reasoning_tool.1.sse"))
        variables = host.environment(tmp_path) | {"OPENAI_API_KEY": "made-up-key"}

        def scaffold(*arguments):
            return elsewhere(*arguments, program=("-c", ON_LOOPBACK_ONLY), environment=variables, cwd=tmp_path)

        ran = scaffold(*command)
        assert (ran.status, "Publish?" in ran.out, "Potato City" in ran.out) == (3, True, True), ran
        id = re.search(r"scaffold resume blog.py (\S+)", ran.out + ran.err)[1]
        assert scaffold("respond", id, "yes").status == 0
        finished = scaffold("resume", "blog.py", id, "--json").json

    draft = "The capital of PotatoLand is **Potato City**."
    assert (finished["status"], finished["state"]) == (
        "completed",
        {"topic": "otters", "text": draft, "approved": True},
    )
    assert finished["usage"]["usd"] > 0
    (sent,) = host.requests
    assert (host.tunnels, sent.path) == (["api.openai.com:443"], "/v1/responses")
    assert sent.headers["authorization"] == "Bearer made-up-key"
    assert f'"openai:{sent.json["model"]}"' in example
    assert (sent.json["input"], sent.json["store"]) == ([{"role": "user", "content": "Write about otters."}], False)
    assert_fits_the_sdk(sent)
