"""Random workflows, with loops, fan-outs, questions, sleeps, failures, tools, checks and children.

Each attempt of a step or tool, each model turn and each check is a unit with a name of its own. A unit tells a ledger
when it runs, and puts its name into its result or error, so what ran can be compared with what a log says is finished.
What a unit does depends on the state alone: every run of a plan ends the same way.
A plan can be built at any version. The state counts its migrations, and a wrong count shows in the result.
"""

import json
import re
from dataclasses import dataclass, replace

import anyio
import msgspec
from hypothesis import strategies as st

from open_scaffold import (
    ProviderError,
    Rejected,
    Retry,
    agent,
    context,
    human,
    phase,
    step,
    subflow,
    tool,
    verify,
    workflow,
)
from open_scaffold import events as ev
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from open_scaffold_testing import check_every_prefix

MOMENT = 0.002
_RETRY = Retry(attempts=2, backoff=MOMENT)


@dataclass(frozen=True)
class Work:
    kind: str = "step"
    flaky: bool = False
    """The first attempt of the step, or of each tool, fails."""
    fails_on: int | None = None
    """The item that fails for good; 0 without a fan-out."""
    tools: tuple[str, ...] = ()
    """Each is "free", "approved", "denied", "updating", "final", or "delegating", which runs `child` as a sub-agent."""
    child: tuple["Stage", ...] = ()
    checked: bool = False
    """The agent's check makes a durable call, and rejects the first output."""


@dataclass(frozen=True)
class Stage:
    works: tuple[Work, ...] = ()
    items: int | None = None
    parallel: int = 1
    rounds: int = 1
    question: str | None = None
    sleeps: bool = False
    handler: str | None = None


EVERYTHING = (
    Stage((Work(flaky=True),), question="choice", sleeps=True),
    Stage((Work(fails_on=1),), items=3, parallel=2, handler="item"),
    Stage(
        (
            Work("agent", tools=("free", "approved", "denied")),
            Work("child", child=(Stage((Work(),), rounds=2, question="approval"),)),
        ),
        question="timeout",
    ),
    Stage((Work("child", child=(Stage((Work(),)), Stage((Work(fails_on=0),)))),), handler="route"),
)

_LONG_WORK = Work("child", child=(Stage((Work(),), rounds=4),))
_ASKS_TWICE = (Stage((Work("agent", tools=("approved", "denied")), Work())),)
FAMILY = (Stage((Work("child", child=_ASKS_TWICE),), items=2, parallel=2),)
"""Children side by side, each with open questions and work in flight at once."""
BUSY_FAMILY = (Stage((Work("child", child=(Stage((Work("agent", tools=("approved",)), _LONG_WORK)),)),)),)
"""A child that is still at work long after it has asked, so a pause and an answer can both find it running."""


def _delegating(*child, tools=("delegating",)):
    return Stage((Work("agent", tools=tools, child=child),))


ACTING = (
    Stage((Work("agent", tools=("updating", "final", "updating"), checked=True),)),
    Stage((Work("agent", fails_on=1, tools=("updating", "updating")),), items=2, parallel=2, handler="item"),
    _delegating(Stage((Work(fails_on=0),))),
)
THREE_DEEP = (_delegating(_delegating(_delegating(_delegating(tools=("approved",))))),)
SUBAGENTS = (_delegating(_delegating(tools=("approved", "updating")), tools=("delegating", "delegating")),)
"""Sub-agents side by side, each with an open question and work in flight at once."""


def random_acting_plan(random, depth=0):
    """Agents with tool updates, final tools, checks and sub-agents."""

    def acting(work):
        kinds = ["updating", "updating", "final", "approved", *["delegating"] * 2 * (depth < 2)]
        tools = tuple(random.choice(kinds) for _ in range(random.randint(1, 2 if depth else 3)))
        child = random_acting_plan(random, depth + 1) if "delegating" in tools else ()
        return Work("agent", work.flaky, work.fails_on, tools, child, random.choice([False, False, True]))

    stage = _random_stage(random, 2)
    return (replace(stage, works=tuple(map(acting, stage.works))),)


def random_family(random):
    """A fan-out of children that ask questions."""
    inner = replace(_random_stage(random, 1), question=random.choice(["approval", "choice"]))
    child = Work("child", child=random.choice([(inner,), (inner,), _ASKS_TWICE, FAMILY]))
    return (Stage((child,), items=random.randint(2, 3), parallel=random.randint(2, 3), handler="item"),)


def random_plan(random, depth=0):
    return tuple(_random_stage(random, depth) for _ in range(random.randint(1, 1 if depth else 3)))


def size(plan):
    """About how many calls and questions a run has. Checking every prefix costs the square of that."""

    def of(work):
        return 1 + len(work.tools) + 2 * work.checked + size(work.child) * (work.tools.count("delegating") or 1)

    return sum(stage.rounds * (1 + (stage.items or 1) * sum(map(of, stage.works))) for stage in plan)


plans = st.randoms(use_true_random=False).map(random_plan).filter(lambda plan: size(plan) <= 20)
acting_plans = st.randoms(use_true_random=False).map(random_acting_plan).filter(lambda plan: size(plan) <= 14)


def _random_stage(random, depth):
    works = tuple(_random_work(random, depth) for _ in range(random.choice([1, 1, 2] if depth else [1, 1, 2, 0])))
    items = random.choice([None, None, 2, 0] if depth else [None, 2, 3, 0]) if works else None
    handler = random.choice(["route", None] if items is None else ["item", "item", "route", None]) if works else None
    # With no on_item_error, how many items are launched before a failure is a matter of timing.
    safe = handler == "item" or not _can_fail(works)
    return Stage(
        works,
        items,
        parallel=random.choice([2, 1, 3]) if items and safe else 1,
        rounds=random.choice([1, 1, 2]) if not items else 1,
        question=random.choice([None, None, "approval", "choice", "timeout"] if works else ["approval", "timeout"]),
        sleeps=random.choice([False, False, True]),
        handler=handler,
    )


def _random_work(random, depth):
    kind = random.choice(["step", "agent", "child", "step"] if depth < 2 else ["step", "agent"])
    if kind == "child":
        return Work(kind, child=random_plan(random, depth + 1))
    tools = [random.choice(["free", "approved", "denied"]) for _ in range(random.randint(0, 2) * (kind == "agent"))]
    return Work(kind, random.choice([False, False, True]), random.choice([None, None, None, 0, 1]), tuple(tools))


def _can_fail(works):
    return any(work.fails_on is not None or any(_can_fail(stage.works) for stage in work.child) for work in works)


def build(plan, ledger, name="generated", version=1):
    """`ledger(unit, key)` is called as each unit runs. A model turn has no key."""

    def migrate(state, from_version):
        state["version"] += version - from_version

    phases = {f"p{index}": _phase(stage, index, len(plan), ledger, version) for index, stage in enumerate(plan)}
    return workflow(
        name,
        initial_state={"path": "", "log": [], "version": version},
        version=version,
        migrate=migrate,
        start=lambda path, draft: draft.update(path=path or ""),
        phases={**phases, f"p{len(plan)}": phase.terminal()},
    )


async def outcome(runtime, session_id):
    """What every run of a plan has in common, whichever version it ended under."""
    info, state = await runtime.sessions.get(session_id), await runtime.sessions.state(session_id)
    assert state is None or state["version"] == info.version, f"version {info.version} has the state {state}"
    return info.status, info.error and info.error["code"], state and state["log"]


def check_not_stuck(info):
    awaited = info.pending or info.wake_at or info.signals or (info.style, info.phase) == ("chat", "listen")
    assert info.status != "waiting" or awaited, f"{info.id} is waiting for nothing"


def providers(ledger):
    async def model(request):
        asked = json.loads(request.messages[0].text)
        results = [message.text for message in request.messages if message.role == "tool"]
        turn = 1 + sum(message.role == "assistant" for message in request.messages)
        unit = f"<{asked['name']} turn {turn}>"
        ledger(unit, None)
        await _dawdle(unit)
        if asked["tools"] and not results:
            calls = [ToolCall(kind, {"input": f"{asked['name']} tool {n}"}) for n, kind in enumerate(asked["tools"])]
            return Reply(unit, tool_calls=calls)
        if asked["fails"]:
            raise ProviderError("REFUSED", unit)
        return " ".join([unit, *results, *["again"] * (request.messages[-1].role == "user" and turn > 1)])

    return {"fake": FunctionProvider(model)}


def answer(request):
    """None leaves the question to its timeout."""
    if request.deadline is not None:
        return None
    return request.options[-1] if request.options else not request.prompt.startswith("Allow denied")


def _phase(stage, index, stages, ledger, version):
    name, following = f"p{index}", f"p{index + 1}"

    def note(value, draft, *item):
        draft["log"].append([name, str(value), draft["version"] - version])

    def route(error, draft):
        note(error.code, draft)
        return f"p{min(index + 2, stages)}"

    def prompt(state):
        return f"{state['path']}/{len(state['log'])}?"

    settings = {"next": following, "sleep": MOMENT if stage.sleeps else None}
    if stage.works:
        settings["run"] = [_work(work, f"w{number}", note, ledger, version) for number, work in enumerate(stage.works)]
    if stage.items is not None:
        settings |= {"for_each": lambda state: range(stage.items), "parallel": stage.parallel}
    if stage.handler == "item":
        settings["on_item_error"] = lambda error, draft, item: note(error.code, draft)
    if stage.handler == "route":
        settings["on_error"] = route
    if stage.question:
        questions = {
            "approval": human.approval(prompt),
            "choice": human.choice(prompt, ["left", "right"]),
            "timeout": human.freeform(prompt, timeout=MOMENT, default="nobody came"),
        }
        settings |= {"human": questions[stage.question], "on_response": note}
    if stage.rounds > 1:
        notes = stage.rounds * (len(stage.works) * (1 if stage.items is None else stage.items) + bool(stage.question))
        settings["until"] = lambda state: sum(where == name for where, *_ in state["log"]) >= notes
    return phase(**settings)


def _work(work, name, note, ledger, version):
    def named(state, item=0):
        return f"{state['path']}/{len(state['log'])}.{name}.{item}"

    async def attempt(name: str, fails=False):
        unit = f"<{name} attempt {context().attempt}>"
        ledger(unit, context().key)
        await _dawdle(unit)
        if fails or (work.flaky and context().attempt == 1):
            raise RuntimeError(unit)
        return unit

    async def run(state, item=0):
        return await attempt(named(state, item), item == work.fails_on)

    async def use(input: str) -> str:
        """Do a unit of work."""
        return await attempt(input)

    async def check(output):
        name = re.match("<(.*?)>", output)[1].replace(" attempt", " try")
        await context().call(attempt, f"{name} check", retry=_RETRY)
        if not output.endswith("again"):
            raise Rejected("Once more.")

    def offered(kind):
        if kind == "delegating":
            return tool(build(work.child, ledger, name, version), name=kind, result=lambda child: _told(child["log"]))
        update = (lambda result, draft: draft["log"].append(["tool", result, 0])) if kind == "updating" else None
        asks = kind in ("approved", "denied")
        return tool(use, name=kind, approval=asks, retry=_RETRY, update=update, final=kind == "final")

    def prompt(state, item=0):
        return json.dumps({"name": named(state, item), "tools": work.tools, "fails": item == work.fails_on})

    def note_child(child, draft, *item):
        note([child["log"], child["version"] - version], draft)

    if work.kind == "step":
        return step(name, run=run, update=note, retry=_RETRY if work.flaky else None)
    if work.kind == "child":
        return subflow(build(work.child, ledger, name, version), input=named, update=note_child)
    tools = [offered(kind) for kind in sorted(set(work.tools))]
    return agent(name, model="fake:m", prompt=prompt, tools=tools, update=note, check=check if work.checked else None)


def _told(log):
    """A sub-agent's units are found in its own log, so they are disguised in its parent's."""
    return json.dumps(log).replace("<", "(").replace(">", ")")


async def _dawdle(unit):
    """So that work side by side finishes out of order."""
    for _ in range(sum(unit.encode()) % 4):
        await anyio.lowlevel.checkpoint()


_ENDS_OF_UNITS = ("completed", "replied", "result", "retried", "failed")


async def finished_units(runtime, session_id, stop=None):
    """The units whose result is among a session's first `stop` events, or those that it has heard of in a child."""
    units, children, heard = [], {}, {}
    for event in await runtime.sessions.events(session_id, 0, stop):
        payload, (kind, _, verb) = event.payload, event.name.partition(":")
        repeats_a_unit = getattr(payload, "after", None) or getattr(payload, "tool", None) == "delegating"
        if kind in ("step", "agent", "tool") and verb in _ENDS_OF_UNITS and not repeats_a_unit:
            units += re.findall("<.*?>", msgspec.json.encode(payload).decode())[:1]
        elif isinstance(payload, ev.ChildStarted):
            children[payload.call] = payload.session_id
        elif isinstance(payload, ev.ChildCompleted | ev.ChildFailed):
            heard[payload.call] = None
        elif getattr(payload, "child_position", None) is not None:
            heard[payload.call.partition("/")[0]] = payload.child_position
    existing = {info.id for info in await runtime.sessions.list(parent=session_id)} if children else ()
    for call, child in children.items():
        if child in existing:
            units += await finished_units(runtime, child, None if stop is None else heard.get(call, 0))
    return units


async def check_plan(plan, open_with):
    """Every prefix ends like the whole run, and runs just the units that it lacks. The logs verify.

    `open_with(providers=)` opens the runtime, on any store. Give it a ManualClock.
    """
    entries = []

    def ledger(unit, key):
        entries.append(unit)

    def note_resumes(session_id, events):
        entries.extend(session_id for event in events if event.name == "workflow:resumed")

    async with open_with(providers=providers(ledger)) as runtime:
        runtime.bus.subscribe(None, note_resumes)
        forks = await check_every_prefix(build(plan, ledger), runtime=runtime, answers=answer)
        original = forks[0].forked_from
        ran = {id: [] for id in (original, *(fork.id for fork in forks))}
        current = ran[original]
        for entry in entries:
            current = ran.get(entry, current)
            current += [entry] if entry.startswith("<") else []
        assert sorted(ran[original]) == sorted(set(await finished_units(runtime, original)))
        for fork in forks:
            missing = set(ran[original]) - set(await finished_units(runtime, original, fork.forked_at))
            assert sorted(ran[fork.id]) == sorted(missing), f"at position {fork.forked_at}"
        for info in await runtime.sessions.list(status="waiting"):
            check_not_stuck(info)
        entries.clear()
        for id in (original, forks[len(forks) // 2].id):
            assert (await verify(build(plan, ledger), id, runtime=runtime)).difference is None
        assert entries == []
