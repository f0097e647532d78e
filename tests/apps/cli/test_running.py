"""run, resume and respond with no terminal."""

import shlex
from pathlib import Path

import pytest

from tests.apps.cli.driving import FLOWS, elsewhere, finish, process, wait_at
from tests.apps.cli.flows import HOSTILE


def printed_command(text, lead):
    (line,) = [line for line in text.splitlines() if line.startswith(lead)]
    return shlex.split(line[line.index("scaffold ") :])[1:]


def test_the_commands_printed_at_a_question_finish_the_session(scaffold):
    ran = scaffold("run", f"{FLOWS}:blog", "--input", "otters", "--database", "my data.db", "--model", "fake:big")
    assert ran.status == 3
    assert "│ On fake:big: Write about otters.\n● review\n  ? Publish?\n" in ran.out
    assert "15 tokens · $0.0100" in ran.out and "\x1b" not in ran.out
    assert scaffold(*printed_command(ran.out, "Answer with")).status == 0
    resumed = scaffold(*printed_command(ran.out, "Go on with"))
    assert resumed.status == 0
    assert "✓ completed" in resumed.out and "approved  true" in resumed.out


def test_a_resumed_question_shows_what_it_is_about(scaffold):
    scaffold("run", f"{FLOWS}:blog", "-i", "otters", "--session-id", "post")
    ran = scaffold("resume", FLOWS, "po")
    assert ran.status == 3
    assert ran.out.index("Write about otters.") < ran.out.index("? Publish?")


def test_json_gives_the_result(scaffold):
    ran = scaffold("run", f"{FLOWS}:blog", "-i", "otters", "--session-id", "post", "--json")
    assert ran.status == 3
    assert (ran.json["sessionId"], ran.json["status"], ran.json["state"]["topic"]) == ("post", "waiting", "otters")
    assert [(each["type"], each["prompt"]) for each in ran.json["pending"]] == [("approval", "Publish?")]


def test_with_json_what_a_workflow_prints_goes_to_stderr(scaffold):
    with process("run", f"{FLOWS}:talkative", "--json") as started:
        ran = finish(started)
    assert (ran.status, ran.json["status"]) == (0, "completed")
    assert "a step talks" in ran.err and "so does its child" in ran.err


def test_each_answer_is_read_by_the_type_of_its_question(scaffold):
    scaffold("run", f"{FLOWS}:questions", "--session-id", "s")
    for wrong, reason, right in [
        ("perhaps", "yes or no", "No"),
        ("purple", "red, green, blue", "GREEN"),
        (None, None, "42"),
        ('{"amount": "many"}', "/amount", '{"amount": 3}'),
    ]:
        if wrong:
            scaffold("respond", "s", wrong).refused(reason)
        assert scaffold("respond", "s", right, "--by", "tester").status == 0
        ran = scaffold("resume", FLOWS, "s", "--json")
    *simple, order = ran.json["state"]["out"]
    assert (simple, order["item"], order["amount"]) == ([False, "green", "42"], "tea", 3)
    scaffold("respond", "s", "yes").refused("no longer open")


def test_several_tool_approvals_are_answered_by_id(scaffold):
    ran = scaffold("run", f"{FLOWS}:tidy", "-i", "a b", "--session-id", "s", "--json")
    first, second = (each["id"] for each in ran.json["pending"])
    scaffold("respond", "s", "yes").refused("--request-id", first, second)
    assert scaffold("respond", "s", '{"path": "c"}', "--request-id", first).status == 0
    assert scaffold("respond", "s", "no: it is needed", "--request-id", second).status == 0
    ran = scaffold("resume", FLOWS, "s")
    assert 'remove(path="c")  → removed c' in ran.out and "it is needed" in ran.out


def test_a_childs_text_and_question_show_on_its_parent(scaffold):
    ran = scaffold("run", f"{FLOWS}:parent", "-i", "otters")
    assert ran.status == 3
    assert ran.out.index("Write about otters.") < ran.out.index("? Publish?")


def test_a_failure_shows_the_users_line_and_can_be_resumed(scaffold):
    ran = scaffold("run", f"{FLOWS}:failing", "--session-id", "s")
    assert (ran.status, f"\n{ran.err}".count("\nError: ")) == (1, 1)
    line = next(
        n
        for n, text in enumerate(Path(__file__).with_name("flows.py").read_text().splitlines(), 1)
        if 'state["missing"]' in text
    )
    for printed in (ran.err, scaffold("show", "s").out):
        for words in ("KeyError: 'missing'", f"flows.py:{line}\n", "Traceback (most", 'state["missing"]'):
            assert words in printed
    again = scaffold("resume", FLOWS, "s", "--json")
    assert (again.status, again.json["status"], again.json["error"]["type"]) == (1, "failed", "StepError")
    Path("fixed").touch()
    assert scaffold(*printed_command(ran.out, "Once that is fixed")).status == 0


def test_the_runtimes_warnings_are_printed_but_a_failure_only_once(scaffold):
    printed = elsewhere("run", f"{FLOWS}:failing").err
    assert printed.count("failed: KeyError") == printed.count("Traceback") == 1
    scaffold("run", f"{FLOWS}:blog", "--session-id", "post")
    scaffold("signal", "post", "unexpected")
    scaffold("respond", "post", "yes")
    assert "has no on_signal" in elsewhere("resume", FLOWS, "post").err


def test_a_resume_can_set_a_budget(scaffold):
    scaffold("run", f"{FLOWS}:blog", "--session-id", "s")
    scaffold("respond", "s", "no")
    stopped = scaffold("resume", FLOWS, "s", "--budget-tokens", "10")
    stopped.refused("15 of 10 tokens", status=1)
    *command, placeholder = printed_command(stopped.out, "Go on, with a larger total")
    assert (command[-1], placeholder) == ("--budget-tokens", "TOKENS")
    assert scaffold(*command, "100").status == 3


def test_a_form_that_waits_shows_its_fields_and_initial_values(scaffold):
    for answer in ("yes", "red", "none"):
        scaffold("run", f"{FLOWS}:questions", "--session-id", "s")
        scaffold("respond", "s", answer)
    for shown in (scaffold("resume", FLOWS, "s").out, scaffold("show", "s").out):
        assert "Its fields: item, amount, size" in shown and '"item": "tea"' in shown


def test_a_wide_fan_out_gets_one_line(scaffold):
    assert "● work\n  ✓ 100 items\n● done" in scaffold("run", f"{FLOWS}:wide").out


def test_playback_needs_a_recording(scaffold):
    playback = ("run", f"{FLOWS}:echo", "-i", "hi", "--recordings", "takes", "--mode", "playback")
    scaffold(*playback).refused("No recorded reply", status=1)
    assert scaffold(*playback[:-2]).status == 0
    assert "On fake:m: hi" in scaffold(*playback).out


@pytest.mark.parametrize("as_json", [(), ("--json",)])
def test_markup_and_escape_codes_show_as_text(scaffold, as_json):
    outputs = [scaffold("run", f"{FLOWS}:echo", "-i", HOSTILE, "--session-id", "s", *as_json)]
    outputs += [scaffold(name, "s", *as_json) for name in ("show", "events", "replay")]
    for ran in outputs:
        assert "[bold red]loud[/] :smile:" in ran.out
        assert not set("\x1b\x07\x9b\u202e") & set(ran.out + ran.err)
    if as_json:
        assert outputs[0].json["state"]["in"] == HOSTILE


def test_a_closed_pipe_neither_stops_a_run_nor_makes_noise(scaffold):
    with process("run", f"{FLOWS}:fan", "--session-id", "s") as started:
        wait_at("go")
        started.stdout.close()
        Path("go").touch()
        assert (started.stderr.read(), started.wait()) == ("", 0)
    assert scaffold("show", "s", "--json").json["status"] == "completed"
    for options in [(), ("--json",)]:
        with process("events", "s", *options) as started:
            started.stdout.close()
            assert (started.stderr.read(), started.wait()) == ("", 141)


def test_a_running_session_is_followed_and_aborted_from_other_processes(scaffold):
    with process("run", f"{FLOWS}:fan", "--session-id", "s") as running:
        wait_at("go")
        with process("events", "s", "--follow", "--name", "workflow:*") as following:
            assert "workflow:started" in following.stdout.readline()
            scaffold("resume", FLOWS, "s").refused("s", status=1)
            assert scaffold("abort", "s", "--reason", "enough").status == 0
            assert "workflow:aborted     reason=enough" in following.stdout.read()
            assert following.wait() == 0
        ran = finish(running)
    assert ran.status == 1 and "✗ aborted" in ran.out
