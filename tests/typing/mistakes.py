"""Checked by mypy and pyright, not run. Each ignore marks a mistake that both must catch, and nothing else is one."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, assert_type

from open_scaffold import (
    Agent,
    Message,
    Step,
    Workflow,
    agent,
    assign,
    context,
    durable,
    execute,
    phase,
    run,
    step,
    subflow,
    workflow,
)


@dataclass
class Brief:
    topic: str = ""


@dataclass
class Verdict:
    score: int = 0


@dataclass
class Post:
    text: str = ""
    scores: list[int] = field(default_factory=list)


@dataclass
class LongPost(Post):
    chapters: int = 0


def keep_text(text: str, post: Post) -> None: ...
def keep_verdict(verdict: Verdict, post: Post) -> None: ...
def keep_each(verdict: Verdict, post: Post, item: int) -> None: ...
def keep_dicts(messages: list[dict[str, Any]], post: Post) -> None: ...
def keep_messages(messages: list[Message], post: Post) -> None: ...
def begin(brief: Brief, post: Post) -> None: ...
def measure(post: Post) -> Verdict:
    return Verdict(len(post.text))


async def fetch(post: Post) -> Verdict:
    return measure(post)


@durable(version=2)
async def double(number: int) -> int:
    return 2 * number


judge = agent("judge", model="m:1", state=Post, output=Verdict, update=keep_verdict, transcript=keep_dicts)
briefer = agent("briefer", model="m:1", state=Brief, prompt=lambda brief: brief.topic)
judging = phase(run=judge, next="done")
blog = workflow("blog", initial_state=Post(), input=Brief, start=begin, agent=judge)

assert_type(judge, Agent[Post, Verdict])
assert_type(blog, Workflow[Post, Brief])
assert_type(step("s", run=measure, output=Verdict), Step[Post, Verdict])
any_output: list[Agent[Post]] = [judge, agent("a", model="m:1", update=keep_text)]
any_input: Workflow[Post] = blog
agent("a", model="m:1", output=Verdict, update=keep_each)
step("s", run=measure, update=keep_verdict)
step("s", run=fetch, update=keep_verdict)
step("s", run=fetch, update=lambda verdict, post: post.scores.append(verdict.score))
step("s", state=Post, run=lambda post: {"score": 1}, output=Verdict, update=keep_verdict)
workflow("subclass", initial_state=LongPost(), phases={"judge": judging, "done": phase.terminal()})
workflow(
    "dict",
    initial_state={"count": 0, "notes": []},
    phases={"a": phase(run=step("s", run=lambda state: state["count"] + 1, update=assign("count")), next="a")},
)


async def outputs() -> None:
    ctx = context()
    assert_type(await ctx.run(briefer), str)
    assert_type(await ctx.run(judge), Verdict)
    assert_type(await ctx.run(agent("a", model="m:1", output=list[Verdict])), list[Verdict])
    assert_type(await ctx.run(agent("a", model="m:1", output=Verdict | None)), Verdict | None)
    assert_type(await ctx.run(agent("a", model="m:1", output=Literal["yes", "no"])), Literal["yes", "no"])
    assert_type(await ctx.run(agent("a", model="m:1", output=Annotated[int, "A score."])), int)


async def inputs() -> None:
    await run(blog, Brief("otters"))
    await run(blog, {"topic": "otters"})
    await run(blog)
    await run(double, 2)


# An update that does not fit its output.
agent("a", model="m:1", output=Verdict, update=keep_text)  # type: ignore
agent("a", model="m:1", update=keep_verdict)  # type: ignore
agent("a", model="m:1", output=Verdict | None, update=keep_verdict)  # type: ignore
agent("a", model="m:1", output=list[Verdict], update=keep_each)  # type: ignore
step("s", run=measure, update=keep_text)  # type: ignore
step("s", run=fetch, update=keep_text)  # type: ignore
subflow(blog, update=keep_verdict)  # type: ignore
agent("a", model="m:1", transcript=keep_messages)  # type: ignore

# A typo on an output.
agent("a", model="m:1", state=Post, output=Verdict, update=lambda verdict, post: verdict.scor)  # type: ignore
agent("a", model="m:1", output=Verdict, check=lambda verdict: verdict.scor)  # type: ignore
step("s", run=measure, update=lambda verdict, post: verdict.scor)  # type: ignore
step("s", run=fetch, update=lambda verdict, post: verdict.scor)  # type: ignore

# A work of another state's type.
workflow("w", initial_state=Post(), agent=briefer)  # type: ignore
workflow("w", initial_state=Brief(), phases={"judge": judging})  # type: ignore
workflow("w", initial_state=Post(), phases={"brief": phase(run=briefer, next="brief")})  # type: ignore
phase(state=Post, run=[judge, briefer], next="done")  # type: ignore


async def wrong_inputs() -> None:
    await run(blog, 42)  # type: ignore
    await run(double, "2")  # type: ignore
    await context().run(blog, "otters")  # type: ignore
    execute(blog, Verdict())  # type: ignore
    workflow("w", initial_state=Post(), input=int, start=begin, agent=judge)  # type: ignore


def outputs_known_only_at_run_time(anything: Any) -> None:
    agent("a", model="m:1", output=anything, update=keep_verdict)
    agent("a", model="m:1", output=Any, update=keep_verdict)
    step("s", run=measure, output=Any, update=keep_verdict)
