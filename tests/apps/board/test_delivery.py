"""Where accepted work goes, and what it leaves alone."""

import re
import shutil
import subprocess

import pytest

from tests.apps.board.support import PLANNER, PRETEND, WORK, script
from tests.support.needs import missing

REAL_GH = shutil.which("gh")
USER_COMMITS = 'git -C "$OUTSIDE/my project" commit -qam Mine'


@pytest.fixture
def remote(project):
    return project.repository.add_remote(project.outside / "remote.git")


def test_a_merge_leaves_the_users_uncommitted_work_as_it_was(project):
    project.repository.commit({"staged.txt": "old"})
    project.repository.write({"README.md": "edited", "staged.txt": "new", "untracked.txt": "mine"})
    project.git("add", "staged.txt")
    before = project.git("status", "--porcelain"), project.git("diff"), project.git("diff", "--cached")
    project.configure(WORK)
    project.add("a")
    project.run()
    assert (project.git("status", "--porcelain"), project.git("diff"), project.git("diff", "--cached")) == before
    assert project.repository.read("a.txt") == "a\n"


@pytest.mark.parametrize("name", ["README.md", "untracked.txt", "ignored.txt"])
def test_work_that_would_overwrite_the_users_file_waits_and_is_not_done_again(project, name):
    project.repository.commit({".gitignore": "ignored.txt\n"})
    project.repository.write({name: "mine"})
    project.git("config", "merge.autoStash", "true")
    project.configure(f'echo ran >> "$OUTSIDE/runs"; echo theirs > {name}; git add -f .; git commit -qm Theirs')
    project.add("a")
    assert name in project.run(status=1).stdout
    assert (project.queues(), project.repository.read(name)) == ({"a": "provisional"}, "mine")
    project.git("stash", "push", "--all", "--", name)
    project.run()
    assert (project.queues(), project.repository.read(name), project.read("runs")) == (
        {"a": "done"},
        "theirs\n",
        "ran\n",
    )


def test_a_branch_that_is_not_checked_out_is_merged_without_touching_the_checkout(project):
    project.git("branch", "release/1.0")
    project.configure(WORK)
    project.add("a", branch="release/1.0")
    project.run()
    assert (project.subjects("release/1.0"), project.subjects("HEAD")) == (["Do a", "Start"], ["Start"])
    assert not (project.root / "a.txt").exists()


def test_a_branch_that_the_user_is_rebasing_is_left_alone(project):
    project.repository.commit({"b.txt": "b"}, "Second")
    project.git("-c", "sequence.editor=echo break >>", "rebase", "-qi", "HEAD~")
    project.configure(WORK)
    project.add("a")
    project.run(status=1)
    project.git("rebase", "--continue")
    project.run()
    assert project.subjects() == ["Do a", "Second", "Start"]


def test_a_conflict_is_a_rejection_and_the_next_attempt_must_resolve_it(project):
    project.repository.write({"README.md": "mine\n"})
    first = f"echo theirs > README.md; git commit -qam Theirs; {USER_COMMITS}"
    careless = "git commit -qam 'Keep the markers'"
    project.configure(script({"a:1": first, "a:2": careless}, "echo both > README.md; git commit -qam Both"))
    project.add("a")
    project.run()
    assert [attempt["reasons"] for attempt in project.history("a")] == [
        ["The work has a merge conflict with main: README.md."],
        ["Conflict markers were committed in: README.md."],
        [],
    ]
    assert "Resolve its conflicts first" in project.read("prompt-a-2")
    assert (project.repository.read("README.md"), project.git("status", "--porcelain")) == ("both\n", "")


def test_conflict_markers_stay_a_fault_until_they_are_gone(project):
    project.repository.write({"README.md": "mine\n"})
    first = f"echo theirs > README.md; git commit -qam Theirs; {USER_COMMITS}"
    project.configure(script({"a:1": first}, "git commit -qam 'Keep the markers' || true"))
    project.add("a")
    project.run()
    assert (project.verdicts("a")[-1], project.repository.read("README.md")) == ("escalated", "mine\n")


def test_two_tasks_that_pass_alone_cannot_break_the_branch_together(project):
    project.repository.commit({"lib.sh": "greet() { :; }\n", "use-1.sh": ". ./lib.sh; greet\n"})
    together = 'touch "$OUTSIDE/$SCAFFOLD_TASK_ID"; until test -e "$OUTSIDE/a" -a -e "$OUTSIDE/b"; do sleep 0.05; done'
    rename = "sed -i s/greet/hello/ *.sh; git commit -qam Rename"
    use = "echo '. ./lib.sh; greet' > use-2.sh; git add -A; git commit -qm Use"
    agent = script({"a:1": f"{together}; {rename}", "b:1": f"{together}; {use}"}, rename)
    check = 'for file in use-*.sh; do sh "$file" || exit; done'
    project.configure(agent, agent, checks=[check])
    project.add("a")
    project.add("b")
    project.run()
    first, second = sorted("ab", key=lambda id: len(project.history(id)))
    assert (project.verdicts(first), project.verdicts(second)) == (["accepted"], ["rejected", "accepted"])
    assert all(text in project.read(f"prompt-{second}-2") for text in ("passes on its own", "greet: "))
    assert "checks passed 1 of 1, on the merge 0 of 1" in project("show", second).stdout
    assert project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    for commit in project.git("log", "-g", "--format=%H", "main").split()[:-1]:
        project.git("checkout", "-q", commit)
        assert subprocess.run(check, shell=True).returncode == 0


def test_a_commit_that_arrives_while_the_merge_is_checked_is_checked_too(project):
    commit = 'cd "$OUTSIDE/my project"; touch {0}; git add {0}; git commit -qm {0}'
    check = f"! test -e third && if test -e second; then {commit.format('third')}; fi"
    project.configure(f"{WORK}; {commit.format('second')}; true", checks=[check])
    project.add("a", complexity="high")
    project.run()
    assert "passes on its own" in project.history("a")[0]["reasons"][0]
    assert project.subjects() == ["third", "second", "Start"]


def test_work_that_fails_when_merged_gets_no_pull_request(project, remote):
    project.repository.write({"README.md": "mine"})
    project.configure(f"{WORK}; {USER_COMMITS}; true", checks=["! grep mine README.md"])
    project.add("a", skip_pr=False, complexity="high")
    project.run()
    assert "passes on its own" in project.history("a")[0]["reasons"][0]
    assert (project.gh_calls(), remote.git("branch")) == ([], "* main")


def test_the_checks_run_once_when_the_branch_has_not_moved(project):
    project.configure(WORK, checks=['echo ran >> "$OUTSIDE/checks"'])
    project.add("a")
    project.run()
    assert project.read("checks") == "ran\n"


@pytest.mark.parametrize(
    ("name", "checked_out", "is_the_remotes"),
    [("master", "feature", False), ("develop", "master", True), ("stable", None, False)],
)
def test_with_no_main_work_goes_to_the_default_branch(project, remote, name, checked_out, is_the_remotes):
    project.git("branch", "-m", name)
    project.git("update-ref", "-d", "refs/remotes/origin/main")
    if is_the_remotes:
        project.git("push", "-q", "origin", name)
        project.git("remote", "set-head", "origin", name)
    if checked_out:
        project.git("switch", "-qc", checked_out)
    project.configure(WORK)
    assert project.add("a").stderr == ""
    project.add("explicit", branch="main")
    assert "no branch 'main'" in project.run(status=1).stdout
    assert (project.subjects(name), project.queues()) == (["Do a", "Start"], {"a": "done", "explicit": "incoming"})


def test_with_no_remote_the_branch_is_kept_and_named(project):
    project.configure(WORK)
    project.add("a", skip_pr=False)
    assert "Kept on the branch board/a" in project.run().stdout
    assert (project.subjects("board/a"), project.subjects()) == (["Do a", "Start"], ["Start"])


def test_work_is_pushed_and_its_pull_request_opened_once_gh_can(project, remote, monkeypatch):
    project.configure(WORK, checks=["true"])
    project.add("a", skip_pr=False)
    with monkeypatch.context() as signed_out:
        signed_out.setenv("GH_SIGNED_OUT", "1")
        assert "gh auth login" in project.run(status=1).stdout
    assert project.queues() == {"a": "provisional"}
    project.run()
    assert project.json("show", "a")["note"] == "Pull request: https://example.com/pull/1"
    assert (remote.git("show", "board/a:a.txt"), project.subjects()) == ("a", ["Start"])
    create = project.gh_calls()[-1]
    assert create["arguments"] == [
        "pr",
        "create",
        "--head=board/a",
        "--base=main",
        "--title=Title of a",
        "--body-file=-",
    ]
    assert "Text of a." in create["input"]


def test_the_arguments_for_gh_are_in_its_manual(project, remote):
    if REAL_GH is None:
        missing("the program gh is not installed")
    project.configure(WORK)
    project.add("a", skip_pr=False)
    project.run()
    offline = {"HOME": str(project.outside), "GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "false", "DO_NOT_TRACK": "1"}
    assert [call["arguments"][1] for call in project.gh_calls()] == ["list", "create"]
    for arguments in (call["arguments"] for call in project.gh_calls()):
        # With --help, gh parses every flag and then only prints.
        shown = subprocess.run([REAL_GH, *arguments, "--help"], env=offline, capture_output=True, text=True)
        assert shown.returncode == 0, shown.stderr
        assert all(f"{argument.partition('=')[0]} " in shown.stdout for argument in arguments[2:])
        fields = [
            field for argument in arguments if argument.startswith("--json=") for field in argument[7:].split(",")
        ]
        if "JSON FIELDS" in shown.stdout:
            assert set(fields) <= set(re.findall(r"\w+", shown.stdout.partition("JSON FIELDS")[2]))


def test_a_task_builds_on_blockers_that_await_review_unless_it_skips_review(project, remote):
    project.configure(script({"a:*|idle:*": PRETEND}), PLANNER | {"lightweight": True})
    project.add("a", skip_pr=False, complexity="high")
    project.add("after", skip_pr=False, blocked_by="a")
    project.add("direct", blocked_by="after")
    project.run()
    assert project.subjects("board/after") == ["Do after", "Do a-3", "Do a-2", "Do a-1", "Start"]
    assert project.history("after")[0]["metrics"]["changes"]["commits"] == 1
    assert project.subjects() == ["Do direct", "Start"]


def test_a_missing_branch_is_named_and_costs_no_attempt(project):
    project.configure(WORK)
    assert "no branch 'trunk'" in project.add("a", branch="trunk").stderr
    assert "no branch 'trunk'" in project.run(status=1).stdout
    project("add", "--replace", project.task_file("a"))
    project.run()
    assert project.verdicts("a") == ["accepted"]


def test_work_that_began_on_one_branch_is_not_carried_into_another(project):
    project.git("branch", "unreleased")
    project.configure(PRETEND)
    project.add("a", branch="unreleased", complexity="high")
    project.run()
    project("retry", "a")
    assert "BRANCH cannot change" in project("add", "--replace", project.task_file("a"), status=2).stderr


def test_a_title_or_branch_stays_text(project, remote):
    branch, title = "x;touch${IFS}made", "--web $(touch made) `touch made` \x1b[2J"
    project.git("branch", branch)
    (project.outside / "$(touch made).md").write_text(f"# {title}\nBRANCH: {branch}\n")
    project.configure(WORK)
    project("add", project.outside / "$(touch made).md")
    shown = project.run().output + project("status").output + project("show", "touch-made").output
    assert "\x1b" not in shown and "\\x1b[2J" in shown
    assert {f"--base={branch}", f"--title={title}"} <= set(project.gh_calls()[-1]["arguments"])
    assert list(project.outside.rglob("made")) == []
