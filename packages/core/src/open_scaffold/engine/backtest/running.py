"""A whole backtest: choose the baselines, check what can be checked for free, run the trials, and report."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import anyio
import attrs

from open_scaffold.concurrency.tasks import task_group
from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import (
    CannotResume,
    InvalidInput,
    ScaffoldError,
    describe,
    suggest,
)
from open_scaffold.domain.session import ENDED
from open_scaffold.domain.usage import Usage
from open_scaffold.domain.values import plain
from open_scaffold.engine.backtest import records
from open_scaffold.engine.backtest.comparing import Comparison, compare, departures
from open_scaffold.engine.backtest.logs import Case, StoredLog, case_of, copy_family, read_family, read_log
from open_scaffold.engine.backtest.reports import COSTS, BacktestReport, Trial, summary_of
from open_scaffold.engine.backtest.scores import Judge, Score, value_of, verdict_of
from open_scaffold.engine.backtest.settings import Settings
from open_scaffold.engine.backtest.trials import Bench

DEFAULT_SESSIONS = 100
_UNREADABLE = (ScaffoldError, LookupError, ValueError, TypeError, AssertionError)

Selection = Sequence[str] | Mapping[str, Any] | None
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
    _unreadable: dict[str, str] = attrs.field(factory=dict, init=False)
    _logged_names: dict[str, set[str]] = attrs.field(factory=lambda: {"agents": set(), "others": set()}, init=False)
    _trials: dict[tuple[int, int], Trial] = attrs.field(factory=dict, init=False)
    _newly_failed: set[str] = attrs.field(factory=set, init=False)

    async def run(self, selection: Selection) -> BacktestReport:
        workflows, into = [self.workflow, *filter(None, [self.against])], self.bench.into.log
        chosen = plain(selection, "sessions")
        code = await anyio.to_thread.run_sync(records.fingerprint, workflows, self.settings, chosen)
        record = await records.unfinished(into, code)
        try:
            session_ids = record.cursor.input if record else await self._select(selection)
            await self._for_each(session_ids, self._check_baseline)
            if len(self._unreadable) == len(session_ids):
                raise InvalidInput(
                    f"None of the sessions can be used. The first: {next(iter(self._unreadable.values()))}"
                )
            self.settings.check_names(workflows, self._logged_names)
            if record is not None:
                await self._count_spent(record.info.id)
            record = record or await records.begin(into, self.workflow.name, code, session_ids)
            self.id = record.info.id
            await self._for_each(session_ids, partial(self._try_session, len(session_ids) - len(self._unreadable)))
            await records.finish(record, report := self._report())
            return report
        finally:
            if record is not None:
                await record.release()

    async def _select(self, selection: Selection) -> list[str]:
        sessions, name = self.bench.source.sessions, self.workflow.name
        if selection is None or isinstance(selection, Mapping):
            statuses = [*ENDED, *(["waiting"] if self.workflow.style == "chat" else [])]  # A chat never ends.
            filters: dict[str, Any] = {
                "workflow": name,
                "status": statuses,
                "limit": DEFAULT_SESSIONS,
                **(selection or {}),
            }
            if unknown := sorted(filters.keys() - (known := inspect.signature(sessions.list).parameters.keys())):
                raise InvalidInput(
                    f"sessions takes the filters of list, and {unknown[0]!r} is none. {suggest(unknown[0], known)}"
                )
            selection = [info.id for info in await sessions.list(**filters)]
        if not selection:
            fix = "Check the database, and sessions=: by default only those that have ended count."
            raise InvalidInput(f"No session of {name!r} matches. {fix}")
        return list(dict.fromkeys(selection))

    async def _for_each(self, session_ids: Sequence[str], work: Callable[[int, str], Awaitable[None]]) -> None:
        """Only `concurrency` sessions are in memory at once."""
        numbered = enumerate(session_ids)

        async def take_turns() -> None:
            for number, id in numbered:
                if id not in self._unreadable:
                    await work(number, id)

        async with task_group() as tasks:
            for task in [tasks.start_soon(take_turns) for _ in range(self.concurrency)]:
                await task.wait()

    async def _check_baseline(self, number: int, id: str) -> None:
        """Before any model is paid, every score is tried on every baseline."""
        try:
            family = await read_family(self.bench.source.log, id)
            if family[0].info.workflow != self.workflow.name:
                raise InvalidInput(f"Session {id} runs {family[0].info.workflow!r}, not {self.workflow.name!r}.")
            case = case_of(self.workflow, family[0], self.settings.until)
        except _UNREADABLE as error:
            self._unreadable[id] = describe(error)
            return
        for event in (event for member in family for event in member.events):
            if isinstance(payload := event.payload, ev.AgentStarted):
                self._logged_names["agents"].add(payload.agent)
            elif isinstance(payload, ev.StepStarted | ev.ToolCalled):
                self._logged_names["others"].add(payload.step if isinstance(payload, ev.StepStarted) else payload.tool)
        for name, score in self.scores.items():
            try:
                if not isinstance(score, Judge) and self.against is None:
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
                self.bench.purse.spent += departed.spent or Usage()

    async def _try_session(self, total: int, number: int, id: str) -> None:
        settings = self.settings
        try:
            family = await read_family(self.bench.source.log, id)
        except _UNREADABLE as error:
            self._unreadable[id] = describe(error)
            return
        if not settings.plan:
            await copy_family(self.bench.into.log, family)
        baseline = case_of(self.workflow, family[0], settings.until)
        scored = None if self.against else await self._scored(baseline)
        for repeat in range(1 if settings.plan else settings.repeat):
            trial_id, before = f"{self.id}-{number}-{repeat}", baseline
            case, comparison, spent = await self._try(self.workflow, settings, trial_id, family, baseline)
            against_id, other = None, Comparison("same")
            if self.against is not None:
                against_id = f"{trial_id}-against"
                before, other, more = await self._try(
                    self.against, attrs.evolve(settings, model=None), against_id, family, baseline
                )
                spent, scored = spent + more, await self._scored(before, other)
            assert scored is not None
            scores, fault = (
                scored
                if comparison.outcome == "same" and self.against is None
                else await self._scored(case, comparison)
            )
            if other.outcome in ("blocked", "unanswered") and comparison.outcome not in ("blocked", "unanswered"):
                comparison = attrs.evolve(other, reason=f"the other arm {other.reason}")
            if case.status == "failed" and before.status != "failed":
                self._newly_failed.add(trial_id)
            self._trials[number, repeat] = Trial(
                session_id=id,
                trial_id=trial_id,
                outcome=comparison.outcome,
                diverged_at=comparison.diverged_at,
                reason=" ".join(filter(None, [comparison.reason, fault or scored[1]])) or None,
                scores=scores,
                baseline_scores=scored[0],
                against_id=against_id,
                assumed=sum(each.what == "assumed" for each in departures(case.events)),
                spent=spent,
            )
            if self.on_progress is not None:
                self.on_progress(len(self._trials), total * (1 if settings.plan else settings.repeat))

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

    async def _scored(
        self, case: Case, comparison: Comparison | None = None
    ) -> tuple[dict[str, float | None], str | None]:
        """The scores, and why one of them could not be given."""
        scores: dict[str, float | None] = dict.fromkeys([*self.scores, *COSTS])
        if self.settings.plan or (comparison and comparison.outcome in ("blocked", "unanswered")):
            return scores, None
        fault = None
        for name, score in self.scores.items():
            try:
                scores[name] = await (
                    verdict_of(name, score, case, self.bench, self.id)
                    if isinstance(score, Judge)
                    else value_of(name, score, case)
                )
            except InvalidInput as error:
                fault = fault or error.message
        return scores | {"cost": case.usage.usd or 0.0, "tokens": float(case.usage.tokens)}, fault

    def _report(self) -> BacktestReport:
        trials, plan = [trial for _, trial in sorted(self._trials.items())], self.settings.plan
        judged = {name for name, score in self.scores.items() if isinstance(score, Judge)}
        names = [] if plan else [*self.scores, *COSTS]
        return BacktestReport(
            id=self.id,
            workflow=self.workflow.name,
            trials=trials,
            scores={name: summary_of(name, trials, self._newly_failed, model_judged=name in judged) for name in names},
            spent=sum((trial.spent for trial in trials), Usage()) if plan else self.bench.purse.spent,
            unreadable=self._unreadable,
            plan=plan,
        )
