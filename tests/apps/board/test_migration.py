"""Taking over a queue of folders."""

import pytest

from tests.apps.board.support import PRETEND, WORK, script


class Old:
    def __init__(self, project):
        self.path = project.outside / "queue"
        self._project = project

    def put(self, folder, id, **fields):
        (self.path / folder).mkdir(parents=True, exist_ok=True)
        self._project.task_file(id, **fields).rename(self.path / folder / f"{id}.md")

    def move(self, id, folder):
        (self.path / folder).mkdir(exist_ok=True)
        next(self.path.glob(f"*/{id}.md")).rename(self.path / folder / f"{id}.md")

    def places(self):
        return {path.stem: path.parent.name for path in self.path.glob("*/*.md")}

    def migrate(self, *options):
        return self._project.json("migrate", self.path, *options)["problems"]


@pytest.fixture
def old(project):
    old = Old(project)
    old.put("incoming", "new")
    old.put("claimed", "busy")
    old.put("Done", "over")
    old.put("blocked", "waiting", blocked_by="new")
    old.put("needs_continuation", "tired")
    return old


def test_shadow_follows_the_folders_and_changes_nothing(project, old):
    before = old.places()
    assert old.migrate() == old.migrate() == []
    project.configure(WORK)
    project.run()
    assert project.queues() == before | {"over": "done", "tired": "incoming"}
    assert (old.places(), project.json("show", "tired")["attempts"]) == (before, 2)
    old.move("new", "needs_continuation")
    old.migrate()
    assert project.json("show", "new")["attempts"] == 2
    assert "Move its file instead" in project("cancel", "new", status=2).stderr


def test_shadow_reports_a_planted_disagreement_and_then_follows(project, old):
    old.migrate()
    old.move("new", "Done")
    planted = "Disagreement: the board had new as incoming, but its file is in done/."
    assert project.json("status")["problems"] == [planted]
    project.configure(WORK)
    assert planted in project.run().stderr
    assert project.queues()["new"] == "done"
    assert old.migrate() == ["Disagreement: waiting is in blocked/, but the board would promote it."]


def test_shadow_reports_all_else_that_is_amiss_and_reads_the_rest(project, old):
    old.migrate()
    old.put("failed", "new")
    old.put("provisional", "unmeasured")
    old.put("incoming", "early", blocked_by="busy")
    old.put("incoming", "bad", priority="urgent")
    old.put("archive", "aside")
    (old.path / "claimed/busy.md").unlink()
    found = "\n".join(old.migrate())
    for text in (
        "new.md is in both",
        "unmeasured is in provisional/ with no metrics",
        "would block it on busy",
        "bad.md: PRIORITY",
        "archive is not named after a queue",
        "busy as claimed, but its file is in no queue's folder",
    ):
        assert text in found
    assert project.queues()["unmeasured"] == "claimed"


def test_primary_does_the_work_and_moves_the_files_until_the_stage_is_only(project, old):
    old.put("provisional", "unmeasured")
    old.migrate()
    old.migrate("--stage", "Primary")
    assert set(old.places().values()) == {"incoming", "blocked", "Done"}
    old.move("new", "Done")  # the folders are no longer believed
    old.put("incoming", "dropped")
    project.configure(script({"tired:*": PRETEND}))
    project.run()
    assert project.history("tired")[0]["number"] == 3 and project.verdicts("new") == ["accepted"]
    finished = dict.fromkeys(["new", "busy", "over", "waiting", "unmeasured", "dropped"], "Done")
    assert old.places() == finished | {"tired": "blocked"}
    old.migrate("--stage", "only")
    old.put("incoming", "ignored")
    project("cancel", "tired")
    project.run()
    assert old.places()["tired"] == "blocked" and "ignored" not in project.queues()


def test_going_back_to_shadow_hands_the_truth_back(project, old):
    old.migrate("--stage", "only")
    assert project.queues()["busy"] == "incoming"
    project("cancel", "busy")
    assert old.migrate("--stage", "shadow") == []
    assert old.places()["busy"] == "cancelled"
    project.configure(WORK)
    assert "claimed" not in project.run().stdout


def test_a_folder_with_no_queues_is_refused(project):
    assert "no folder that is named after a queue" in project("migrate", "nowhere", status=2).stderr
