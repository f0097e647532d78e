"""Running one trial, on resources that keep it from the outside world."""

from __future__ import annotations

import builtins
import copy
from contextlib import closing
from functools import partial
from typing import Any, NoReturn

import attrs
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import (
    InvalidInput,
    ScaffoldError,
    StoreError,
)
from open_scaffold.domain.session import ENDED, SessionInfo
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.backtest.guide import STOPPED_SHORT, LeapingClock, TrialGuide
from open_scaffold.engine.backtest.logs import StoredLog, read_log
from open_scaffold.engine.backtest.settings import Purse, Settings
from open_scaffold.engine.backtest.work import complete, guarded_kinds
from open_scaffold.engine.live.resources import Resources
from open_scaffold.engine.live.session import RunPolicy, RunRequest
from open_scaffold.engine.log.inbox import abort_abandoned
from open_scaffold.engine.log.journal import Journal, Log
from open_scaffold.engine.log.new_sessions import new_journal
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.run.effect import interpret
from open_scaffold.services.results import unwrap


def _read(name: str) -> Any:
    def read(self: ReadOnlySessions, id: str, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self._holding(id), name)(id, *arguments, **keywords)

    return read


class ReadOnlySessions(Sessions):
    """What `context().sessions` gives in a trial. It reads the real sessions, and the trial's own."""

    def __init__(self, own: Log, source: Sessions, guide: TrialGuide) -> None:
        super().__init__(own)
        self._own, self._source, self._guide = Sessions(own), source, guide

    def _holding(self, id: str | None) -> Sessions:
        return self._own if id in self._guide.tracks else self._source

    async def list(self, **filters: Any) -> builtins.list[SessionInfo]:
        return await self._holding(filters.get("parent")).list(**filters)

    get, events, state, prompt = (_read(name) for name in ("get", "events", "state", "prompt"))
    follow, wait_for = _read("follow"), _read("wait_for")

    async def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise InvalidInput("A backtest's trial may read sessions, but not start, steer or remove any.")

    start = resume = respond = signal = send = cancel_round = pause = abort = _refuse
    fork = delete = erase = prune = export = import_ = _refuse


@attrs.frozen
class Bench:
    """What all of a backtest's trials share."""

    source: Resources
    into: Resources
    purse: Purse
    keeps_recordings: bool
    """Whether live replies go to the source's recorder, which they may only where that is a folder in `auto` mode."""
    judging: set[str] = attrs.field(factory=set)

    async def run(self, workflow: Workflow[Any], settings: Settings, id: str, family: list[StoredLog]) -> StoredLog:
        """Run a trial to its end, or on from where it was killed. Gives its log."""
        log = self.into.log
        info = (await log.store.get(id)).value_or(None) or await self._create(id, family[0])
        if info.status not in ENDED:
            policy = RunPolicy(must_exist=True)
            granted = next((each for each in map(_granted, reversed(family[0].events)) if each), None)
            request = RunRequest(workflow=workflow, session_id=id, budget=granted, policy=policy)
            with closing(TrialGuide(family, settings, self.purse, LeapingClock(self.source.log.clock))) as guide:
                outcome = await interpret(self._resources(guide), request)
            if (await log.store.get(id)).map(lambda info: info.status).value_or(None) not in ENDED:
                if isinstance(error := outcome.swap().value_or(None), StoreError):
                    raise error
                await self._end(id, error)
        trial = await read_log(log, unwrap(await log.store.get(id)))
        if any(isinstance(event.payload, ev.ChildStarted) for event in trial.events):
            await self._end_children(id)
        return trial

    async def _end_children(self, id: str) -> None:
        """A session that fails leaves its children waiting for a resume, which a trial never gets."""
        for child in await self.into.sessions.list(parent=id):
            if child.status not in ENDED:
                await abort_abandoned(self.into.log, [child.id])
            await self._end_children(child.id)

    async def _create(self, id: str, baseline: StoredLog) -> SessionInfo:
        started = replace(baseline.events[0].payload, parent=None, start_at=None, trial_of=baseline.info.id)
        journal = new_journal(self.into.log, baseline.info.workflow, id, baseline.info.metadata, Cursor())
        journal.emit(started)
        opening = [event.payload for event in baseline.events[1:3]]
        if opening and getattr(opening[-1], "source", None) == "fork":  # It began from a state that its caller chose.
            for payload in opening:
                journal.emit(payload)
        unwrap(await self.into.log.store.create([new := journal.as_new_session("queued")]))
        return new.info

    def _resources(self, guide: TrialGuide) -> Resources:
        settings, log = guide.settings, attrs.evolve(self.into.log, clock=guide.clock)
        models = copy.copy(self.source.models)
        models.use(attrs.evolve(models.recordings, records=self.keeps_recordings and models.recordings.records))
        models.complete = partial(complete, guide, models.complete)
        return attrs.evolve(
            self.into,
            log=log,
            sessions=Sessions(log),
            sessions_for_calls=ReadOnlySessions(log, self.source.sessions, guide),
            kinds=guarded_kinds(guide),
            models=models,
            model=lambda agent: settings.model_of(agent) or self.source.model(agent),
            services=self.source.services,
            quiet_time=self.source.quiet_time,
            guide=guide,
        )

    async def _end(self, id: str, error: ScaffoldError | None) -> None:
        """It waits for what will never come, or today's code could not open it."""
        journal = await Journal.acquire(self.into.log, id)
        try:
            if error is not None:
                journal.emit(ev.WorkflowFailed(error.to_dict()))
            else:
                awaited = [*(each.prompt for each in journal.cursor.questions), *journal.cursor.awaited_signals]
                reason = f"waits for {', '.join(map(repr, awaited))}, which the baseline did not get"
                journal.emit(ev.WorkflowDeparted("unanswered", reason))
                journal.emit(ev.WorkflowAborted(STOPPED_SHORT))
            await journal.commit()
        finally:
            await journal.release()


def _granted(event: ev.Event) -> Budget | None:
    return event.payload.granted if isinstance(event.payload, ev.WorkflowConfigured) else None
