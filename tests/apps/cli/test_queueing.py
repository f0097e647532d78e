"""start, --per, and sessions that no worker has taken."""

from datetime import UTC, datetime

import pytest

from tests.apps.cli.driving import FLOWS

UNTAKEN = "No worker has taken this workflow yet."


def test_start_queues_a_session_with_all_that_it_is_given(scaffold):
    words = ["start", "echo", "-i", "hi", "--priority", "-3", "--metadata", "tenant=acme", "--metadata", "seats=4"]
    for _ in range(2):
        assert scaffold(*words, "--session-id", "s")[:2] == (0, "Session s is queued.\n")
    (info,) = scaffold("list", "--json").json
    assert (info["priority"], info["metadata"]) == (-3, {"tenant": "acme", "seats": 4})
    assert "priority -3\n" in scaffold("show", "s").out
    assert scaffold("resume", FLOWS, "s").status == 0
    assert "On fake:m: hi" in scaffold("show", "s").out


def test_start_at_leaves_it_waiting(scaffold):
    info = scaffold("start", "echo", "--start-at", "2130-05-01T09:00+02:00", "--json").json
    assert (info["status"], datetime.fromisoformat(info["wakeAt"])) == ("waiting", datetime(2130, 5, 1, 7, tzinfo=UTC))
    assert "is waiting until 2130-05-01 09:00:00" in scaffold("start", "echo", "--start-at", "2130-05-01 09:00").out


def test_a_workflow_that_no_worker_has_taken_is_shown_with_the_nearest_name(scaffold):
    assert scaffold("start", "blgo", "--session-id", "typo").err == f"{UNTAKEN}\n"
    scaffold("run", f"{FLOWS}:blog")
    assert scaffold("start", "blog", "--session-id", "right").err == ""
    scaffold("start", "blgo", "--session-id", "later", "--start-at", "2130-01-01")
    hint = f"{UNTAKEN} Did you mean 'blog'?"
    assert [line.split()[0] for line in scaffold("list").out.splitlines() if hint in line] == ["later", "typo"]
    assert hint in scaffold("show", "typo").out and UNTAKEN not in scaffold("show", "right").out


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["start", "flows.py:blog"], "workflow's name"),
        (["start", "blog", "--start-at", "tomorrow"], "--start-at"),
        (["start", "blog", "--metadata", "tenant"], "--metadata"),
        (["start", "blog", "--priority", 10**30], "priority"),
        (["worker", FLOWS, "--per", "tenant"], "--per"),
        (["worker", FLOWS, "--per", "tenant=0"], "1 or more"),
        (["serve", FLOWS, "--per", "tenant=two"], "1 or more"),
        (["serve", "--per", "tenant=2"], "no target"),
        (["worker", FLOWS, "--per", "tenant=2", "--temporal", ""], "--temporal"),
    ],
)
def test_bad_input_is_refused(scaffold, words, named):
    scaffold(*words).refused(named)
