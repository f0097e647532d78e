import os

import pytest

from open_scaffold import run
from open_scaffold.providers import Reply, ToolCall
from open_scaffold_pilot import Change, Task, change, open_project, schedule
from open_scaffold_pilot.guards import snapshots
from open_scaffold_pilot.guards.scope import Scope
from tests.apps.pilot.support import (
    FIX_ADD,
    FIX_HALF,
    Events,
    Script,
    edit,
    fly,
    goal,
    holds,
    runtime_with,
    task,
    world,
    write,
)
from tests.support.repositories import make_repository


@pytest.mark.parametrize(
    ("globs", "inside", "outside"),
    [
        (["*.py"], "a.py", "src/a.py"),
        (["**/*.py"], "a.py", "src/a.txt"),
        (["./src/"], "src/deep/a.py", "lib/src/a.py"),
        (["**", "!tests/**"], "src/a.py", "tests/a.py"),
        (["."], "a/.hidden", ".GIT/config"),
        (["src/**"], "./src//a.py", "src/../a.py"),
        (["**"], "a b.py", "a\0.py"),
        (["**"], "a" * 255, "a" * 256),
    ],
    ids=range(8),
)
def test_what_a_scope_covers(tmp_path, globs, inside, outside):
    scope = Scope(tmp_path, globs)
    assert scope.problem(inside) is None and scope.problem(outside)


async def test_edits_outside_the_scope_are_refused_and_the_agent_is_told(repo, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "other.py").write_text("private = 1\n")
    (repo.root / "link").symlink_to(outside)
    (repo.root / "alias.py").symlink_to(outside / "other.py")
    repo.write({"spare.py": "", ".gitignore": ".env", ".env": "KEY=1"})
    attempts = [
        (write("notes.txt", "x"), "outside the scope, which is: **/*.py"),
        (write("../outside/new.py", "x"), "may leave the project"),
        (write(str(outside / "new.py"), "x"), "may leave the project"),
        (write("link/new.py", "x"), "through the symlink link"),
        (edit("private", "public", "alias.py"), "through the symlink alias.py"),
        (write(".git/x.py", "x"), "is inside .git"),
        (ToolCall("delete_file", {"path": "spare.py"}), "not among the files of this task"),
        (ToolCall("read_file", {"path": "link/other.py"}), "There is no file"),
        (ToolCall("read_file", {"path": ".env"}), "There is no file"),
        (edit("a - b", "duoble(a)"), "'duoble' is not defined. Nearest: double"),
        (edit("return", "yield"), "occurs more than once"),
        (FIX_ADD, "Done: calc.py"),
        (ToolCall("search", {"text": "a + b"}), "calc.py:2: return a + b"),
        (ToolCall("find_symbol", {"name": "half"}), "calc.py:9: def half(a)\n  used by: test_calc.py"),
        (ToolCall("find_symbol", {"name": "hlaf"}), "Nearest: half"),
    ]
    script, events, before = Script([[task("t")]], {"t": [call for call, _ in attempts]}), Events(), world(tmp_path)
    state = await fly(repo, goal(holds("a + b"), scope=["**/*.py"]), script, events)
    for told, (_, expected) in zip(script.told, attempts, strict=True):
        assert expected in told
    assert {path for path, _ in before.items() ^ world(tmp_path).items()} == {"repo/calc.py"}
    assert len(events.data("scope:violation")) == 7 and len(state.blinks[0].tasks[0].refusals) == 8
    assert [each["ok"] for each in events.data("verification:check") if "path" in each] == [False, True]


async def test_edits_asked_for_at_once_all_land_and_keep_the_bom_and_crlf(repo):
    repo.write({"calc.py": repo.read("calc.py").replace("\n", "\r\n").encode("utf-8-sig")})
    before = (repo.root / "calc.py").read_bytes()
    at_once = Reply(tool_calls=[edit("b):\n    return a - b", "b):\n    return a + b"), FIX_HALF])
    await fly(repo, goal(holds("a + b"), holds("a / 2")), Script([[task("t")]], {"t": [lambda: at_once]}))
    assert (repo.root / "calc.py").read_bytes() == before.replace(b"a - b", b"a + b").replace(b"a * 2", b"a / 2")


@pytest.mark.parametrize(
    ("path", "item"),
    [("notes.txt", "scope"), ("ignored.py", "scope"), ("gone.py", "files exist"), ("huge.py", "snapshot")],
)
async def test_a_failed_preflight_stops_the_round(repo, monkeypatch, path, item):
    monkeypatch.setattr(snapshots, "MAX_SNAPSHOT_FILE_BYTES", 1000)
    repo.write({".gitignore": "ignored.py", "ignored.py": "", "huge.py": "#" * 1001})
    script, plan = Script(), schedule([Task("t", "Do it", files=[path])])
    async with runtime_with(script) as runtime:
        given = Change(root=str(repo.root), model="script:", goal=goal(holds("a + b"), scope=["*.py"]), plan=plan)
        blink = (await run(change, given, runtime=runtime)).state.blink
    assert blink.reason.startswith(f"Preflight failed ({item})") and not script.requests
    with (await open_project(repo.root)).stores.reading() as db:
        assert db.execute("SELECT item FROM checklists WHERE NOT ok").fetchall() == [(item,)]


async def test_snapshots_need_no_commit_and_outlive_garbage_collection(tmp_path):
    repo = make_repository(tmp_path / "new")
    repo.git("update-ref", "-d", "HEAD")
    repo.write({"folder/a.txt": "a", os.fsdecode(b"latin-\xe9"): "b"})
    make_repository(repo.root / "nested")
    before, project = world(repo.root), await open_project(repo.root)
    id = await project.snapshots.take()
    repo.git("gc", "-q", "--prune=now")
    (repo.root / "folder").rename(tmp_path / "moved")
    (repo.root / "folder").symlink_to(tmp_path / "moved")
    (repo.root / os.fsdecode(b"latin-\xe9")).unlink()
    changed = snapshots.differing(await project.snapshots.manifest(id), await project.snapshots.scan())
    await project.snapshots.restore(id, changed)
    assert world(repo.root) == before and (tmp_path / "moved/a.txt").exists()


def test_another_letter_case_is_no_way_around_an_exclusion(repo):
    repo.write({"tests/test_a.py": ""})
    scope = Scope(repo.root, ["**", "!tests/**"])
    assert "only in letter case from tests" in scope.problem("Tests/test_a.py")
    assert scope.problem("Other/test_a.py") is None


async def test_a_file_that_this_process_writes_is_in_no_snapshot(repo):
    project = await open_project(repo.root)
    with (repo.root / "pilot.log").open("w"), (repo.root / "notes.txt").open():
        assert (await project.snapshots.scan()).keys() == {"calc.py", "test_calc.py", "notes.txt"}
