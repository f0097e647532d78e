"""`scaffold pilot`."""

from __future__ import annotations

import math
import uuid
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from open_scaffold import InvalidAnswer, InvalidInput, Runtime, ScaffoldError, SessionFinished
from open_scaffold.services import unwrap
from open_scaffold_cli import kit
from open_scaffold_pilot import reports
from open_scaffold_pilot.goals import load_goal
from open_scaffold_pilot.guards.pruning import KEPT_MISSIONS, prune_snapshots
from open_scaffold_pilot.guards.rollback import Rollback, roll_back, undo_open_round
from open_scaffold_pilot.missions import open_missions
from open_scaffold_pilot.project import open_project
from open_scaffold_pilot.running import run_mission
from open_scaffold_pilot.stages.common import NO_GOAL
from open_scaffold_pilot.stages.intent import check_request
from open_scaffold_pilot.stages.mission import NAME, Mission
from open_scaffold_pilot.words import hint
from open_scaffold_workspace import listed

app = kit.new_app("Turn a request into a measurable goal, and change this repository until it holds.")

MissionId = Annotated[str, typer.Argument(metavar="MISSION", help="A mission's id, or a unique prefix of it.")]
AnyMission = Annotated[
    str | None, typer.Argument(metavar="[MISSION]", help="A mission's id or its prefix. Default: the newest.")
]
Database = Annotated[
    str | None,
    typer.Option(
        "--database",
        "-d",
        metavar="ADDRESS",
        help="Where missions are. Default: SCAFFOLD_DATABASE, else .scaffold/pilot/sessions.db.",
    ),
]
Timeout = Annotated[float | None, typer.Option(metavar="SECONDS", help="Cancel the mission after this long.")]


@app.command()
@kit.command
async def run(
    request: Annotated[str, typer.Argument(metavar="[REQUEST]", help="What should change.", show_default=False)] = "",
    goal: Annotated[Path | None, typer.Option(metavar="FILE", help="A goal in YAML, in place of a request.")] = None,
    model: Annotated[str | None, typer.Option(metavar="PREFIX:NAME", help="Such as openai:gpt-6.1-terra.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run the goal's commands without asking.")] = False,
    timeout: Timeout = None,
    database: Database = None,
    as_json: kit.Json = False,
) -> int:
    """Start a mission: plan, edit and measure until the goal is met.

    Examples:
      scaffold pilot run 'make the tests in tests/test_dates.py pass' --model openai:gpt-6.1-terra
      scaffold pilot run --goal goal.yaml --model claude-code:sonnet --yes
    """
    _check_timeout(timeout)
    if goal is None:
        check_request(request)
    given = NO_GOAL if goal is None else load_goal(goal)
    async with open_missions(database) as missions:
        if goal is None and not model:
            raise InvalidInput("A request needs a model to read it. Add one, such as --model openai:gpt-6.1-terra.")
        if model:
            _check_prefix(missions.runtime, model)
        start = Mission(root=str(missions.project.root), model=model or "", request=request, goal=given, approved=yes)
        return await run_mission(missions, uuid.uuid4().hex, start, timeout, database, as_json)


@app.command()
@kit.command
async def resume(
    id: AnyMission = None,
    answer: Annotated[str | None, typer.Option(metavar="TEXT", help="Answer its open question first.")] = None,
    timeout: Timeout = None,
    database: Database = None,
    as_json: kit.Json = False,
) -> int:
    """Go on with a mission that has stopped.

    Example:
      scaffold pilot resume 3f2a --answer yes
    """
    _check_timeout(timeout)
    async with open_missions(database) as missions:
        info = (await missions.find_here(id)).info
        if answer is not None:
            if not info.pending:
                raise InvalidAnswer(f"Mission {kit.short_id(info.id)} has no open question. Leave out --answer.")
            await missions.runtime.sessions.respond(info.id, kit.read_answer(info.pending[0], answer))
        return await run_mission(missions, info.id, None, timeout, database, as_json)


@app.command()
@kit.command
async def cancel(id: MissionId, database: Database = None, as_json: kit.Json = False) -> None:
    """End a mission for good. Its finished rounds stay; a round that is not yet measured is taken back."""
    async with open_missions(database) as missions:
        info = (await missions.find_here(id)).info
        if info.status == "completed":
            raise SessionFinished(f"Mission {kit.short_id(info.id)} is completed. To undo it, use rollback.")
        undone = await missions.cancel(info.id, "It was cancelled.") or Rollback([], "")
        if as_json:
            kit.print_json(
                (await missions.find(info.id)).outline() | {"restored": undone.restored, "left": undone.left}
            )
        else:
            kit.say(f"Cancelled mission {kit.short_id(info.id)}.")
            reports.print_rollback(undone)


@app.command("list")
@kit.command
async def list_(
    limit: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="How many, newest first.")] = 50,
    database: Database = None,
    as_json: kit.Json = False,
) -> None:
    """List the missions."""
    async with open_missions(database) as missions:
        found = await missions.all(limit)
    if as_json:
        kit.print_json([each.outline() for each in found])
    elif not found:
        kit.say("There is no mission yet. Start one with: scaffold pilot run REQUEST")
    else:
        rows: list[list[str | tuple[str, str]]] = [
            [
                kit.short_id(each.info.id),
                (each.info.status, kit.STATUS_STYLES[each.info.status]),
                reports.distance_text(each.state.distance),
                str(each.state.round),
                kit.brief(each.title),
            ]
            for each in found
        ]
        kit.print_table(["MISSION", "STATUS", "DISTANCE", "ROUNDS", "GOAL"], rows)


@app.command()
@kit.command
async def show(id: AnyMission = None, database: Database = None, as_json: kit.Json = False) -> None:
    """Show a mission's intent, goal, tasks, snapshots and errors."""
    async with open_missions(database) as missions:
        stored = await missions.find(id)
    data = reports.joined(missions.project, stored)
    kit.print_json(data) if as_json else reports.print_mission(stored, data)


@app.command()
@kit.command
async def blinks(
    id: AnyMission = None,
    diff: Annotated[bool, typer.Option("--diff", help="Print each round's diffs too.")] = False,
    database: Database = None,
    as_json: kit.Json = False,
) -> None:
    """Plot the distance by round, with each round's changes."""
    async with open_missions(database) as missions:
        found = (await missions.find(id)).state.blinks
    if as_json:
        kit.print_json(found)
    elif not found:
        kit.say("This mission has finished no round.")
    else:
        reports.print_plot(found)
        for blink in found:
            reports.print_blink(blink, with_diffs=diff)


@app.command()
@kit.command
async def rollback(
    id: MissionId,
    to: Annotated[int, typer.Option(min=0, metavar="ROUND", help="The last round to keep. 0 keeps none.")] = 0,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that have changed since.")] = False,
    database: Database = None,
    as_json: kit.Json = False,
) -> None:
    """Undo a mission, or its later rounds. Files that it did not edit are left alone."""
    async with open_missions(database) as missions:
        info, state = await missions.find_here(id)
        if to > len(state.blinks):
            raise InvalidInput(f"There is no finished round {to}. Choose from 0 to {len(state.blinks)}.")
        await missions.require_none_running()
        if info.status not in ("completed", "aborted") and info.phase == "change":
            command = kit.command_line("pilot", "cancel", kit.short_id(info.id), database=database)
            raise InvalidInput(f"This mission stopped in the middle of a round. Resume it, or first run: {command}")
        undone = await undo_open_round(missions.project, info.id)
        done = await roll_back(missions.project, state.blinks, to, force=force)
    if undone:
        done = Rollback(sorted({*undone.restored, *done.restored}), undone.saved, undone.left)
    if as_json:
        kit.print_json({"sessionId": info.id, "round": to, **msgspec.structs.asdict(done)})
    elif done.restored or done.left:
        reports.print_rollback(done)
    else:
        kit.say("The files are like that already.")


@app.command()
@kit.command
async def prune(
    keep: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many ended missions can still be rolled back.")
    ] = KEPT_MISSIONS,
    unowned: Annotated[
        bool,
        typer.Option("--unowned", help="Also those of no mission in this database, such as what a rollback overwrote."),
    ] = False,
    database: Database = None,
    as_json: kit.Json = False,
) -> None:
    """Delete the snapshots of old missions. A mission that can still be resumed keeps its own."""
    async with open_missions(database) as missions:
        pruned = await prune_snapshots(missions.project, missions.runtime.sessions, NAME, keep=keep, unowned=unowned)
        kept = await missions.project.snapshots.ids()
    if as_json:
        kit.print_json({"pruned": pruned, "kept": kept})
    else:
        kit.say(f"Snapshots deleted: {len(pruned):,}. Kept: {len(kept):,}.")


@app.command()
@kit.command
async def index(
    find: Annotated[str | None, typer.Option(metavar="NAME", help="Say where this symbol is defined.")] = None,
    database: Database = None,
    as_json: kit.Json = False,
) -> int:
    """Index and describe the project, or find a symbol."""
    if find is not None and not (find.strip() and find.isprintable()):
        raise InvalidInput("--find takes a symbol's name, such as parse_date or Calendar.add.")
    project = await open_project()
    updated = await project.update_index()
    if find is not None:
        found = updated.find(find.strip())
        nearest = [] if found else updated.nearest(find)
        if as_json:
            fields = ("name", "kind", "line", "signature")
            matches = [{"path": path} | {name: getattr(symbol, name) for name in fields} for path, symbol in found]
            kit.print_json({"name": find, "matches": matches, "nearest": nearest})
        else:
            kit.say("\n".join(map(str, found)) or f"There is no symbol {find!r}.{hint(find, nearest)}")
        return kit.DONE if found else kit.FAILED
    survey, cache = project.survey(updated), project.cache.statistics()
    if as_json:
        extra = {"parsed": len(updated.parsed), "skipped": updated.skipped, "cache": cache}
        kit.print_json(msgspec.to_builtins(survey) | extra)
    else:
        skipped = listed(f"{path} ({why})" for path, why in updated.skipped.items())
        kit.say("\n".join([*survey.lines(), f"symbols: {survey.symbols}", f"files parsed now: {len(updated.parsed)}"]))
        kit.say(f"skipped: {skipped or 'none'}\ncache: {', '.join(f'{it:,} {name}' for name, it in cache.items())}")
    return kit.DONE


@app.command()
@kit.command
async def errors(database: Database = None, as_json: kit.Json = False) -> None:
    """List the errors met here, and what fixed them."""
    patterns = (await open_project()).errors()
    if as_json:
        kit.print_json(patterns)
        return
    for each in patterns:
        kit.say((each.fingerprint, "dim"), "  ", (each.message, "bold"))
        kit.say(f"  seen {each.count}x, at {listed(each.places)}", *(f"\n  fixed by: {fix}" for fix in each.fixes[-3:]))
    if not patterns:
        kit.say("No mission has met an error here.")


def _check_timeout(timeout: float | None) -> None:
    if timeout is not None and not (math.isfinite(timeout) and timeout > 0):
        raise InvalidInput(f"--timeout takes a number of seconds above 0, not {timeout:g}.")


def _check_prefix(runtime: Runtime, model: str) -> None:
    """A mission keeps its model, so it must not begin with a misspelt one. A missing key can be set later."""
    try:
        unwrap(runtime.providers.resolve(model))
    except ScaffoldError as error:
        if error.code == "UNKNOWN_PROVIDER":
            raise
