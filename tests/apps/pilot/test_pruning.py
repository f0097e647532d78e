import pytest

from open_scaffold import ProviderError, ScaffoldError, resume, run
from open_scaffold_pilot import mission, open_project
from open_scaffold_pilot.guards import pruning
from open_scaffold_pilot.guards.rollback import roll_back
from open_scaffold_pilot.guards.snapshots import tag_for, tag_in
from tests.apps.pilot.support import CALC, FIX_ADD, Script, fly, goal, holds, runtime_with, start, task

WANTED = goal(holds("a + b"))


def no_key():
    raise ProviderError("AUTH_FAILED")


async def test_only_the_snapshots_of_old_missions_that_have_ended_are_pruned(repo):
    project, script = await open_project(repo.root), Script([[task("add")]], {"add": [FIX_ADD]})
    names = {tag_for(name): name for name in ("stopped", "old", "new", "idle", "last")} | {"saved": "saved"}

    async def owners():
        return {names.get(tag_in(id), "elsewhere") for id in await project.snapshots.ids()}

    async def flown(name):
        repo.write(CALC)
        return (await run(mission, start(repo, WANTED), runtime=runtime, session_id=name)).state

    await fly(repo, WANTED, script)
    async with runtime_with(script) as runtime:
        script.calls = {"add": [no_key]}
        with pytest.raises(ScaffoldError, match="Auth failed"):
            await flown("stopped")
        script.calls = {"add": [FIX_ADD]}
        old, new = await flown("old"), await flown("new")
        for name in ("idle", "last"):
            await run(mission, start(repo, WANTED), runtime=runtime, session_id=name)
        assert await owners() == {"elsewhere", "stopped", "old", "new", "last"}

        await pruning.prune_snapshots(project, runtime.sessions, "pilot", keep=1)
        repo.git("gc", "-q", "--prune=now")
        with pytest.raises(ScaffoldError, match="pruned"):
            await roll_back(project, old.blinks, 0)
        assert (await roll_back(project, new.blinks, 0)).restored == ["calc.py"]
        assert await owners() == {"elsewhere", "stopped", "new", "saved"}

        await pruning.prune_snapshots(project, runtime.sessions, "pilot", keep=0, unowned=True)
        assert await owners() == {"stopped"}
        assert (await resume(mission, "stopped", runtime=runtime)).state.distance == 0


async def test_a_fork_keeps_the_snapshots_of_its_original(repo):
    project = await open_project(repo.root)
    async with runtime_with(Script([[task("add")]], {"add": [FIX_ADD]})) as runtime:
        await run(mission, start(repo, WANTED), runtime=runtime, session_id="m")
        await runtime.sessions.fork("m", (await runtime.sessions.wait_for("m", "distance:measured")).position)
        assert await pruning.prune_snapshots(project, runtime.sessions, "pilot", keep=0) == []


async def test_only_the_newest_surveys_are_kept(repo):
    project = await open_project(repo.root)
    for number in range(22):
        repo.write({f"file_{number}.txt": ""})
        project.survey(await project.update_index())
    with project.stores.reading() as db:
        assert db.execute("SELECT count(*) FROM surveys").fetchone() == (20,)
