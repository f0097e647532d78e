"""Running a mission in the terminal, with its timeout."""

from __future__ import annotations

from contextlib import suppress

import anyio
import typer

from open_scaffold import ScaffoldError, SessionNotFound
from open_scaffold_cli import kit
from open_scaffold_pilot import reports
from open_scaffold_pilot.errors import DEAD_ENDS
from open_scaffold_pilot.guards.rollback import undo_open_round
from open_scaffold_pilot.missions import Missions
from open_scaffold_pilot.stages.mission import Mission, mission
from open_scaffold_workspace import listed


async def run_mission(
    missions: Missions, id: str, start: Mission | None, timeout: float | None, database: str | None, as_json: bool
) -> int:
    """Run under the live view. However it ends, say where the mission stands."""
    await missions.require_none_running()
    late: ScaffoldError | None = None
    status = None

    async def end_when_late(seconds: float) -> None:
        nonlocal late
        await anyio.sleep(seconds)
        late = ScaffoldError(f"The mission was cancelled: it passed its timeout of {seconds:g} s.", code="TIMEOUT")
        while True:
            with suppress(SessionNotFound):  # it may not be stored yet
                return await missions.runtime.sessions.abort(id, late.message)
            await anyio.sleep(0.05)

    def go_on(short_id: str) -> str:
        return kit.command_line("pilot", "resume", short_id, database=database)

    async with anyio.create_task_group() as tasks:
        if timeout is not None:
            tasks.start_soon(end_when_late, timeout)
        try:
            await kit.run_live(
                mission,
                start,
                runtime=missions.runtime,
                session_id=id,
                go_on=go_on,
                database=missions.database,
                dead_ends=DEAD_ENDS,
            )
        except typer.Exit as exit:
            status = exit.exit_code
        tasks.cancel_scope.cancel()
    stored = await missions.find(id)
    info, error = stored.info, stored.info.error
    if info.status == "aborted":
        reports.print_rollback(await undo_open_round(missions.project, id))
        if late:
            kit.report(late)
            error = late.to_dict()
    if as_json:
        kit.print_json(stored.outline() | {"pending": info.pending, "usage": info.usage, "error": error})
    elif stored.state.blinks:
        kit.say()
        reports.print_plot(stored.state.blinks)
    elif info.status == "completed" and stored.state.measurement.met:
        kit.say("The goal holds already, so nothing was changed.")
    if info.status == "completed" and not as_json and (unmet := stored.state.measurement.unmet):
        # The first release stopped at a distance of 0.01.
        kit.say(f"This mission ended with its goal unmet: {listed(map(str, unmet))}. Start a new one to finish it.")
    return status or kit.exit_status(info.status)
