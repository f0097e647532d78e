"""The live view, on a real pseudo-terminal."""

import json
import re
import subprocess
from pathlib import Path

from tests.apps.cli.driving import FLOWS, terminal, wait_at, wait_until
from tests.apps.cli.flows import HOSTILE

ENTER, CLEAR, CTRL_C, CTRL_D = "\r", "\x15", "\x03", "\x04"


def test_all_four_questions_are_asked_in_place(scaffold):
    with terminal("run", f"{FLOWS}:questions", "--json", stdout=subprocess.PIPE) as screen:
        screen.answer("yes or no", "maybe" + ENTER)
        screen.wait_for("Answer yes or no, not 'maybe'.")
        screen.answer("yes or no", "n" + ENTER)
        screen.wait_for("2. green")
        screen.answer("your choice", "2" + ENTER)
        screen.answer("your answer", "très bien" + ENTER)
        screen.answer("item (text)", ENTER)
        screen.answer("amount (whole number)", CLEAR + "1.5" + ENTER)
        screen.wait_for("'1.5' is not a whole number.")
        screen.answer("amount", CLEAR + "3" + ENTER)
        screen.answer("size (small, large)", CLEAR + "Large" + ENTER)
        screen.answer("gift (yes or no)", CLEAR + "y" + ENTER)
        screen.answer("note", ENTER)
        screen.answer("tags (JSON)", CLEAR + '["hot"]' + ENTER)
        assert screen.finish() == 0
        state = json.load(screen.started.stdout)["state"]
    order = {"item": "tea", "amount": 3, "size": "large", "gift": True, "note": None, "tags": ["hot"]}
    assert state["out"] == [False, "green", "très bien", order]


def test_tools_are_approved_in_place(scaffold):
    with terminal("run", f"{FLOWS}:tidy", "-i", "a.txt b.txt") as screen:
        screen.wait_for("a.txt")
        screen.answer("no: REASON", "yes" + ENTER)
        screen.wait_for("b.txt")
        screen.answer("no: REASON", "no: it is needed" + ENTER)
        assert screen.finish() == 0
    assert 'remove(path="a.txt")  → removed a.txt' in screen.text
    assert re.search("Told: .*it is needed", screen.text)


def test_streamed_text_shows_at_once_and_a_failed_attempts_goes(scaffold):
    with terminal("run", f"{FLOWS}:flaky", "-i", "hi") as screen:
        screen.wait_for("│ A false start")
        Path("fail").touch()
        screen.wait_for("│ The second")
        assert "false start" not in screen.text and "attempt 1 failed: The line dropped." in screen.text
        Path("finish").touch()
        assert screen.finish() == 0
    assert screen.text.count("│ The second attempt.") == 1


def test_ctrl_c_lets_the_work_in_flight_finish_and_says_how_to_go_on(scaffold):
    with terminal("run", f"{FLOWS}:fan", "--session-id", "s") as screen:
        screen.wait_for("─ 2/4")
        screen.type(CTRL_C)
        screen.wait_for("Ctrl-C again stops at once")
        wait_until(lambda: "workflow:pausing" in scaffold("events", "s").out)
        Path("go").touch()
        assert screen.finish() == 3
    assert "paused" in screen.text and f"scaffold resume {FLOWS}:fan s" in screen.text
    assert Path("ledger").read_text().split() == ["0", "1", "2"]
    assert scaffold("resume", f"{FLOWS}:fan", "s").status == 0
    assert Path("ledger").read_text().split() == ["0", "1", "2", "3"]


def test_a_second_ctrl_c_stops_at_once(scaffold):
    with terminal("run", f"{FLOWS}:slow", "--session-id", "s") as screen:
        screen.wait_for("50%  half way")
        screen.type(CTRL_C)
        screen.wait_for("Ctrl-C again")
        screen.type(CTRL_C)
        assert screen.finish() == 3
    assert f"scaffold resume {FLOWS}:slow s" in screen.text
    Path("go").touch()
    assert scaffold("resume", FLOWS, "s").status == 0


def test_ctrl_c_also_stops_a_step_that_blocks_the_event_loop(scaffold):
    with terminal("run", f"{FLOWS}:stuck", "--session-id", "s") as screen:
        wait_at("go")
        screen.type(CTRL_C)
        screen.started.terminate()  # a second Ctrl-C could merge with the first, as nothing can say that it came
        assert screen.finish() == 3
    assert f"Go on with: scaffold resume {FLOWS}:stuck s" in screen.text
    assert scaffold("show", "s", "--json").json["status"] == "interrupted"


def test_ctrl_c_at_a_question_pauses_and_ctrl_d_leaves_it_open(scaffold):
    for key, status in [(CTRL_C, "paused"), (CTRL_D, "waiting")]:
        with terminal("run", f"{FLOWS}:listening", "--session-id", "s") as screen:
            screen.answer("yes or no", key)
            assert screen.finish() == 3
        assert "scaffold respond s yes" in screen.text
        assert scaffold("show", "s", "--json").json["status"] == status


def test_an_answer_from_elsewhere_ends_the_prompt(scaffold):
    with terminal("run", f"{FLOWS}:blog", "-i", HOSTILE, "--session-id", "s", environment={"NO_COLOR": "1"}) as screen:
        screen.answer("yes or no", "")
        assert scaffold("respond", "s", "yes", "--by", "editor").status == 0
        assert screen.finish() == 0
    assert "→ yes  by editor" in screen.text and "yes or no" not in screen.text
    assert r"[bold red]loud[/] :smile: \x1b]0;title\x07\x1b[2J" in screen.text and screen.screen.title == ""
    assert not re.search(rb"\x1b\[([0-9]+;)*[39][0-8][;m]", screen.written)


def test_long_work_has_a_bar(scaffold):
    scaffold("run", f"{FLOWS}:wide", "--session-id", "s")
    with terminal("export", "s", "s.jsonl") as screen:
        assert screen.finish() == 0
    assert b"Exporting" in screen.written and b"100%" in screen.written
    assert screen.text.startswith("Exported s to s.jsonl")
