"""A model call is allowed only while its session, and every session above it, has budget left."""

from __future__ import annotations

from collections.abc import Iterator

from open_scaffold.domain.errors import BudgetExceeded
from open_scaffold.domain.session import SessionInfo
from open_scaffold.domain.usage import Budget, Usage
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.log.journal import Log
from open_scaffold.services.results import unwrap


async def check_budgets(session: Session) -> None:
    alone = session.cursor.parent is None and len(session.cursor.calls) <= 1
    for info, budget in await _budgets(session):
        # A parent's usage includes what its children have committed. Where it runs here, it is newer than the store.
        usage = here.cursor.usage if (here := session.log.running.get(info.id)) else info.usage
        if spent := budget.spent_by(usage if alone else sum(_unheard(session.log, info.id), usage)):
            raise BudgetExceeded(f"Workflow {info.workflow!r} has used {spent}. Resume it with a larger budget.")


async def budgets_over(session: Session) -> list[Budget]:
    return [budget for _, budget in await _budgets(session)]


async def _budgets(session: Session) -> list[tuple[SessionInfo, Budget]]:
    log, found = session.log, []
    session_id: str | None = session.id
    while session_id is not None:
        info = here.info if (here := log.running.get(session_id)) else unwrap(await log.store.get(session_id))
        if info.budget is not None:
            found.append((info, info.budget))
        session_id = info.parent
    return found


def _unheard(log: Log, session_id: str) -> Iterator[Usage]:
    """Usage goes up one level with each commit. This is what is still on its way, from all that run below a session."""
    for journal in log.running.values():
        if (above := journal.info.parent) is not None and journal.cursor.usage != journal.info.usage:
            while above != session_id and above in log.running:
                above = log.running[above].info.parent or ""
            if above == session_id:
                yield _beyond(journal.cursor.usage, journal.info.usage)


def _beyond(usage: Usage, counted: Usage) -> Usage:
    usd = None if usage.usd is None else usage.usd - (counted.usd or 0)
    return Usage(usage.input_tokens - counted.input_tokens, usage.output_tokens - counted.output_tokens, usd)


async def raised_budget(session: Session) -> Budget | None:
    """The `budget=` that the session at the top was resumed with. It outranks the children's own budgets too.

    One that the session was started with does not: that would lift the tighter limits that its children declare.
    """
    while session.policy.parent is not None:
        session = session.policy.parent
    if (granted := session.cursor.granted) is None:
        return None
    (second,) = unwrap(await session.log.store.read(session.id, 1, 2))
    return None if getattr(second.payload, "granted", None) == granted else granted
