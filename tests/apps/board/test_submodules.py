"""Submodules are filled in each worktree, and no commit that is made in one is lost."""

import shutil

import pytest

from tests.apps.board.support import HANG, PLANNER, WORK, script
from tests.support.repositories import Repository, make_repository

AS_AGENT = "-c user.name=Agent -c user.email=agent@example.com"
FROM_FILES = ("-c", "protocol.file.allow=always")


def commit_in(path, name="fix"):
    """The commit's id goes to the file `name` in $OUTSIDE."""
    git = f"git {AS_AGENT} -C {path}"
    return f'touch {path}/{name}; {git} add -A; {git} commit -qm {name}; {git} rev-parse HEAD > "$OUTSIDE/{name}"'


def has_after_pruning(repository, commit):
    repository.git("reflog", "expire", "--expire=now", "--all")
    repository.git("gc", "-q", "--prune=now")
    return repository.git("cat-file", "-t", commit.strip()) == "commit"


@pytest.fixture
def lib(project):
    """The user's copy of the submodule `lib`, which has the submodule `inner`."""
    inner = make_repository(project.outside / "inner", {"inner.txt": "inner"})
    upstream = make_repository(project.outside / "lib", {"lib.txt": "lib"})
    upstream.git(*FROM_FILES, "submodule", "add", "-q", inner.root, "inner")
    upstream.git("commit", "-qm", "Add inner")
    project.git(*FROM_FILES, "submodule", "add", "-q", "--name", "vendor/the lib", upstream.root, "lib")
    project.git(*FROM_FILES, "submodule", "update", "-q", "--init", "--recursive")
    project.git("commit", "-qm", "Add lib")
    lib = Repository(project.root / "lib")
    lib.git("config", "user.name", "Owner")
    lib.git("config", "user.email", "owner@example.com")
    return lib


def test_submodules_are_filled_from_the_users_copies_with_no_remote_in_reach(project, lib):
    lib.commit({"unpushed.txt": "mine"})
    project.git("commit", "-qam", "Use my own commit")
    for name in ("lib", "inner"):
        shutil.rmtree(project.outside / name)
    settings = project.repository.read(".git/config")
    checks = ["cat lib/unpushed.txt lib/inner/inner.txt", 'git -C lib remote get-url origin > "$OUTSIDE/url"']
    project.configure(WORK, checks=checks)
    project.add("a")
    assert project.run().stdout.splitlines()[1:] == ["a accepted: Merged into main.", "1 done"]
    assert project.read("url") == f"{project.outside / 'lib'}\n"
    assert (project.git("status", "--porcelain"), project.repository.read(".git/config")) == ("", settings)


def test_commits_in_nested_submodules_outlast_the_worktree_and_reach_the_next_task(project, lib):
    nested = f"{commit_in('lib/inner')}; git -C lib commit -qam Inner; git commit -qam Lib"
    project.configure(script({"a:*": nested}, f"test -e lib/inner/fix && {{ {WORK}; }}"))
    project.add("a")
    project.add("b", blocked_by="a")
    assert "local branch board/a of these submodules: lib, lib/inner." in project.run().stdout
    assert (project.verdicts("b"), project.worktrees()) == (["accepted"], [])
    assert lib.git("log", "-1", "--format=%an %s", "board/a") == "Owner Inner"
    assert has_after_pruning(Repository(lib.root / "inner"), project.read("fix"))
    project.git("submodule", "update", "--recursive", "--no-fetch")
    assert (lib.root / "inner/fix").exists() and project.git("status", "--porcelain") == ""


def test_a_commit_in_a_submodule_that_the_user_never_cloned_is_kept(project, lib, monkeypatch):
    project.git("submodule", "deinit", "-f", "lib")
    shutil.rmtree(project.root / ".git/modules")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    project.configure(script({"a:*": f"{commit_in('lib')}; git commit -qam Lib"}), checks=["test -e lib/fix"])
    project.add("a")
    project.add("b", blocked_by="a")
    project.run()
    assert (project.verdicts("a"), project.verdicts("b")) == (["accepted"], ["accepted"])
    project.git("submodule", "update", "--init", "--no-fetch")
    assert lib.git("rev-parse", "HEAD") == project.read("fix").strip() and (lib.root / "fix").exists()
    assert lib.git("remote", "get-url", "origin") == str(project.outside / "lib")


@pytest.mark.parametrize(
    "then",
    ["git -C lib checkout -q HEAD~", "git rm -qf lib", "rm .git", 'rm -rf "$PWD"'],
    ids=["left behind", "submodule removed", "worktree damaged", "worktree deleted"],
)
def test_a_commit_that_nothing_points_to_is_kept(project, lib, then):
    project.configure(script({"a:1": f"{commit_in('lib')}; {then}; {WORK}"}))
    project.add("a")
    project.run()
    assert (project.queues(), project.worktrees()) == ({"a": "done"}, [])
    assert has_after_pruning(lib, project.read("fix"))


def test_an_escalated_tasks_submodule_keeps_its_commits_and_files(project, lib):
    project.configure(script({"a:1": f"{commit_in('lib')}; echo draft > lib/draft", "a:2": "true"}), PLANNER)
    project.add("a", complexity="high")
    project.run()
    assert project.worktrees() == [] and has_after_pruning(lib, project.read("fix"))
    assert "Keep what a left uncommitted" in lib.git("log", "--all", "--format=%s", "--", "draft")


def test_a_cancelled_tasks_worktree_can_be_removed_by_hand(project, lib):
    project.configure(f"{commit_in('lib')}; {HANG}")
    project.add("a")
    runner = project.start("run", "--until-idle")
    project.hanging()
    project("cancel", "a")
    assert runner.wait() == 0
    project.git("worktree", "remove", "--force", *project.worktrees())
    assert has_after_pruning(lib, project.read("fix"))


def test_two_tasks_that_change_one_submodule_conflict_and_can_be_reconciled(project, lib):
    together = 'touch "$OUTSIDE/$SCAFFOLD_TASK_ID"; until test -e "$OUTSIDE/a" -a -e "$OUTSIDE/b"; do sleep 0.05; done'
    reconcile = "git -C lib merge -q --no-edit $(git rev-parse MERGE_HEAD:lib); git commit -qam Both"
    agent = script({"*:1": f"{together}; {commit_in('lib', 'by-$SCAFFOLD_TASK_ID')}; git commit -qam Lib"}, reconcile)
    project.configure(agent, agent)
    project.add("a")
    project.add("b")
    assert "merge conflict with main: lib." in project.run().stdout
    assert {"by-a", "by-b"} <= set(lib.git("ls-tree", "--name-only", project.git("rev-parse", "main:lib")).split())


def test_uncommitted_work_in_a_submodule_is_a_fault_but_what_the_checks_write_is_not(project, lib):
    project.git("config", "submodule.vendor/the lib.ignore", "all")
    agent = script({"a:1": f"echo edit > lib/lib.txt; {WORK}"}, "git -C lib checkout lib.txt")
    project.configure(agent, setup="touch lib/built", checks=["touch lib/cache; echo x >> lib/inner/inner.txt"])
    project.add("a")
    project.run()
    assert [each["reasons"] for each in project.history("a")] == [["Changes were left uncommitted: lib/lib.txt."], []]


def test_the_merge_is_checked_with_its_own_submodule_commits(project, lib):
    lib.commit({"newer.txt": "mine"})
    user = 'git -C "$OUTSIDE/my project" commit -qam Newer'
    check = "! test -e lib/newer.txt -a -e a.txt"
    project.configure(script({"a:1": f"{WORK}; {user}"}, "git mv a.txt b.txt; git commit -qam Move"), checks=[check])
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["rejected", "accepted"]
    assert project.git("rev-parse", "main:lib") == lib.git("rev-parse", "HEAD")


def test_a_submodule_that_cannot_be_cloned_is_named_and_the_checks_decide(project, lib):
    project.git("submodule", "deinit", "-f", "lib")
    shutil.rmtree(project.root / ".git/modules")
    shutil.rmtree(project.outside / "lib")
    project.configure(WORK)
    project.add("a")
    assert "The submodule lib could not be filled" in project.run().stderr
    assert project.queues() == {"a": "done"}


def test_a_repository_that_is_no_submodule_is_rejected_and_its_commit_kept(project):
    project.configure(script({"a:1": f"git init -q new; {commit_in('new')}; {WORK}"}, f"rm -rf new; {WORK}"))
    project.add("a")
    project.run()
    assert "committed without its files: new." in project.history("a")[0]["reasons"][0]
    assert has_after_pruning(Repository(project.root / ".git/modules/new"), project.read("fix"))


def test_a_commit_on_no_branch_is_kept(project):
    project.configure(f"git switch -q --detach; {commit_in('.')}; git switch -q board/a; {WORK}")
    project.add("a")
    project.run()
    assert project.worktrees() == [] and has_after_pruning(project.repository, project.read("fix"))


def test_a_pull_request_says_which_commits_are_not_pushed(project, lib):
    project.repository.add_remote(project.outside / "remote.git")
    project.configure(f"{commit_in('lib')}; git commit -qam Lib")
    project.add("a", skip_pr=False)
    project.run()
    assert "these submodules: lib. Push them" in project.gh_calls()[-1]["input"]
    assert Repository(project.outside / "lib").git("branch") == "* main"
