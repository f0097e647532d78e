"""Boards that the first release's own code stored, with worktrees inside the checkout, go on."""

import pytest

from tests.apps.board.support import DYING, PLANNER, WORK, script
from tests.support.release import run_release
from tests.support.repositories import Repository, make_repository

RELEASED_BOARD = """
import sys, open_scaffold_board.worktrees as old
assert hasattr(old, "Worktree")
from open_scaffold_cli import main
main(["board", *sys.argv[1:]])
"""


def released(project, *arguments, status=0):
    done = run_release(RELEASED_BOARD, *arguments, cwd=project.root, check=False)
    assert done.returncode == status, done.stdout + done.stderr


def assert_no_worktree_is_left(project):
    assert project.worktrees() == [] and not (project.root / ".scaffold/worktrees").exists()


@pytest.mark.parametrize("stage", ["Wrapper._command", "Worktree.measure", "_Steps.check", "_advance_branch"])
def test_a_task_that_was_cut_off_goes_on_in_its_worktree(project, stage):
    project.repository.write({"README.md": "mine"})
    user_commits = 'git -C "$OUTSIDE/my project" commit -qam Mine'
    project.configure(f'pwd >> "$OUTSIDE/runs"; {user_commits}; {WORK}', checks=["test -e a.txt"])
    released(project, "add", project.task_file("a"))
    assert run_release(DYING, "call", stage, 1, cwd=project.root, check=False).returncode == -9
    project.run()
    (attempt,) = project.history("a")
    assert (attempt["verdict"], len(attempt["metrics"]["mergeChecks"])) == ("accepted", 1)
    assert project.read("runs") == f"{project.root}/.scaffold/worktrees/a\n"
    assert sorted(project.subjects()) == ["Do a", "Merge a: Title of a", "Mine", "Start"]
    assert_no_worktree_is_left(project)


def test_escalated_tasks_go_on_and_their_worktrees_are_removed(project):
    project.configure(script({"a:*|b:*": "echo draft > draft.txt"}), PLANNER)
    released(project, "add", project.task_file("a", complexity="high"))
    released(project, "run", "--until-idle")
    project.configure("echo draft > draft.txt")
    released(project, "add", project.task_file("b", complexity="high"))
    released(project, "run", "--until-idle")
    assert [path.name for path in project.worktrees()] == ["a", "b"]
    project.configure(WORK)
    project("retry", "b")
    assert "Task a left files uncommitted" in project.run().stderr
    assert (project.verdicts("b"), project.repository.read("draft.txt")) == (
        ["rejected", "escalated", "accepted"],
        "draft\n",
    )
    assert_no_worktree_is_left(project)


def test_a_task_that_was_held_on_master_is_merged_there(project):
    project.git("branch", "-m", "master")
    project.configure(WORK)
    (project.outside / "late.md").write_text("# Late\nROLE: other\n\nText.\n\n- Depends on: a\n")
    released(project, "add", project.task_file("a"), project.outside / "late.md")
    released(project, "run", "--until-idle", status=1)
    assert "with other fields" in project("add", project.outside / "late.md").stdout
    assert "replaced: blocked" in project("add", "--replace", project.outside / "late.md").stdout
    project.run()
    assert (project.subjects("master"), project.json("show", "a")["branch"]) == (["Do a", "Start"], "master")


def test_a_submodule_commit_that_waited_to_be_merged_is_kept(project, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    project.git("submodule", "add", "-q", make_repository(project.outside / "lib").root, "lib")
    project.git("commit", "-qm", "Add lib")
    project.repository.write({"a.txt": "in the way"})
    inside = "git -C lib -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Inside"
    project.configure(f"git submodule -q update --init; {inside}; {WORK}")
    released(project, "add", project.task_file("a"))
    released(project, "run", "--until-idle", status=1)
    (project.root / "a.txt").unlink()
    project.run()
    assert_no_worktree_is_left(project)
    assert (
        Repository(project.root / "lib").git("log", "-1", "--format=%s", project.git("rev-parse", "main:lib"))
        == "Inside"
    )
