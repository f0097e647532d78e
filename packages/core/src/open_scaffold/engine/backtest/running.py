"""A whole backtest: choose the baselines, check what can be checked for free, run the trials, and report."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import anyio
import attrs

from open_scaffold.concurrency.tasks import task_group
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import CannotResume, InvalidInput
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.backtest import records
from open_scaffold.engine.backtest.baselines import Baselines, Selection, select
from open_scaffold.engine.backtest.comparing import Comparison, compare, departures
from open_scaffold.engine.backtest.logs import Case, StoredLog, case_of, copy_family, read_log
from open_scaffold.engine.backtest.reports import COSTS, BacktestReport, Trial, summary_of
from open_scaffold.engine.backtest.scores import (
    Judge,
    Marks,
    Score,
    have_comparable_costs,
    marks_of,
    remedy_for,
    value_of,
)
from open_scaffold.engine.backtest.settings import Settings
from open_scaffold.engine.backtest.trials import Bench

INTO_IS_SOURCE = "into is the database that holds the sessions, which a backtest never writes to. Name another."

OnProgress = Callable[[int, int], object]


@attrs.define
class Backtest:
    workflow: Workflow[Any]
    against: Workflow[Any] | None
    settings: Settings
    scores: Mapping[str, Score]
    bench: Bench
    concurrency: int
    on_progress: OnProgress | None
    id: str = ""
    _baselines: Baselines = attrs.field(init=False)
    _trials: dict[tuple[int, int], Trial] = attrs.field(factory=dict, init=False)
    _done: int = attrs.field(default=0, init=False)
    _newly_failed: set[str] = attrs.field(factory=set, init=False)
    _remedies: dict[tuple[str, str], str] = attrs.field(factory=dict, init=False)

    def __attrs_post_init__(self) -> None:
        self._baselines = Baselines(self.bench.source.log, self.workflow, self.settings.until)

    async def run(self, selection: Selection, *circumstances: Any) -> BacktestReport:
        """One that was killed goes on only in the same `circumstances`."""
        workflows, into = [self.workflow, *filter(None, [self.against])], self.bench.into.log
        unreadable = self._baselines.unreadable
        self.settings.check_until(workflows)
        code = await anyio.to_thread.run_sync(records.fingerprint, workflows, self.settings, selection, *circumstances)
        record = await records.unfinished(into, code)
        try:
            source = self.bench.source.sessions
            session_ids = record.cursor.input if record else await select(source, self.workflow, selection)
            await self._for_each(session_ids, partial(self._check_baseline, not await records.exists(into)))
            if len(unreadable) == len(session_ids):
                raise InvalidInput(f"None of the sessions can be used. The first: {unreadable[session_ids[0]]}")
            self.settings.check_names(workflows, self._baselines.names)
            if record is not None:
                await self._count_spent(record.info.id)
            record = record or await records.begin(into, self.workflow.name, code, session_ids)
            self.id = record.info.id
            await self._for_each(session_ids, partial(self._try_session, len(session_ids) - len(unreadable)))
            if (fault := self.bench.purse.fault) is not None:
                await records.give_up(record, fault)
                raise fault
            await records.finish(record, report := self._report())
            return report
        finally:
            if record is not None:
                await record.release()

    async def _for_each(self, session_ids: Sequence[str], work: Callable[[int, str], Awaitable[None]]) -> None:
        """Only `concurrency` sessions are in memory at once."""
        numbered = enumerate(session_ids)

        async def take_turns() -> None:
            for number, id in numbered:
                if id not in self._baselines.unreadable and not self.bench.purse.fault:
                    await work(number, id)

        async with task_group() as tasks:
            for task in [tasks.start_soon(take_turns) for _ in range(min(self.concurrency, len(session_ids)))]:
                await task.wait()

    async def _check_baseline(self, is_first: bool, number: int, id: str) -> None:
        """Before any model is paid, every score is tried on every baseline."""
        # No backtest has copied the session there, so this is the source under a name that its address did not betray.
        if is_first and (await self.bench.into.log.store.get(id)).value_or(None) is not None:
            raise InvalidInput(f"{INTO_IS_SOURCE} It has session {id} already.")
        if (baseline := await self._baselines.read(id)) is None:
            return
        family, case = baseline
        self._baselines.note_names(family)
        for name, score in self.scores.items():
            try:
                # With two arms the baseline is not scored, and only one that completed shows what a score will meet.
                if not isinstance(score, Judge) and (self.against is None or case.status == "completed"):
                    await value_of(name, score, case)
            except InvalidInput as error:
                fix = "Mend the score, or leave that session out. No model has been called."
                raise InvalidInput(
                    f"On session {id} ({case.status}): {error.message.rstrip('.')}. {fix}"
                ) from error.__cause__

    async def _count_spent(self, id: str) -> None:
        """What it spent before it was killed."""
        for info in await self.bench.into.sessions.list(id_prefix=f"{id}-"):
            for departed in departures((await read_log(self.bench.into.log, info)).events):
                self.bench.purse.count(departed.spent or Usage())

    async def _try_session(self, sessions: int, number: int, id: str) -> None:
        repeats, found = 1 if self.settings.plan else self.settings.repeat, await self._baselines.read(id)
        if found and not self.settings.plan:
            await copy_family(self.bench.into.log, found[0])
        for repeat in range(repeats):
            if found and (trial := await self._trial(f"{self.id}-{number}-{repeat}", *found)):
                self._trials[number, repeat] = trial
            self._done += 1
            if self.on_progress is not None:
                self.on_progress(self._done, sessions * repeats)

    async def _trial(self, id: str, family: list[StoredLog], baseline: Case) -> Trial | None:
        case, comparison, spent = await self._try(self.workflow, self.settings, id, family, baseline)
        if case.status == "failed" and not self._baselines.makes_sense(family):
            return None
        against_id, before, other = None, baseline, Comparison("same")
        if self.against is not None:
            against_id, settings = f"{id}-against", attrs.evolve(self.settings, model=None)
            before, other, more = await self._try(self.against, settings, against_id, family, baseline)
            spent += more
        remedy = remedy_for(comparison) or remedy_for(other)
        has_newly_failed = case.status == "failed" and before.status != "failed" and not remedy
        if has_newly_failed:
            self._newly_failed.add(id)
        was = await self._marks(before, other, judged=not remedy)
        is_same = comparison.outcome == "same" and self.against is None
        now = was if is_same else await self._marks(case, comparison, judged=not (remedy or has_newly_failed))
        if not (remedy or self.settings.plan or have_comparable_costs(before, case)):
            was.withhold("cost", "a price for each model")
            now.withhold("cost", "a price for each model")
        for name in now.values:
            if was.values[name] is None or now.values[name] is None:
                self._remedies[id, name] = remedy or was.remedies.get(name) or now.remedies.get(name, "")
        if remedy and not remedy_for(comparison):
            comparison = attrs.evolve(other, reason=f"the other arm {other.reason}")
        fault = was.fault if has_newly_failed else now.fault or was.fault
        return Trial(
            session_id=family[0].info.id,
            trial_id=id,
            outcome=comparison.outcome,
            diverged_at=comparison.diverged_at,
            reason="; ".join(filter(None, [comparison.reason, fault])) or None,
            scores=now.values,
            baseline_scores=was.values,
            against_id=against_id,
            assumed=sum(each.what == "assumed" for each in departures(case.events)),
            spent=spent,
        )

    async def _try(
        self, workflow: Workflow[Any], settings: Settings, id: str, family: list[StoredLog], baseline: Case
    ) -> tuple[Case, Comparison, Usage]:
        log = await self.bench.run(workflow, settings, id, family)
        try:
            case = case_of(self.workflow, log, settings.until)
        except CannotResume:  # The other arm's state does not fit today's type.
            case = case_of(workflow, log, settings.until)
        comparison = compare(baseline, case, workflow.style)
        usages = [each.spent for each in departures(log.events)]
        if settings.plan and comparison.outcome == "changed":
            rest = baseline.events[comparison.diverged_at or 0 :]
            usages = [getattr(event.payload, "usage", None) for event in rest] * settings.repeat
        return case, comparison, sum(filter(None, usages), Usage())

    async def _marks(self, case: Case, comparison: Comparison, *, judged: bool) -> Marks:
        if self.settings.plan or remedy_for(comparison):
            return Marks(dict.fromkeys([*self.scores, *COSTS]))
        return await marks_of(self.scores, case, self.bench, self.id, judged=judged)

    def _report(self) -> BacktestReport:
        trials, plan = [trial for _, trial in sorted(self._trials.items())], self.settings.plan
        judged = {name for name, score in self.scores.items() if isinstance(score, Judge)}
        names = [] if plan else [*self.scores, *COSTS]
        return BacktestReport(
            id=self.id,
            workflow=self.workflow.name,
            trials=trials,
            scores={
                name: summary_of(name, trials, self._newly_failed, self._remedies, model_judged=name in judged)
                for name in names
            },
            spent=sum((trial.spent for trial in trials), Usage()) if plan else self.bench.purse.spent,
            unreadable=self._baselines.unreadable,
            plan=plan,
        )
