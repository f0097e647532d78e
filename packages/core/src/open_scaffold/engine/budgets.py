"""A model call is allowed only while its session, and every session above it, has budget left."""

from __future__ import annotations

from open_scaffold.domain.errors import BudgetExceeded
from open_scaffold.domain.usage import Budget, Usage
from open_scaffold.engine.session import Session
from open_scaffold.services.results import unwrap


async def check_budgets(session: Session) -> None:
    for workflow, budget, usage in await _budgets(session):
        if spent := budget.spent_by(usage):
            raise BudgetExceeded(f"Workflow {workflow!r} has used {spent}. Resume it with a larger budget.")


async def has_dollar_budget(session: Session) -> bool:
    return any(budget.usd is not None for _, budget, _ in await _budgets(session))


async def _budgets(session: Session) -> list[tuple[str, Budget, Usage]]:
    """A parent's usage includes its children's. Where it runs here, its cursor is newer than the store."""
    runtime, found = session.runtime, []
    session_id: str | None = session.id
    while session_id is not None:
        if here := runtime.running.get(session_id):
            info, usage = here.journal.info, here.cursor.usage
        else:
            info = unwrap(await runtime.store.get(session_id))
            usage = info.usage
        if info.budget is not None:
            found.append((info.workflow, info.budget, usage))
        session_id = info.parent
    return found
