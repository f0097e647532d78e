"""A model call is allowed only while its session, and every session above it, has budget left."""

from __future__ import annotations

from open_scaffold.domain.errors import BudgetExceeded
from open_scaffold.domain.usage import Budget, Usage
from open_scaffold.engine.live.session import Session
from open_scaffold.services.results import unwrap


async def check_budgets(session: Session) -> None:
    for workflow, budget, usage in await _budgets(session):
        if spent := budget.spent_by(usage):
            raise BudgetExceeded(f"Workflow {workflow!r} has used {spent}. Resume it with a larger budget.")


async def budgets_over(session: Session) -> list[Budget]:
    return [budget for _, budget, _ in await _budgets(session)]


async def _budgets(session: Session) -> list[tuple[str, Budget, Usage]]:
    """A parent's usage includes what its children have committed. Where it runs here, it is newer than the store."""
    log, found = session.log, []
    unheard = Usage()
    session_id: str | None = session.id
    while session_id is not None:
        if here := log.running.get(session_id):
            info, usage = here.info, here.cursor.usage + unheard
            if info.parent is not None:
                unheard = _beyond(usage, info.usage)
        else:
            info = unwrap(await log.store.get(session_id))
            usage = info.usage
        if info.budget is not None:
            found.append((info.workflow, info.budget, usage))
        session_id = info.parent
    return found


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
