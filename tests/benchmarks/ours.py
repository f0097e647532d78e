"""The workloads on Open Scaffold, for each kind of state and of work."""

import asyncio
import time
from dataclasses import dataclass, field

from pyrsistent import PVector, pvector

from open_scaffold import agent, append, open_runtime, phase, run, step, workflow
from open_scaffold.providers import FunctionProvider
from tests.benchmarks.work import OPENING, STEPS_EACH, message


@dataclass
class Listed:
    messages: list[str] = field(default_factory=list)
    last: str = ""


@dataclass
class Persistent:
    messages: PVector[str] = field(default_factory=pvector)
    last: str = ""


def _pydantic():
    import pydantic

    return pydantic.create_model("Model", messages=(list[str], []), last=(str, ""))()


STATES = {"dict": lambda: {"messages": []}, "dataclass": Listed, "pydantic": _pydantic, "pvector": Persistent}


async def speak(*_):
    return message()


def count(state):
    return len(state["messages"] if isinstance(state, dict) else state.messages)


def speaker(work, update, speak=speak):
    if work == "agent":
        return agent("speak", model="bench:m", prompt=lambda *_: f"Say more. {time.perf_counter_ns()}", update=update)
    return step("speak", run=speak, output=str, update=update)


def flow(state, **settings):
    phases = {"talk": phase(next="done", **settings), "done": phase.terminal()}
    return workflow("bench", initial_state=state, max_steps=None, phases=phases)


def loop(steps, state="dict", work="step", speak=speak):
    return flow(STATES[state](), run=speaker(work, append("messages"), speak), until=lambda s: count(s) >= steps)


def talking(turns):
    talker = agent("speak", model="bench:m", prompt=lambda s: OPENING + s["messages"], transcript=append("messages"))
    return flow({"messages": []}, run=talker, until=lambda s: count(s) >= turns)


def runtime_on(database, model=speak, **settings):
    return open_runtime(database=database, providers={"bench": FunctionProvider(model)}, **settings)


async def scaffold(workload, n, database, state="dict", work="step"):
    steps = STEPS_EACH if workload == "many" else n
    if workload == "fanout":
        built = flow(STATES[state](), run=speaker(work, append("messages")), for_each=lambda _: range(n), parallel=n)
    elif workload == "chat":
        built = talking(steps)
    else:
        built = loop(steps, state, work)
    async with runtime_on(database) as runtime:
        began = time.perf_counter()
        results = await asyncio.gather(*(run(built, runtime=runtime) for _ in range(n if workload == "many" else 1)))
        took = time.perf_counter() - began
    assert {count(result.state) for result in results} == {steps}
    return took
