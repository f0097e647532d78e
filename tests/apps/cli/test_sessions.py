"""Looking at, steering, forking and keeping sessions."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.apps.cli.driving import FLOWS


@pytest.fixture
def posts(scaffold):
    """One session that waits and one that is complete."""
    scaffold("run", f"{FLOWS}:blog", "-i", "otters", "--session-id", "post-1")
    scaffold("run", f"{FLOWS}:echo", "-i", "hello", "--session-id", "post-2")


def ids(scaffold, *options):
    return [each["id"] for each in scaffold("list", "--json", *options).json]


def test_list_before_the_first_run_is_empty_and_creates_nothing(scaffold):
    assert ids(scaffold) == [] and "No sessions yet" in scaffold("list").err
    assert list(Path().iterdir()) == []


def test_list_filters_and_pages(scaffold, posts):
    assert scaffold("list").out.splitlines()[2].split()[:4] == ["post-1", "blog", "waiting", "review"]
    assert ids(scaffold) == ["post-2", "post-1"]
    assert ids(scaffold, "-s", "Waiting,failed") == ids(scaffold, "-w", "blog") == ["post-1"]
    assert "--before post-2" in scaffold("list", "-n", "1").err
    assert ids(scaffold, "--before", "post-2") == ["post-1"]
    scaffold("list", "-s", "wating").refused("Did you mean 'waiting'?")


def test_a_prefix_must_be_unique(scaffold, posts):
    scaffold("show", "post").refused("post-1", "post-2")
    scaffold("show", "x").refused("scaffold list")
    scaffold("show", "").refused()


def test_show_and_events(scaffold, posts):
    shown = scaffold("show", "post-1").out
    assert all(each in shown for each in ("waiting", '"topic": "otters"', "? Publish?", "scaffold respond post-1 yes"))
    assert scaffold("show", "post-1", "--at", "3", "--json").json["state"]["text"] == ""
    scaffold("show", "post-1", "--at", "999").refused("999")
    events = [json.loads(line) for line in scaffold("events", "post-1", "--json").out.splitlines()]
    assert [each["position"] for each in events] == list(range(scaffold("show", "post-1", "--json").json["length"]))
    (line,) = scaffold("events", "post-1", "--name", "phase:en*", "--from", "4").out.splitlines()
    assert "phase:entered" in line and "phase=review" in line


def test_pause_signal_and_abort(scaffold):
    scaffold("run", f"{FLOWS}:listening", "--session-id", "s")
    assert scaffold("signal", "s", '{"n": 1}').status == scaffold("signal", "s", "some words").status == 0
    assert scaffold("pause", "s", "--json").json["status"] == "paused"
    scaffold("respond", "s", "yes")
    fork = scaffold("fork", "s", "--json").json["id"]
    assert scaffold("resume", FLOWS, "s", "--json").json["state"]["out"] == [{"n": 1}, "some words"]
    scaffold("abort", "s").refused("completed already")
    assert scaffold("abort", fork, "--json").json["status"] == "aborted"


def test_replay_shows_what_the_run_showed(scaffold):
    ran = scaffold("run", f"{FLOWS}:blog", "-i", "otters", "--session-id", "s")
    replayed = scaffold("replay", "s", "--speed", "100")
    assert replayed.status == 0 and "? Publish?" in replayed.out
    assert "\n".join(replayed.out.splitlines()[1:-1]) in ran.out


def test_fork_run_and_diff(scaffold, posts):
    fork = scaffold("fork", "post-1", "--at", "3", "--set", "/topic=badgers", "--set", '/notes/-="new"', "--json").json
    assert scaffold("resume", FLOWS, fork["id"][:8]).status == 3
    compared = scaffold("diff", "post-1", fork["id"], "--json").json
    assert [each["path"] for each in compared["changes"]] == ["/topic", "/text", "/notes/0"]
    assert compared["changes"][2] == {"path": "/notes/0", "b": "new"}
    assert compared["firstDifference"]["a"]["position"] == 3
    assert '/topic\n- "otters"\n+ "badgers"\n' in scaffold("diff", "post-1", fork["id"]).out


def test_two_runs_that_do_the_same_do_not_differ(scaffold, posts):
    scaffold("run", f"{FLOWS}:blog", "-i", "otters", "--session-id", "twin")
    compared = scaffold("diff", "post-1", "twin", "--json").json
    assert (compared["firstDifference"], compared["changes"]) == (None, [])


def test_a_wrong_fork_creates_nothing(scaffold, posts):
    for options, words in [
        (["--set", "topic=x"], "/PATH=JSON"),
        (["--set", "/no/such=1"], "/no/such"),
        (["--set", "/topic={"], "not valid JSON"),
        (["--at", "999"], "999"),
        (["--at", "0"], "no state yet"),
    ]:
        scaffold("fork", "post-1", *options).refused(words)
    assert len(ids(scaffold)) == 2


def test_verify_shows_a_changed_prompt(scaffold, posts):
    assert "matches 2 of 2 sessions" in scaffold("verify", FLOWS).out
    Path("changed.py").write_text(
        "from tests.apps.cli.flows import *\n"
        "echo = taking_text('echo', run=agent('echo', model='fake:m', prompt='goodbye', update=append('out')))"
    )
    ran = scaffold("verify", "changed.py:echo")
    assert ran.status == 1 and all(each in ran.out for each in ("post-2", "hello", "goodbye", "can be resumed"))
    assert [each["ok"] for each in scaffold("verify", "changed.py", "post-1", "post-2", "--json").json] == [True, False]


def test_graph(scaffold):
    assert scaffold("graph", f"{FLOWS}:blog").out.startswith("flowchart TD\n")
    assert scaffold("graph", f"{FLOWS}:blog", "--json").json["start"] == "write"


def test_an_export_goes_on_in_another_database(scaffold, posts):
    assert scaffold("export", "post-1", "post.jsonl").status == 0
    scaffold("export", "post-2", "post.jsonl").refused("--force")
    scaffold("export", "post-2", "default.db", "--force").refused("the database itself")
    Path("cut.jsonl").write_bytes(Path("post.jsonl").read_bytes()[:-40])
    scaffold("import", "cut.jsonl", "-d", "other.db").refused("ine ")
    assert ids(scaffold, "-d", "other.db") == []
    assert scaffold("import", "post.jsonl", "-d", "other.db").status == 0
    scaffold("respond", "post-1", "yes", "-d", "other.db")
    assert scaffold("resume", FLOWS, "post-1", "-d", "other.db").status == 0


def test_backup_delete_and_restore(scaffold, posts):
    assert scaffold("db", "backup", "copy.db").status == 0
    scaffold("db", "backup", "copy.db").refused("already exists")
    scaffold("delete", "post-1", "absent").refused("absent")
    assert len(ids(scaffold)) == 2
    assert scaffold("delete", "post-1", "post-2").status == scaffold("db", "vacuum").status == 0
    assert ids(scaffold) == []
    scaffold("db", "restore", "copy.db").refused("--force")
    assert scaffold("db", "restore", "copy.db", "--force").status == 0
    assert len(ids(scaffold)) == 2


def test_care_prints_the_file_that_it_wrote(scaffold, posts):
    for command in (["backup", "copy.db"], ["restore", "copy.db", "-d", "new.db"], ["vacuum", "-d", "new.db"]):
        printed, file = scaffold("db", *command, "--json").json, Path(command[-1])
        assert printed == {"file": str(file.resolve()), "bytes": file.stat().st_size}


def test_check_finds_damage(scaffold, posts):
    assert scaffold("db", "check", "--json").json == {"ok": True, "problems": []}
    scaffold("db", "backup", "copy.db")
    Path("copy.db").write_bytes(Path("copy.db").read_bytes()[:3000])
    assert scaffold("db", "check", "-d", "copy.db").status == 1


def test_erase(scaffold, posts):
    scaffold("erase", "post").refused("whole id")
    scaffold("erase", "absent").refused("absent")
    assert "Would erase post-1" in scaffold("erase", "post-1", "--dry-run").out
    assert "Erased post-1" in scaffold("erase", "post-1").out
    assert ids(scaffold) == ["post-2"]
    assert "scaffold erase" in scaffold("delete", "post-2").out


def test_prune(scaffold, posts):
    scaffold("db", "prune").refused("--older-than")
    scaffold("db", "prune", "--older-than", "30").refused("30d")
    assert scaffold("db", "prune", "--older-than", "2 weeks", "--json").json == []
    assert "Would delete 1 session." in scaffold("db", "prune", "--older-than", "0s", "--dry-run").out
    assert len(ids(scaffold)) == 2
    assert "Deleted 1 session." in scaffold("db", "prune", "--older-than", "0s").out
    assert ids(scaffold) == ["post-1"]


def test_delete_removes_the_children_of_a_session_that_is_gone(scaffold, posts):
    with closing(sqlite3.connect(os.environ.get("SCAFFOLD_DATABASE", "scaffold.db"))) as connection, connection:
        connection.execute("UPDATE sessions SET parent = 'gone', info = json_set(info, '$.parent', 'gone')")
    assert scaffold("delete", "gone").out.count("Deleted") == 2
    assert ids(scaffold) == []
