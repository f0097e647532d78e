"""The marks of schedules. `engine/hosts/scheduler.py` explains them."""

from __future__ import annotations

from datetime import datetime

from open_scaffold.layers.sql import writes
from open_scaffold.layers.sql.driver import Batch, Database, Statement
from open_scaffold.layers.stored_form import microseconds, moment_at
from open_scaffold.services.store import NewSession


async def see(database: Database, workflow: str, rule: str, now: datetime) -> datetime:
    add = "INSERT INTO schedules (workflow, rule, mark) VALUES (?, ?, ?) ON CONFLICT (workflow, rule) DO NOTHING"
    await database.write(Batch([Statement(add, (workflow, rule, microseconds(now)))]))
    read = Statement("SELECT mark FROM schedules WHERE workflow = ? AND rule = ?", (workflow, rule))
    [[(mark,)]] = await database.read(read)
    return moment_at(mark)


async def start(database: Database, rule: str, time: datetime, session: NewSession) -> bool:
    workflow, mark = session.info.workflow, microseconds(time)
    move = "UPDATE schedules SET mark = ? WHERE workflow = ? AND mark < ?"
    moves = [
        Statement(f"{move} AND rule = ?", (mark, workflow, mark, rule), guard=True),
        Statement(move, (mark, workflow, mark)),
    ]
    create = await writes.create(session, owner=None)
    if await database.write(Batch([*moves, *create], [session.info.id], in_turn=True)) is not None:
        return True
    # Mostly another worker was quicker. If instead the id was taken, as by an import, the time still counts as started.
    await database.write(Batch(moves, in_turn=True))
    return False
