"""`kill -9` at each stage of a task's life."""

import shutil

import psutil
import pytest

from tests.apps.board.support import DYING, HANG, PLANNER, PRETEND, WORK, script, wait_until

COUNTED_WORK = f'echo ran >> "$OUTSIDE/runs"; {WORK}'


def die_at(project, moment, function, times=1):
    assert project.start(moment, function, str(times), program=("-c", DYING)).wait() == -9, project.read("output")


def assert_merged_once(project):
    assert (project.queues(), project.verdicts("a")) == ({"a": "done"}, ["accepted"])
    assert sorted(project.subjects()) == ["Do a", "Merge a: Title of a", "Mine", "Start"]
    assert (project.git("status", "--porcelain"), project.git("branch")) == ("", "* main")


@pytest.fixture
def task(project):
    """The user commits while the agent works, so the merge makes a commit, and a second merge would show."""
    project.repository.write({"README.md": "mine"})
    project.configure(f'git -C "$OUTSIDE/my project" commit -qam Mine; {COUNTED_WORK}', checks=["true"])
    project.add("a")


@pytest.mark.usefixtures("task")
@pytest.mark.parametrize(
    "stage",
    [
        "return Claims.take",
        "call _Steps.measure",
        "call _Steps.check",
        "return Claims.submit",
        "call Repository.undo 2",
        "call _advance_branch",
        "call Worktree.remove",
        "call Claims.settle",
    ],
)
def test_a_kill_between_stages_repeats_no_work(project, stage):
    die_at(project, *stage.split())
    project.run()
    assert_merged_once(project)
    assert project.read("runs") == "ran\n"


@pytest.mark.usefixtures("task")
@pytest.mark.parametrize("command", ["worktree add", "merge -q --ff-only"])
def test_a_git_that_outlives_the_board_is_waited_for(project, command):
    slowly = 'test -e "$OUTSIDE/killed" || { touch "$OUTSIDE/killed"; kill -9 $PPID; sleep 1; }'
    project.install("git", f'case "$*" in "{command}"*) {slowly};; esac\nexec {shutil.which("git")} "$@"')
    assert project.start("run", "--until-idle").wait() == -9
    project.run()
    assert_merged_once(project)


@pytest.mark.parametrize("agent", ["command", "claude"])
def test_a_kill_during_the_work_ends_the_agent_and_keeps_its_commit(project, monkeypatch, agent):
    stale_lock = 'touch "$(git rev-parse --git-dir)/index.lock"'
    survivors = 'for pid in $(cat "$OUTSIDE/pids"); do kill -0 $pid && touch "$OUTSIDE/overlap"; done; '
    first = f"{WORK}; echo half > more.txt; {stale_lock}; {HANG}"
    monkeypatch.setenv("CLAUDE_DOES", first)
    project.configure(first if agent == "command" else {})
    project.add("a")
    runner = project.start("run")
    pids = project.hanging()
    runner.kill()
    runner.wait()
    project.configure(f"{survivors} git add -A && git commit -qm Finish")
    assert "a freed" in project.run().stdout
    assert (project.subjects(), project.verdicts("a")) == (["Finish", "Do a", "Start"], ["accepted"])
    assert not (project.outside / "overlap").exists() and not any(map(psutil.pid_exists, pids))


def test_a_second_ctrl_c_stops_the_agent_and_gives_its_task_back(project):
    project.configure(HANG)
    project.add("a")
    runner = project.start("run")
    pids = project.hanging()
    runner.terminate()
    wait_until(lambda: "Stopping" in project.read("output"))
    runner.terminate()
    assert runner.wait() == 3
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))
    project.configure(WORK)
    project.run()
    assert project.verdicts("a") == ["accepted"]


def test_a_kill_after_gh_opens_no_second_pull_request(project):
    project.repository.add_remote(project.outside / "remote.git")
    project.configure(WORK)
    project.add("a", skip_pr=False)
    (project.outside / "bin/gh").rename(project.outside / "bin/plain-gh")
    project.install("gh", 'plain-gh "$@"; test "$2" != create || { kill -9 "$(cat "$OUTSIDE/board")"; sleep 600; }')
    runner = project.start("run", "--until-idle")
    (project.outside / "board").write_text(str(runner.pid))
    assert runner.wait() == -9
    project.run()
    assert [call["arguments"][1] for call in project.gh_calls()].count("create") == 1
    assert project.queues() == {"a": "done"}


def test_kills_around_escalation_make_each_task_once(project):
    project.configure(script({"a:*": PRETEND}), PLANNER)
    project.add("a", complexity="high")
    die_at(project, "call", "Claims.settle")  # the rejection is in the session, and not yet on the board
    die_at(project, "return", "Queues._insert")  # the planning task is written, and not yet committed
    die_at(project, "return", "Queues._insert", 3)  # likewise, the second micro-task
    die_at(project, "call", "Queues.told")  # the parent's session has ended, and the board does not know
    project.run()
    assert project.queues() == dict.fromkeys(["a", "a-plan", "a-1", "a-2", "a-3"], "done")
    assert (project.verdicts("a"), project.verdicts("a-plan")) == (["rejected", "escalated"], ["accepted"])
    assert project.subjects() == ["Do a-3", "Do a-2", "Do a-1", "Start"]
