"""Small parts that many tests build workflows from."""

from dataclasses import dataclass, field

from open_scaffold import agent, append, assign, human, open_runtime, phase, step, workflow
from open_scaffold.providers import FunctionProvider


@dataclass
class Post:
    topic: str = ""
    text: str = ""
    approved: bool = False
    notes: list[str] = field(default_factory=list)


writer = agent(
    "writer", model="fake:m", state=Post, prompt=lambda post: f"Write about {post.topic}.", update=assign("text")
)

blog = workflow(
    "blog",
    initial_state=Post(),
    start=assign("topic"),
    phases={
        "write": phase(run=writer, next="review"),
        "review": phase(
            human=human.approval("Publish?"),
            on_response=assign("approved"),
            next=lambda post: "done" if post.approved else "write",
        ),
        "done": phase.terminal(),
    },
)


def one_phase(initial_state=None, *, name="flow", flow=None, **settings):
    """A workflow of one phase. `flow` holds further arguments for `workflow`."""
    phases = {"work": phase(**{"next": "done", **settings}), "done": phase.terminal()}
    return workflow(
        name, initial_state={"out": []} if initial_state is None else initial_state, phases=phases, **flow or {}
    )


def collect(run, name="collect", **settings):
    """A step whose output is appended to the state's `out`."""
    return step(name, run=run, update=append("out"), **settings)


def scripted(model=lambda request: f"On: {request.prompt}", database=":memory:", **settings):
    """A runtime whose `fake:` models are answered by `model`."""
    return open_runtime(database=database, providers={"fake": FunctionProvider(model)}, **settings)


async def names(runtime, session_id):
    return [event.name for event in await runtime.sessions.events(session_id)]


async def payloads(runtime, session_id, name):
    return [event.payload for event in await runtime.sessions.events(session_id) if event.name == name]
