"""A trial's model turns, steps and tools. Each gets its logged result, or runs with leave, or stops the trial."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

import attrs
import msgspec
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import Agent, return_type
from open_scaffold.domain.errors import (
    ProviderError,
    ScaffoldError,
    ToolError,
)
from open_scaffold.domain.messages import Reply
from open_scaffold.domain.state import from_json
from open_scaffold.domain.usage import Usage, usage_of
from open_scaffold.engine.backtest.guide import TrialGuide
from open_scaffold.engine.backtest.memory import (
    Entry,
    Key,
    Unfinished,
    conversation_key,
    next_turn_key,
    provider_of,
    shown,
    step_key,
    tool_key,
)
from open_scaffold.engine.backtest.races import signature_of, wait_for_branches
from open_scaffold.engine.backtest.settings import Settings
from open_scaffold.engine.calls.agents import run_turn
from open_scaffold.engine.calls.children import run_child
from open_scaffold.engine.calls.kinds import KINDS
from open_scaffold.engine.calls.steps import run_step
from open_scaffold.engine.calls.tools import bind, kept_values, run_tool, tools_of
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.decisions import Decision, WorkKind
from open_scaffold.engine.machine.open_calls import AgentCall, Call, ChildCall, StepCall, ToolRun
from open_scaffold.engine.models.turns import Send, Turn

_HOST_TOOL_OPTIONS = {"tools", "mcp_servers", "web_search_options", "plugins", "builtin_tools", "native_tools"}


def guarded_kinds(guide: TrialGuide) -> dict[str, WorkKind]:
    runs: dict[str, Callable[..., Any]] = {"step": _step, "tool": _tool, "agent": _agent, "subflow": _child}
    return {
        name: attrs.evolve(kind, run=partial(_in_turn, guide, runs[name])) if name in runs else kind
        for name, kind in KINDS.items()
    }


async def _in_turn(
    guide: TrialGuide, run: Callable[..., Awaitable[Decision]], session: Session, call: Call
) -> Decision:
    decision, function = await run(guide, session, call), session.functions.get(call.owner or "")
    if decision.error is not None and function and (signature := signature_of(session.cursor, call)):
        await wait_for_branches(session, function, guide.race_of(session, function.id), signature)
    return decision


async def _child(guide: TrialGuide, session: Session, call: ChildCall) -> Decision:
    """Its own calls are judged one by one. If the baseline never heard of its end, neither does the trial."""
    decision = await run_child(session, call)
    unfinished = guide.tracks[session.id].memory.open_children.get(guide.counterpart(session, call))
    if unfinished is not None and isinstance(decision.payload, ev.ChildCompleted | ev.ChildFailed):
        await guide.hold(session, call.id, unfinished)
    return decision


async def complete(guide: TrialGuide, send: Send, turn: Turn) -> Reply:
    """The first link of a trial's chain for model turns."""
    track = guide.tracks[turn.session_id]
    session, memory, request = track.session, track.memory, turn.request
    call = session.cursor.calls[turn.call]
    assert isinstance(call, AgentCall)
    at = ids.turn(call.id, call.turn)
    turn.key, place = session.resources.models.recordings.key_of(request, turn.known), (*track.path, at)
    await guide.hold_if_over(session, call.id)
    await turn.admit()
    if request.agent not in guide.settings.resample:
        replies, failures = memory.entries.get(("turn", turn.key), {}), memory.entries.get(("failure", turn.key), {})
        # A failure that the same turn got over, or was about to try again after, is not met again.
        has_failed = place in failures and place not in replies
        entry = memory.unfinished(conversation_key(session.cursor, call), place) if has_failed else None
        entry = entry or memory.find(("failure" if has_failed else "turn", turn.key), place)
        entry = entry or memory.find(("failure", turn.key), place)
        if entry is None and memory.has_conversations:
            entry = memory.find(conversation_key(session.cursor, call), place)
            entry = entry or memory.unfinished(next_turn_key(call), place)
        if entry is None and (signature := signature_of(session.cursor, call)):
            entry = memory.unfinished(("call", signature), place)
        if entry is not None:
            return await _logged_reply(guide, session, turn, entry.result)
    if guide.settings.plan:
        guide.stop_short(session, at, "model", f"agent {request.agent!r} would be called")
    elif request.agent not in guide.settings.allow and _acts(session, turn, memory.acting):
        guide.stop_short(
            session, at, "blocked", f"would call agent {request.agent!r}, whose model runs tools by itself"
        )
    elif not await guide.purse.admit():
        guide.stop_short(
            session, at, "blocked", f"would call agent {request.agent!r}, but the backtest's budget is spent"
        )
    else:
        return await _live_reply(guide, session, at, send, turn)
    return await guide.hold(session, call.id)


async def _logged_reply(guide: TrialGuide, session: Session, turn: Turn, logged: Any) -> Reply:
    match logged:
        case Unfinished():
            turn.stream.finish(logged.streamed)
            await guide.hold(session, turn.call, logged)
        case ev.AgentCompacted():
            guide.tracks[session.id].summaries[turn.call] = logged
            return Reply(logged.summary, usage=logged.usage, model=logged.model)
        case ev.AgentReplied():
            reply = Reply(logged.text, logged.tool_calls, logged.usage, logged.provider_data, model=logged.model)
        case ev.AgentCompleted():
            text = logged.output if logged.text is None else logged.text
            reply = Reply(text, [], logged.usage, logged.provider_data, model=logged.model)
        case _:
            cause = logged.error.get("cause", logged.error)
            raise ProviderError(
                logged.error["code"],
                cause["message"],
                retryable=logged.error["retryable"],
                details=cause.get("details"),
            )
    turn.stream.finish(reply.output)
    return reply


async def _live_reply(guide: TrialGuide, session: Session, at: str, send: Send, turn: Turn) -> Reply:
    spent = None
    turn.budgets = [*turn.budgets, *filter(None, [guide.purse.budget])]
    try:
        reply = await send(turn)
        spent = reply.usage
        return reply
    except ScaffoldError as error:
        spent = usage_of(error)
        guide.purse.note_failure(error)
        guide.clock.waits_until = guide.clock.now() + timedelta(days=1)  # `_agent` narrows this to the backoff.
        raise
    finally:
        guide.purse.settle(spent)
        guide.depart(session, at, "model", f"agent {turn.request.agent!r} was called", spent)


def _acts(session: Session, turn: Turn, acting: Collection[str]) -> bool:
    request, provider = turn.request, session.resources.models.providers.resolve(turn.request.model).value_or(None)
    options = {*request.options, *(request.options.get("extra_body") or ())}
    return bool(
        getattr(provider, "acts", False) or provider_of(request.model) in acting or options & _HOST_TOOL_OPTIONS
    )


async def _agent(guide: TrialGuide, session: Session, call: AgentCall) -> Decision:
    before = guide.clock.waits_until
    decision = await run_turn(session, call)
    if guide.clock.waits_until is not before:
        guide.clock.waits_until = getattr(decision.payload, "wake_at", before)
    logged = guide.tracks[session.id].summaries.pop(call.id, None)
    if logged and isinstance(made := decision.payload, ev.AgentCompacted) and made.tokens == logged.tokens:
        return Decision(replace(made, summary=logged.summary))  # It has been cut to size once already.
    return decision


async def _step(guide: TrialGuide, session: Session, call: StepCall) -> Decision:
    if call.owner is None and session.workflow.style == "function":
        with _paying(guide, session, call):
            return await run_step(session, call)  # The body of a durable function runs unasked.
    key = step_key(session.cursor, call, partial(guide.state_digest, session))
    if (logged := await _logged(guide, session, call, key)) is not None:
        result = replace(logged, call=call.id, item=call.item)
        return Decision(
            result, error=ScaffoldError.from_dict(result.error) if isinstance(result, ev.StepFailed) else None
        )
    await _get_leave(guide, session, call, session.decision_context().work(call).read_only)
    with _paying(guide, session, call):
        return await run_step(session, call, guide.settings.stand_ins.get(call.name))


@contextmanager
def _paying(guide: TrialGuide, session: Session, call: Call) -> Iterator[None]:
    """What a call that runs for real reports with `context().spend` counts towards the backtest's budget."""
    spending = guide.tracks[session.id].spent
    spending[call.id] = Usage()
    try:
        yield
    finally:
        if (spent := spending.pop(call.id)) != Usage():
            guide.purse.spent += spent
            guide.depart(session, call.id, "ran", f"{call.name!r} paid for something", spent)


async def _tool(guide: TrialGuide, session: Session, run: ToolRun) -> Decision:
    agent = session.decision_context().work(run)
    try:
        tools = await tools_of(session, agent, run)
    except Exception:  # Its server is down. The log may still have the result, and otherwise the tool is unknown.
        tools = {}
    tool = tools.get(run.name)
    if (
        tool is not None
        and tool.child is not None
        and run.name not in {*guide.settings.reuse, *guide.settings.stand_ins}
    ):
        return await run_tool(session, run, tools)  # A sub-agent's own calls are judged one by one.
    if (logged := await _logged(guide, session, run, tool_key(run))) is not None:
        with suppress(ScaffoldError, msgspec.DecodeError):
            return Decision(_for_todays_tool(session, agent, tool, replace(logged, call=run.id)))
    if tool is not None and _can_run(tools, run):
        await _get_leave(guide, session, run, tool.read_only)
        if stand_in := guide.settings.stand_ins.get(run.name):
            tools = {run.name: _standing_in(tool, stand_in)}
    with _paying(guide, session, run):
        return await run_tool(session, run, tools)


def _standing_in(tool: Tool, stand_in: Callable[..., Any]) -> Tool:
    """For a sub-agent, it takes the model's arguments as they are."""
    if tool.child is None:
        return attrs.evolve(tool, run=stand_in)
    return attrs.evolve(tool, run=stand_in, child=None, parse=dict)


def _can_run(tools: Mapping[str, Tool], run: ToolRun) -> bool:
    """Otherwise the model is only told of its mistake."""
    with suppress(ToolError):
        return bool(bind(tools, run.name, run.arguments))
    return False


def _for_todays_tool(session: Session, agent: Agent[Any], tool: Tool | None, result: ev.ToolResult) -> ev.ToolResult:
    """A tool that has gained an `update` or become final needs its value, where the log has only what the model saw."""
    updates, ends = (
        bool(tool and each and not result.is_error) for each in (tool and tool.update, tool and tool.final)
    )
    if tool is not None and ((updates and result.update is None) or (ends and result.final is None)):
        declared, value = return_type(tool.run), result.content
        if isinstance(value, str) and declared is not str and (declared is not Any or value[:1] in "[{"):
            value = from_json(msgspec.json.decode(value), declared)
        result = replace(result, **kept_values(session, agent, tool, value))
    return replace(result, update=result.update if updates else None, final=result.final if ends else None)


async def _logged(guide: TrialGuide, session: Session, call: Call, key: Key) -> Any:
    """The payload that ended this call in the baseline, if it may be used."""
    track, settings = guide.tracks[session.id], guide.settings
    place = (*track.path, call.id)
    await guide.hold_if_over(session, call.id)
    if call.inner:
        return None  # It has been running for real, and goes on.
    entry = None if call.name in settings.resample else track.memory.find(key, place)
    if entry is not None and _changed_inside(entry, settings):
        entry = None
    if entry is None and call.name in settings.reuse:
        entry = track.memory.find_by_name(call.name, place)
        entry = entry if entry and isinstance(entry.result, ev.ToolResult) == isinstance(call, ToolRun) else None
    if entry is None:
        return None
    if isinstance(entry.result, Unfinished):
        await guide.hold(session, call.id, entry.result)
    if entry.usage is not None:
        session.emit(Decision(ev.StepSpent(call.id, entry.usage), caused_by=call.event_id))
    return entry.result


def _changed_inside(entry: Entry, settings: Settings) -> str | None:
    """A call that it made, which is now to be made otherwise. To reuse its result would hide that."""
    names = (
        name
        for kind, name in entry.inside
        if name in settings.resample or (kind == "agent" and settings.model_of(name))
    )
    return min(names, default=None)


def _pays(guide: TrialGuide, session: Session, call: Call) -> bool:
    return any(entry.usage for entry in guide.tracks[session.id].memory.by_name.get(call.name, {}).values())


async def _get_leave(guide: TrialGuide, session: Session, call: Call, read_only: bool) -> None:
    """Returns only if the call may run."""
    settings, deed = guide.settings, shown(session.cursor, call)
    if not (read_only or call.name in settings.allow or call.name in settings.stand_ins):
        track = guide.tracks[session.id]
        logged = track.memory.by_name.get(call.name, {})
        earlier = logged.get((*track.path, call.id)) or next(iter(logged.values()), None)
        if earlier is None:
            before = "the baseline never did"
        elif earlier.shown != deed:
            before = f"it called {earlier.shown}"
        elif inner := _changed_inside(earlier, settings):
            before = f"it calls {inner!r}, which is to be run afresh"
        else:
            before = "resample names it" if call.name in settings.resample else "the baseline's was on another state"
        guide.stop_short(session, call.id, "blocked", f"would call {deed}; {before}")
    elif (
        guide.purse.budget is not None
        and guide.purse.budget.spent_by(guide.purse.spent)
        and _pays(guide, session, call)
    ):
        guide.stop_short(session, call.id, "blocked", f"would call {deed}, but the backtest's budget is spent")
    elif settings.plan:
        guide.stop_short(session, call.id, "ran", f"{deed} would run")
    elif not call.inner and not call.failures:
        guide.depart(session, call.id, "ran", f"{deed} ran")
    if guide.ending is not None:
        await guide.hold(session, call.id)
