"""What a runtime is made of, when it is given nothing and when a service is replaced."""

from open_scaffold import EventBusLive, open_runtime, run
from open_scaffold.services import unwrap
from tests.core.durability.parts import counting
from tests.support.flows import blog, scripted


async def test_with_no_setting_the_database_is_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SCAFFOLD_DATABASE")
    monkeypatch.chdir(tmp_path)
    result = await run(counting(1))
    async with open_runtime(tmp_path / "scaffold.db") as runtime:
        assert (await runtime.sessions.get(result.session_id)).status == "completed"


async def test_a_bus_a_recorder_and_a_snapshot_store_are_replaced_by_keyword():
    bus, heard = EventBusLive(), []
    bus.subscribe(None, lambda _, events: heard.extend(events))
    async with (
        scripted() as other,
        scripted(bus=bus, recorder=other.recorder, snapshots=other.snapshots) as runtime,
    ):
        id = (await run(blog, "otters", runtime=runtime)).session_id
        assert heard == await runtime.sessions.events(id)
        assert [recorded.agent for recorded in unwrap(await other.recorder.list())] == ["writer"]
        id = (await run(counting(510), runtime=runtime)).session_id
        assert unwrap(await other.snapshots.load(id, "state-1", 3_000)) is not None
