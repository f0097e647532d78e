"""`scaffold backtest`."""

import hashlib
import os
import secrets
import shutil
from pathlib import Path

import pytest

from tests.apps.cli.driving import terminal
from tests.support.needs import ROOT
from tests.support.postgres import shared_server, sql

FLOWS = """
from open_scaffold.providers import FunctionProvider
from tests.core.backtests.desk import Model, desk

flow = desk([], {})
runtime_options = {{"providers": {{"fake": FunctionProvider(Model())}}}}
"""
SCORES = """
from os.path import join

def written(case):
    return _starts(case, "WRITE")

def _starts(case, word):
    return case.state["reply"].startswith(word)
"""


def store(scaffold, number, *database):
    for name, change in (("old", ""), ("pen", "write='Pen'"), ("repay", "pay='Repay'")):
        Path(f"{name}.py").write_text(FLOWS.format(change))
    Path("scores.py").write_text(SCORES)
    for id in (f"s{each}" for each in range(number)):
        scaffold("run", "old.py", "--input", f"late {id}", "--session-id", id, *database)
        scaffold("respond", id, "yes", *database)
        assert scaffold("resume", "old.py", id, *database).status == 0


def test_a_worse_score_fails_only_when_asked_to(scaffold):
    store(scaffold, 10)
    command = ("backtest", "pen.py", "--score", "scores.py", "--until", "send")
    shown = scaffold(*command)
    assert shown.status == 0
    assert "10 sessions: 10 changed" in shown.out and "This backtest spent 150 tokens · $0.1000." in shown.out
    (row,) = (line.split() for line in shown.out.splitlines() if line.startswith("written"))
    assert (row[1:4], row[-1]) == (["1.00", "0.00", "-1.00"], "worse")
    checked = scaffold(*command, "--fail-if-worse", "--json")
    assert (checked.status, list(checked.json["scores"])) == (1, ["written", "cost", "tokens"])
    assert scaffold("backtest", "old.py", "--score", "scores.py:written", "--fail-if-worse").status == 0


def test_blocked_trials_say_why_and_do_not_pass_a_check(scaffold):
    store(scaffold, 2)
    shown = scaffold("backtest", "repay.py", "--score", "scores.py", "--fail-if-worse")
    assert shown.status == 1 and "could not be scored on any session" in shown.err
    assert "would call refund(amount=13); it called refund(amount=11)" in shown.out
    assert "--allow, --reuse or --stand-in" in shown.out


def test_a_check_does_not_pass_on_the_unaffected_sessions_alone(scaffold):
    store(scaffold, 1)
    scaffold("run", "repay.py", "--input", "late too", "--session-id", "new")
    scaffold("respond", "new", "yes")
    assert scaffold("resume", "repay.py", "new").status == 0
    shown = scaffold("backtest", "repay.py", "--score", "scores.py", "--fail-if-worse")
    assert "1 same" in shown.out and shown.status == 1 and "could not be scored on 1 trial" in shown.err


def test_a_check_runs_from_exports_and_recordings_with_no_provider_and_fails_if_one_is_missing(scaffold):
    store(scaffold, 2)
    Path("keyless.py").write_text(Path("pen.py").read_text().partition("runtime_options")[0])
    for id in ("s0", "s1"):
        scaffold("export", id, f"{id}.jsonl")
        scaffold("import", f"{id}.jsonl", "--database", "ci.db")
    options = ("--database", "ci.db", "--score", "scores.py", "--until", "send", "--recordings", "recordings")
    assert scaffold("backtest", "pen.py", *options, "--mode", "auto").status == 0
    check = ("backtest", "keyless.py", *options, "--mode", "playback", "--fail-if-worse")
    played = scaffold(*check)
    assert played.status == 0 and "2 sessions: 2 changed" in played.out
    next(Path("recordings").glob("*.json")).unlink()
    missed = scaffold(*check)
    assert missed.status == 1 and "1 trial failed in playback" in missed.err
    assert "No recorded reply" in missed.out and "No recorded reply" not in missed.err


@pytest.mark.parametrize(
    ("options", "outcomes"),
    [
        (["pen.py", "--reuse", "send", "--limit", "1"], ["changed"]),
        (["pen.py", "--stand-in", "send=builtins:len", "--session", "s0", "--repeat", "2"], ["changed"] * 2),
        (["old.py", "--model", "writer=fake:other", "--status", "completed"], ["changed"] * 2),
        (["old.py", "--model", "fake:other", "--budget-tokens", "1", "--concurrency", "1"], ["blocked"] * 2),
        (["repay.py", "--allow", "refund", "--answers", "reuse", "--against", "old.py"], ["changed"] * 2),
    ],
)
def test_options_reach_the_trials(scaffold, options, outcomes):
    store(scaffold, 2)
    assert [each["outcome"] for each in scaffold("backtest", *options, "--json").json["trials"]] == outcomes


def test_a_plan_says_where_and_leaves_no_file(scaffold):
    store(scaffold, 2)
    shown = scaffold("backtest", "pen.py", "--plan")
    assert "2 of 2 sessions would be affected" in shown.out and "agent 'writer' would be called" in shown.out
    assert "30 tokens" in shown.out and not Path("backtests.db").exists()


def test_bad_input_is_refused(scaffold):
    store(scaffold, 1)
    for options, words in [
        (["--score", "scores.py:writen"], "written"),
        (["--score", "old.py"], "defines no function"),
        (["--model", "fake:a", "--model", "fake:b"], "NAME=VALUE"),
        (["--session", "s0", "--limit", "3"], "not by both"),
        (["--fail-if-worse"], "--score"),
        (["--into", os.environ["SCAFFOLD_DATABASE"]], "never writes"),
        (["--database", "none.db"], "no database"),
    ]:
        scaffold("backtest", "pen.py", *options).refused(words)


def test_a_terminal_shows_a_bar_and_then_the_report(scaffold):
    store(scaffold, 1)
    with terminal("backtest", "old.py") as screen:
        assert screen.finish() == 0
    assert b"Backtesting" in screen.written and screen.text.startswith("1 session: 1 same (no model called)")


def test_a_database_of_format_1_is_read_and_not_upgraded(scaffold):
    copy = Path(shutil.copy(ROOT / "tests/formats/v1/sessions.db", "old.db"))
    before = hashlib.sha256(copy.read_bytes()).digest()
    Path("trips.py").write_text("from tests.formats.flows import trip\n\nflow = trip(lambda state, stop: 1 / 0)\n")
    report = scaffold("backtest", "trips.py", "--database", copy, "--json").json
    assert {each["outcome"] for each in report["trials"]} == {"same"}, report
    assert hashlib.sha256(copy.read_bytes()).digest() == before
    assert [path.name for path in Path().glob("old.db*")] == ["old.db"]


def test_a_postgresql_user_who_may_only_read_can_backtest_and_look(scaffold):
    server, user = shared_server(), f"reader_{secrets.token_hex(4)}"
    with server.database() as address:
        store(scaffold, 2, "--database", address)
        sql(address, f"CREATE USER {user} PASSWORD 'theirs'; GRANT USAGE ON SCHEMA open_scaffold TO {user}")
        sql(address, f"GRANT SELECT ON ALL TABLES IN SCHEMA open_scaffold TO {user}")
        theirs = ("--database", f"postgresql://{user}:theirs@{address.partition('@')[2]}")
        report = scaffold("backtest", "pen.py", "--until", "send", "--json", *theirs).json
        assert [each["outcome"] for each in report["trials"]] == ["changed"] * 2
        assert len(scaffold("list", "--json", *theirs).json) == 2
        scaffold("delete", "s0", *theirs).refused("reading only", status=1)
