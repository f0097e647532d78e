from pathlib import Path

import pytest

from open_scaffold_examples.support_desk import RECORDINGS
from tests.apps.cli.driving import elsewhere, scaffold, terminal
from tests.support.local_model import ALIAS, environment, local_model

__all__ = ["scaffold"]

TARGET = "open_scaffold_examples.support_desk:desk"
WITHOUT_EXTRAS = (
    "import sys; sys.modules.update(dict.fromkeys(['openai', 'anthropic', 'httpx', 'starlette']));"
    "from open_scaffold_cli import main; main()"
)


def test_the_demo_needs_no_key_sdk_or_terminal(scaffold):
    before = {path: path.stat().st_mtime_ns for path in RECORDINGS.rglob("*")}
    ran = elsewhere("demo", program=("-c", WITHOUT_EXTRAS))
    assert (ran.status, ran.err) == (0, "")
    assert "Playing a recording" in ran.out and "the demo approves" in ran.out
    session = scaffold("show", ran.out.partition("scaffold show ")[2].split()[0], "--json").json
    assert [label["topic"] for label in session["state"]["labels"]] == ["feature request", "billing", "bug", "shipping"]
    assert (session["status"], session["state"]["outcome"]) == ("completed", "Replied to T-2.")
    assert {path: path.stat().st_mtime_ns for path in RECORDINGS.rglob("*")} == before


def test_on_a_terminal_a_refusal_brings_a_new_draft_and_the_demo_can_be_continued(scaffold):
    with terminal("demo") as screen:
        screen.answer("yes or no", "no\r")
        screen.wait_for("→ no")
        screen.answer("yes or no", "\x03")
        assert screen.finish() == 3
    state = scaffold(*screen.text.partition("Go on with:  scaffold ")[2].split(), "--json").json["state"]
    first, second = state["drafts"]
    assert first != second and state["outcome"] == "Replied to T-2."


def test_a_second_refusal_hands_the_ticket_to_a_person(scaffold):
    playback = ("--mode", "playback", "--recordings", RECORDINGS, "--json")
    ran = scaffold("run", TARGET, "--session-id", "s", *playback)
    for _ in range(2):
        assert ran.status == 3
        scaffold("respond", "s", "no")
        ran = scaffold("resume", TARGET, "s", *playback)
    assert (ran.status, ran.json["state"]["outcome"]) == (0, "Left T-2 to a person.")


def test_it_needs_a_ticket(scaffold):
    scaffold("run", TARGET, "--input", "[]").refused("does not fit")


@pytest.mark.xdist_group("model")
@pytest.mark.timeout(600)  # real inference, perhaps on a shared core
def test_live_it_stops_at_its_question_and_a_second_process_finishes_it(scaffold):
    Path("tickets.yaml").write_text("- {id: A, text: Urgent! My parcel is lost.}\n- {id: B, text: Add dark mode.}\n")
    with local_model() as url:
        options = ("--model", f"openai:{ALIAS}", "--input-file", "tickets.yaml", "--session-id", "live", "--json")
        ran = elsewhere("run", TARGET, *options, environment=environment(url), patience=480)
    assert (ran.status, ran.json["pending"][0]["type"]) == (3, "approval"), ran.err
    assert len(ran.json["state"]["labels"]) == 2 and ran.json["state"]["drafts"][0].strip()
    assert ran.json["usage"]["outputTokens"] > 0
    assert scaffold("respond", "live", "yes").status == 0
    finished = scaffold("resume", TARGET, "live", "--json").json  # the model is gone, so nothing can be repeated
    assert finished["state"]["outcome"].startswith("Replied") and finished["usage"] == ran.json["usage"]
