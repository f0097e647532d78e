"""Where worktrees are, what they are given, and when they go."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import venv

import pytest

from tests.apps.board.support import HANG, PLANNER, PRETEND, WORK, script

USER_COMMITS = 'git -C "$OUTSIDE/my project" commit -qam Mine'
HOOK_INSTALL = """
import importlib.util, sys
class Finder:
    def find_spec(name, path, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "shop" else None
sys.meta_path.append(Finder)
"""


def test_a_worktree_is_outside_the_checkout_and_still_knows_its_board(project, monkeypatch):
    project.configure(f"touch test_draft.py; {PRETEND}")
    project.add("a", complexity="high")
    project.run()
    (worktree,) = project.worktrees()
    assert list(project.root.rglob("test_draft.py")) == []
    monkeypatch.setenv("XDG_DATA_HOME", str(project.outside / "elsewhere"))
    monkeypatch.chdir(worktree)
    assert project.json("show", "a")["worktree"] == str(worktree)


def test_a_checkout_that_was_moved_goes_on_with_its_worktrees(project, monkeypatch):
    project.configure("echo draft > draft.txt")
    project.add("a", complexity="high")
    project.run()
    project("retry", "a")
    project.configure(WORK)
    project.repository.root = project.root.rename(project.outside / "moved")
    monkeypatch.chdir(project.repository.root)
    project.run()
    assert project.repository.read("draft.txt") == "draft\n"


def test_a_folder_that_cannot_hold_worktrees_is_named(project, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(project.root / "README.md"))
    project.configure(WORK)
    project.add("a")
    assert "Set XDG_DATA_HOME" in project.run(status=1).stdout


def test_an_escalated_tasks_worktree_goes_and_its_branch_stays(project):
    project.configure(WORK, checks=["false"])
    project.add("a", complexity="high")
    project.run()
    assert (project.worktrees(), project.subjects("board/a")) == ([], ["Do a", "Start"])
    assert list((project.outside / "data/open-scaffold/worktrees").iterdir()) == []


def test_an_escalated_tasks_uncommitted_files_are_kept_when_its_worktree_goes(project):
    project.configure(script({"a:*": "echo draft > draft.txt"}), PLANNER)
    project.add("a", complexity="high")
    (commit,) = re.findall(r"git show (\w+)", project.run().stderr)
    project.git("gc", "-q", "--prune=now")
    assert (project.worktrees(), project.git("show", f"{commit}:draft.txt")) == ([], "draft")


@pytest.mark.parametrize("folder", [".husky/_", "untracked [hooks]", ".git/my-hooks", "../shared-hooks"])
def test_hooks_that_git_does_not_track_run_in_the_worktree_and_nowhere_else(project, folder):
    project.repository.commit({".gitignore": ".husky/_\n"})
    project.repository.write({f"{folder}/pre-commit": '#!/bin/sh\npwd >> "$OUTSIDE/hooked"; ! test -e secret\n'})
    (project.root / folder / "pre-commit").chmod(0o755)
    project.git("config", "core.hooksPath", folder)
    other = 'git init -q "$OUTSIDE/other"; git -C "$OUTSIDE/other" config core.hooksPath; test $? = 1'
    project.configure(script({"a:1": f"touch secret; {WORK}"}, f"rm secret; {WORK}"), checks=[other])
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["rejected", "accepted"]
    assert [os.path.basename(line) for line in project.read("hooked").splitlines()] == ["a", "a"]
    assert project.git("ls-files").split() == [".gitignore", "README.md", "a.txt"]


def test_setup_runs_before_the_agent_the_checks_and_the_merge_and_its_files_are_not_committed(project, monkeypatch):
    (project.outside / "git").mkdir()
    (project.outside / "git/ignore").write_text("*.swp")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.outside))
    project.repository.commit({"lock": "1"})
    project.repository.write({"README.md": "mine"})
    project.configure(
        f"test -d built && touch x.swp && {{ {WORK}; {USER_COMMITS}; }}",
        setup=["mkdir built", "cat README.md *.txt > built/all; echo 2 > lock"],
        checks=["cat README.md a.txt | cmp - built/all"],
    )
    project.add("a")
    project.run()
    (attempt,) = project.history("a")
    assert (attempt["verdict"], len(attempt["metrics"]["mergeChecks"])) == ("accepted", 1)
    assert (project.git("ls-files").split(), project.repository.read("lock")) == (["README.md", "a.txt", "lock"], "1")


def test_a_setup_that_fails_costs_no_attempt_unless_the_agent_broke_it(project):
    agent = script({"a:1": f"touch broken; {WORK}"}, f"rm broken; {WORK}")
    project.configure(agent, setup="echo No such package; false", checks=["true"])
    project.add("a")
    assert "No such package" in project.run(status=1).stdout
    assert project.read("prompt-a-1") == ""
    project.configure(agent, setup="! test -e broken", checks=["true"])
    project.run()
    assert project.verdicts("a") == ["rejected", "accepted"]
    assert "The setup command `! test -e broken` failed" in project.read("prompt-a-2")


def test_a_setup_that_was_killed_is_finished_and_its_files_are_not_committed(project):
    project.configure(WORK, setup=f'mkdir built && touch built/x && if ! test -e "$OUTSIDE/pids"; then {HANG}; fi')
    project.add("a")
    runner = project.start("run")
    project.hanging()
    runner.kill()
    runner.wait()
    project.run()
    assert project.git("ls-files").split() == ["README.md", "a.txt"]


@pytest.fixture
def python(project):
    """An environment inside the checkout, and its site-packages."""
    project.repository.commit({".gitignore": ".venv\n__pycache__\n", "src/shop/__init__.py": "price = 1\n"})
    venv.create(project.root / ".venv", symlinks=True)
    (packages,) = project.root.glob(".venv/lib/*/site-packages")
    return shlex.quote(str(project.root / ".venv/bin/python")), packages


@pytest.mark.parametrize("install", ["path file", "import hook", "link", "PYTHONPATH"])
def test_an_editable_install_imports_the_agents_work_and_not_the_checkout(project, python, monkeypatch, install):
    (program, packages), source = python, project.root / "src"
    if install == "path file":
        (packages / "shop.pth").write_text(str(source))
    elif install == "import hook":
        (packages / "finder.py").write_text(HOOK_INSTALL.format(file=str(source / "shop/__init__.py")))
        (packages / "shop.pth").write_text("import finder")
    elif install == "link":
        (packages / "shop").symlink_to(source / "shop")
    else:
        monkeypatch.setenv("PYTHONPATH", str(source))
    (packages / "sitecustomize.py").write_text("is_theirs = True")
    check = f"{program} -B -c 'import shop, sitecustomize; assert shop.price > 0 and sitecustomize.is_theirs'"
    assert subprocess.run(check, shell=True).returncode == 0
    write = "mkdir -p src/shop; echo price = {} > src/shop/__init__.py; git add -A; git commit -qm Price"
    agent = script({"a:1": write.format(0), "a:2": "git rm -qr src; git commit -qm Remove"}, write.format(2))
    project.configure(agent, checks=[check])
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["rejected", "rejected", "accepted"]
    assert "AssertionError" in project.read("prompt-a-2") and "No module named 'shop'" in project.read("prompt-a-3")


def test_an_ignored_tool_in_the_checkout_still_imports_its_own_modules(project):
    project.repository.write({".scaffold/agent.py": "import helper", ".scaffold/helper.py": ""})
    project.configure(f'{sys.executable} "$SCAFFOLD_CHECKOUT/.scaffold/agent.py" && {{ {WORK}; }}')
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["accepted"]


def test_a_setup_that_installs_into_the_users_environment_is_named(project, python, monkeypatch):
    record = python[1] / "shop-1.dist-info/direct_url.json"
    record.parent.mkdir()
    monkeypatch.setenv("PATH", str(project.root / ".venv/bin"), prepend=os.pathsep)
    content = "json.dumps({'dir_info': {'editable': True}, 'url': pathlib.Path.cwd().as_uri()})"
    project.configure(WORK, setup=f'python -c "import json, pathlib; print({content})" > {shlex.quote(str(record))}')
    project.add("a")
    assert f"into your own environment, {project.root / '.venv'}" in project.run().stderr


def test_a_worktree_that_was_deleted_is_made_again_with_its_commits(project):
    project.add("a", complexity="high")
    project.configure(f"test -e a.txt || {{ {WORK}; }}; touch draft.txt")
    project.run()
    shutil.rmtree(*project.worktrees())
    project("retry", "a")
    project.configure(PRETEND)
    project.run()
    assert project.subjects() == ["Do a", "Start"]
