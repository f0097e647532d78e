"""`scaffold chat`, `send` and `cancel`, and how the other commands show a chat."""

import io
import subprocess
from pathlib import Path

from tests.apps.cli.driving import FLOWS, finish, process, terminal, wait_at, wait_until

CHAT = "tests.support.chats"
ENTER, CTRL_C, CTRL_D = "\r", "\x03", "\x04"


def history(scaffold):
    return [message["content"] for message in (scaffold("show", "s", "--json").json["state"] or {}).get("messages", [])]


def test_a_chat_on_the_terminal_stops_asks_and_goes_on(scaffold):
    with terminal("chat", CHAT, "--session-id", "s") as screen:
        screen.answer("you", "ramble" + ENTER)
        screen.wait_for("Well, now")
        screen.type(CTRL_C)
        screen.wait_for("stopped")
        screen.answer("you", "use transfer_to_billing" + ENTER)
        screen.wait_for("Heard: Transferred")
        screen.answer("you", "use pay" + ENTER)
        screen.answer("no: REASON", CTRL_C)
        screen.answer("you", "use pay" + ENTER)
        screen.answer("no: REASON", CTRL_D)
        assert screen.finish() == 3
    assert screen.text.count("Well, now") == screen.text.count("ramble") == 1
    assert f"scaffold chat {CHAT} --session-id s" in screen.text
    with terminal("chat", CHAT, "--session-id", "s") as screen:
        screen.answer("no: REASON", "yes" + ENTER)
        screen.wait_for("Heard: paid")
        screen.answer("you", CTRL_D)
        assert screen.finish() == 0
    assert "│ Well, now" in screen.text
    assert history(scaffold).count("paid") == 1


def test_piped_lines_are_messages_and_a_failed_reply_ends_nothing(scaffold, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeffHi\r\n\nfail\n\x1b[2J\n"))
    ran = scaffold("chat", CHAT, "--session-id", "s")
    assert ran.status == 0 and "✗ triage" in ran.out and "\x1b" not in ran.out
    assert history(scaffold) == ["Hi", "Heard: Hi", "fail", "\x1b[2J", "Heard: \x1b[2J"]
    for shown in (ran, scaffold("show", "s"), scaffold("replay", "s", "--speed", "0")):
        assert "you \u203a Hi\n" in shown.out and "│ Heard: Hi\n" in shown.out and "listen" not in shown.out


SLOW_TOOL = """
from pathlib import Path
import anyio
from open_scaffold import agent, chat
from tests.support.chats import runtime_options

async def pay():
    with open("pay.reached", "a") as payments:
        payments.write("paid")
    while not Path("pay.open").exists():
        await anyio.sleep(0.02)
    return "paid"

desk = chat("desk", [agent("clerk", model="fake:m", tools=[pay])])
"""


def test_sigterm_lets_a_tool_finish_so_that_it_does_not_run_again(scaffold):
    Path("desk.py").write_text(SLOW_TOOL)
    with process("chat", "desk.py", "--session-id", "s", stdin=subprocess.PIPE) as chatting:
        print("use pay", file=chatting.stdin, flush=True)
        wait_at("pay")
        chatting.terminate()
        assert any("Pausing" in line for line in chatting.stdout)
        Path("pay.open").touch()
        left = finish(chatting)
    assert left.status == 3 and "scaffold chat desk.py --session-id s" in left.out
    with process("chat", "desk.py", "--session-id", "s") as chatting:
        assert "Heard: paid" in finish(chatting).out
    assert Path("pay.reached").read_text() == "paid"


def test_send_cancel_and_chat_share_a_session_with_a_worker(scaffold):
    for _ in range(2):
        sent = scaffold("send", "s", "ramble", "--workflow", "support", "--message-id", "m", "--json")
    assert sent.json["messageId"] == "m"
    with process("worker", CHAT):
        wait_until(lambda: "Well, now" in scaffold("events", "s").out)
        assert scaffold("cancel", "s").status == 0
        wait_until(lambda: history(scaffold) == ["ramble", "Well, now"])
        scaffold("send", "s", "Hi", "--replace", "m")
        wait_until(lambda: history(scaffold) == ["Hi", "Heard: Hi"])
        scaffold("send", "s", "ramble")
        wait_until(lambda: scaffold("events", "s", "--name", "text:delta").out.count("Well, now") == 2)
        with terminal("chat", CHAT, "--session-id", "s") as screen:
            screen.wait_for("Well, now")
            screen.type(CTRL_C)
            screen.answer("you", "Bye" + ENTER)
            screen.wait_for("Heard: Bye")
            screen.answer("you", CTRL_D)
            assert screen.finish() == 0


def test_run_takes_its_input_as_a_message_and_what_is_no_chat_is_refused(scaffold):
    ran = scaffold("run", CHAT, "--input", "3000", "--session-id", "s")
    assert history(scaffold) == ["3000", "Heard: 3000"] and "scaffold chat" in ran.out
    scaffold("send", "s", " ").refused("empty")
    scaffold("chat", f"{FLOWS}:questions").refused("scaffold run")
    scaffold("run", f"{FLOWS}:questions", "--session-id", "q")
    scaffold("send", "q", "Hi").refused("no chat")
