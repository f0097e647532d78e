"""Checked by mypy and pyright, not run. An ignore that is not needed is an error, so each one asserts a refusal."""

from dataclasses import dataclass, field
from typing import assert_type

from open_scaffold import (
    Agent,
    Step,
    Subflow,
    Tool,
    Workflow,
    WorkflowResult,
    agent,
    append,
    assign,
    execute,
    human,
    phase,
    resume,
    run,
    step,
    subflow,
    tool,
    workflow,
)


@dataclass
class Post:
    topic: str = ""
    tags: list[str] = field(default_factory=list)
    approved: bool = False


writer = agent("writer", model="m:1", state=Post, prompt=lambda post: post.topic, update=assign("topic"))
tagger = agent("tagger", model="m:1", state=Post, prompt=lambda post, tag: post.topic + tag, update=append("tags"))
counter = step("count", state=Post, run=lambda post: len(post.tags), update=lambda n, post: post.tags.append(str(n)))
assert_type(writer, Agent[Post])
assert_type(tagger, Agent[Post])
assert_type(counter, Step[Post])
assert_type(tool(len, approval=True), Tool)

agent("untyped", model="m:1", prompt=lambda state: state["anything"])  # pyright: ignore[reportIndexIssue]
agent("misspelt", model="m:1", state=Post, prompt=lambda post: post.topik)  # type: ignore[attr-defined]
step("misspelt", state=Post, run=lambda post: post.tagz)  # type: ignore[attr-defined]
agent("unknown", model="m:1", prompt="hi", retries=3)  # type: ignore[call-overload]
phase(state=Post, next=lambda post: "a" if post.aproved else "b")  # type: ignore[attr-defined]

blog = workflow(
    "blog",
    initial_state=Post(),
    start=assign("topic"),
    phases={
        "write": phase(run=[writer, counter], next="tag"),
        "tag": phase(run=tagger, for_each=lambda post: post.tags, next="review"),
        "review": phase(human=human.approval("?"), next=lambda post: "done" if post.approved else "write"),
        "done": phase.terminal(),
    },
)
assert_type(blog, Workflow[Post])
assert_type(subflow(blog, state=Post, input=lambda post: post.topic), Subflow[Post])


async def running() -> None:
    assert_type(await run(blog, "otters"), WorkflowResult[Post])
    assert_type((await resume(blog, "id")).state, Post)
    async with execute(blog) as execution:
        assert_type((await execution.result()).state, Post)
