"""Scripted agents, and what the board makes of them."""

import json
from pathlib import Path

import psutil
import pytest

from tests.apps.board.support import HANG, KEEP_PROMPT, PRETEND, WORK, script


def test_good_work_is_measured_merged_and_tidied_away(project):
    project.configure(script({}), checks=["test -f a.txt"])
    project.add("a")
    assert "a accepted: Merged into main." in project.run().stdout
    (attempt,) = project.history("a")
    changes = attempt["metrics"]["changes"]
    assert (changes["commits"], changes["uncommitted"], attempt["metrics"]["run"]["exitCode"]) == (1, [], 0)
    assert [check["exitCode"] for check in attempt["metrics"]["checks"]] == [0]
    assert "a.txt | 1 +" in project("show", "a").stdout
    assert project.repository.read("a.txt") == "a\n"
    assert (project.git("status", "--porcelain"), project.git("branch")) == ("", "* main")
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert "Text of a." in project.read("prompt-a-1") and "test -f a.txt" in project.read("prompt-a-1")


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (PRETEND, "No commit was made."),
        ("git commit -q --allow-empty -m Nothing", "The commits change no file."),
        (f"{WORK}; echo x > 'left over'", "Changes were left uncommitted: left over."),
        (f"touch broken; {WORK}", "failed with exit code 1.\n  test_parse is red"),
        (f"{WORK}; echo Crashed; exit 9", "The agent ended with exit code 9.\n  Crashed"),
        (f"{WORK}; echo '{{\"num_turns\": 50}}'", "The agent ran out of turns."),
        (f"git switch -qc elsewhere; {WORK}", "The worktree left the branch board/a."),
    ],
    ids=["pretends", "commits nothing", "leaves files", "breaks tests", "crashes", "runs out of turns", "strays"],
)
def test_bad_work_is_rejected_and_the_next_prompt_says_why(project, first, reason):
    check = "if test -f broken; then echo test_parse is red; exit 1; fi"
    project.configure(script({"a:1": first}, f"git switch -q board/a; rm -f broken; {WORK}"), checks=[check])
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["rejected", "accepted"]
    assert reason in project.read("prompt-a-2") and reason not in project.read("prompt-a-1")


def test_an_agent_that_hangs_is_stopped_with_its_children(project):
    project.configure({"command": script({"a:1": HANG}), "timeout_seconds": 4})
    project.add("a")
    project.run()
    assert "ran out of time" in project.history("a")[0]["reasons"][0]
    assert not any(map(psutil.pid_exists, project.hanging()))


def test_what_the_checks_write_is_not_blamed_on_the_agent(project):
    checks = ["mkdir -p cache; touch cache/x; echo formatted >> README.md"]
    finish = "git add a.txt; git commit -qm Finish"
    project.configure(script({"a:1": "echo draft > a.txt"}, finish), checks=checks)
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["rejected", "accepted"]
    assert (project.git("ls-files"), project.repository.read("a.txt")) == ("README.md\na.txt", "draft\n")


def test_a_check_that_stages_the_agents_new_files_does_not_lose_them(project):
    project.configure(script({"a:1": "mkdir new; echo draft > new/a"}, "git commit -qm Finish"), checks=["git add -A"])
    project.add("a")
    project.run()
    assert project.repository.read("new/a") == "draft\n"


def test_an_agent_that_wrecks_its_worktree_cannot_commit_the_users_files(project):
    project.repository.write({"mine.txt": "unfinished"})
    project.configure(script({"a:1": f"rm .git; {WORK}"}))
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["rejected", "accepted"]
    assert (project.subjects(), project.git("status", "--porcelain")) == (["Do a", "Start"], "?? mine.txt")


def test_a_command_that_cannot_start_costs_no_attempt(project):
    project.configure("no-such-agent")
    project.add("a")
    project.add("b")
    assert project.start("run", "--until-idle").wait() == 1
    assert project.read("output").count("could not start") == 1
    assert [(task["queue"], task["attempts"]) for task in project.json("status")["tasks"]] == [("incoming", 0)] * 2
    project.configure({"name": "renamed", "command": WORK})
    project.run()
    assert (project.verdicts("a"), project.json("status")["problems"]) == (["accepted"], [])


def test_a_lightweight_agent_gets_no_worktree_and_its_reply_is_kept(project):
    project.configure({"role": "review", "lightweight": True, "command": "ls -A; git log || echo Looks fine"})
    project.add("a", role="Review")
    project.run()
    (attempt,) = project.history("a")
    assert (attempt["verdict"], attempt["metrics"]["changes"]) == ("accepted", None)
    assert "README" not in attempt["metrics"]["run"]["reply"] and "Looks fine" in project("show", "a").stdout


def test_claude_code_is_the_default_agent(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_DOES", KEEP_PROMPT + WORK)
    project("init")
    project.add("a")
    project.run()
    call = json.loads(project.read("claude-call"))
    command = " ".join(call["arguments"]).replace("=", " ")
    assert Path(call["cwd"]).match("data/open-scaffold/worktrees/my project-*/a")
    assert "--max-turns 50" in command and "--allowedTools Read," in command and "--json-schema" not in command
    assert "Text of a." in project.read("prompt-a-1")
    assert [(each["verdict"], each["metrics"]["run"]["turns"]) for each in project.history("a")] == [("accepted", 7)]


def test_running_out_of_turns_with_no_commit_escalates_at_once(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_DOES", "true")
    monkeypatch.setenv("CLAUDE_SAYS", '{"subtype": "error_max_turns", "is_error": true, "num_turns": 3}')
    project.configure({"model": "sonnet", "max_turns": 3, "allowed_tools": ["Read"]})
    project.add("a")
    assert "an agent with the role plan" in project.run().stderr
    assert (project.verdicts("a"), project.queues()) == (["escalated"], {"a": "blocked", "a-plan": "incoming"})
    command = " ".join(json.loads(project.read("claude-call"))["arguments"]).replace("=", " ")
    assert all(option in command for option in ("--model sonnet", "--max-turns 3", "--allowedTools Read --"))


def test_being_signed_out_costs_no_attempt(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_DOES", "true")
    monkeypatch.setenv("CLAUDE_SAYS", '{"is_error": true, "api_error_status": 401, "result": "Please log in"}')
    project.configure({})
    project.add("a")
    project.run(status=1)
    shown = project.json("show", "a")
    assert (shown["queue"], shown["attempts"]) == ("incoming", 0) and "Please log in" in shown["problem"]
