"""The workloads on each peer, and on bare sqlite3. Each has every step on disk before the next begins."""

import asyncio
import operator
import sqlite3
import time
from contextlib import closing
from typing import Annotated, TypedDict

from tests.benchmarks.work import OPENING, STEPS_EACH, message, on_postgres, reply


async def floor(workload, n, db):
    """Bare sqlite3, one flushed commit a step: the limit for a single session."""
    con = sqlite3.connect(db, isolation_level=None)
    con.executescript("pragma journal_mode=wal; pragma synchronous=full; create table e(i integer primary key, b)")
    commits, rows = {"loop": (n, 1), "chat": (n, 1), "many": (STEPS_EACH, n), "fanout": (1, n)}[workload]
    began = time.perf_counter()
    for _ in range(commits):
        con.execute("begin")
        con.executemany("insert into e(b) values (?)", [(message(),) for _ in range(rows)])
        con.execute("commit")
    took = time.perf_counter() - began
    con.close()
    return took


async def langgraph(workload, n, db, delta=False):
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Send

    if on_postgres(db):
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver as Saver
    else:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver as Saver

    reducer = DeltaChannel(lambda old, writes: old + [m for w in writes for m in w]) if delta else operator.add

    class State(TypedDict):
        messages: Annotated[list, reducer]

    steps = STEPS_EACH if workload == "many" else n

    async def speak(state):
        return {"messages": [reply(OPENING + state["messages"]) if workload == "chat" else message()]}

    async def again(state):
        return END if len(state["messages"]) >= steps else "speak"

    graph = StateGraph(State)
    graph.add_node("speak", speak)
    if workload == "fanout":
        graph.add_conditional_edges(START, lambda s: [Send("speak", {"messages": []}) for _ in range(n)])
    else:
        graph.add_edge(START, "speak")
        graph.add_conditional_edges("speak", again)
    async with Saver.from_conn_string(db) as saver:
        await saver.setup()
        app = graph.compile(checkpointer=saver)

        async def one(i):
            config = {"configurable": {"thread_id": str(i)}, "recursion_limit": steps + 10}
            out = await app.ainvoke({"messages": []}, config, durability="sync")
            assert len(out["messages"]) == steps

        began = time.perf_counter()
        await asyncio.gather(*map(one, range(n if workload == "many" else 1)))
        return time.perf_counter() - began


async def langgraph_delta(workload, n, db):
    return await langgraph(workload, n, db, delta=True)


async def dbos(workload, n, db):
    from dbos import DBOS

    if not on_postgres(db):
        with closing(sqlite3.connect(db)) as con:
            con.execute("pragma journal_mode=wal")  # its faster setting; the default is a rollback journal
        db = f"sqlite:///{db}"
    DBOS(config={"name": "bench", "system_database_url": db, "log_level": "ERROR"})
    steps = STEPS_EACH if workload == "many" else n

    @DBOS.step()
    async def speak():
        return message()

    @DBOS.step()
    async def answer(history):
        return reply(history)

    @DBOS.workflow()
    async def flow():
        if workload == "chat":
            history = [*OPENING]
            while len(history) <= steps:
                history.append(await answer(history))
            return len(history) - 1
        if workload == "fanout":
            return len(await asyncio.gather(*(speak() for _ in range(n))))
        return len([await speak() for _ in range(steps)])

    DBOS.launch()
    began = time.perf_counter()
    counts = await asyncio.gather(*(flow() for _ in range(n if workload == "many" else 1)))
    took = time.perf_counter() - began
    assert set(counts) == {steps}
    return took


async def unhinged(workload, n, db):
    """It logs only results, and commits on the event loop."""
    from unhinged import AsyncUnhinged

    app = AsyncUnhinged(db)
    app.create_queue()
    steps, sessions = (STEPS_EACH, n) if workload == "many" else (n, 1)
    counts = []

    @app.register_task("flow")
    async def flow(params, ctx):
        history = []
        speak = (lambda: reply(OPENING + history)) if workload == "chat" else message
        if workload == "fanout":
            history += await asyncio.gather(*(ctx.step(f"speak{item}", speak) for item in range(n)))
        while len(history) < steps:
            history.append(await ctx.step("speak", speak))
        counts.append(len(history))

    began = time.perf_counter()
    for _ in range(sessions):
        app.spawn("flow")
    await app.work_batch(batch_size=sessions)
    took = time.perf_counter() - began
    assert counts == [steps] * sessions
    return took


async def burr(workload, n, db):
    from burr.core import ApplicationBuilder, action, default, expr
    from burr.core.persistence import SQLLitePersister

    @action(reads=["messages", "n"], writes=["messages", "n"])
    def speak(state):
        return state.append(messages=message()).update(n=state["n"] + 1)

    @action(reads=[], writes=[])
    def done(state):
        return state

    persister = SQLLitePersister(db_path=db, table_name="state")
    persister.connection.execute("pragma journal_mode=wal")
    persister.initialize()
    app = (
        ApplicationBuilder()
        .with_actions(speak=speak, done=done)
        .with_transitions(("speak", "done", expr(f"n >= {n}")), ("speak", "speak", default))
        .with_state(messages=[], n=0)
        .with_entrypoint("speak")
        .with_identifiers(app_id="a", partition_key="p")
        .with_state_persister(persister)
        .build()
    )
    began = time.perf_counter()
    *_, state = app.run(halt_after=["done"])
    took = time.perf_counter() - began
    assert len(state["messages"]) == n
    return took
