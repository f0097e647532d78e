"""The samples that format 2 added, for `make.py`."""

from datetime import UTC, datetime

from open_scaffold import backtest, resume, run
from open_scaffold.providers import FunctionProvider
from tests.formats.flows_v2 import HANDBOOK, concierge, model, refund, report

PROVIDERS = {"later": FunctionProvider(model)}
MESSAGES = [["When is my room free?", HANDBOOK], *(f"And room {number}?" for number in range(7)), "And my bill?"]
FORKS = 18


async def converse(runtime, id, messages):
    for message in messages:
        await runtime.sessions.send(id, message, workflow="concierge")
        await runtime.advance(concierge, id)


async def write_sessions(runtime):
    sessions, flow = runtime.sessions, refund(lambda order: 140)
    await converse(runtime, "chat", MESSAGES)
    await run(flow, "A1", runtime=runtime, session_id="function")
    await sessions.signal("function", 5, name="fee")
    await resume(flow, "function", runtime=runtime)
    await sessions.start("refund", "A2", session_id="urgent", priority=5, start_at=datetime(2100, 1, 1, tzinfo=UTC))
    async with runtime.worker([flow]):  # It stores the schedule's mark.
        pass
    id = (await run(report, runtime=runtime, session_id="long-text")).session_id
    for number in range(FORKS):
        id = (await sessions.fork(id, patches=[{"op": "add", "path": "/forks/-", "value": number}])).id


async def write_files(runtime, folder):
    [last_fork] = await runtime.sessions.list(workflow="report", limit=1)
    for name, id in {"chat": "chat", "function": "function", "urgent": "urgent", "last-fork": last_fork.id}.items():
        await runtime.sessions.export(id, folder / f"{name}.jsonl")
    await backtest(concierge, runtime=runtime, into=folder / "backtest.db")
