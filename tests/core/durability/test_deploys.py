"""Stored sessions under changed code: `version`, `migrate`, `renamed` and `verify`."""

from dataclasses import dataclass

import attrs
import pytest

from open_scaffold import (
    CannotResume,
    SessionNotFound,
    VerifyReport,
    WorkflowError,
    append,
    assign,
    execute_workflow,
    human,
    phase,
    resume,
    run,
    step,
    subflow,
    verify,
    workflow,
)
from open_scaffold.services import Letter, unwrap
from tests.core.durability.parts import asking, counting, family, one
from tests.support.flows import Post, blog, collect, names, one_phase, writer


@pytest.fixture
def anyio_backend():
    return "asyncio"


@dataclass
class Before:
    name: str = ""
    approved: bool = False


@dataclass
class Grown(Before):
    score: int = 5


@dataclass
class Renamed:
    title: str = ""
    approved: bool = False


def review(state=None, name="review", question=None, **settings):
    state = state or Before()
    asks = phase(human=question or human.approval("Go?"), on_response=assign("approved"), next="done")
    start = assign(next(iter(state if isinstance(state, dict) else vars(state))))
    return workflow("flow", initial_state=state, start=start, phases={name: asks, "done": phase.terminal()}, **settings)


def rename(state, version):
    state["title"] = state.pop("name")
    return state


async def refused(runtime, flow, id, message):
    before = await runtime.sessions.list()
    with pytest.raises(CannotResume, match=message):
        await resume(flow, id, runtime=runtime)
    report = await verify(flow, id, runtime=runtime)
    assert (report.resumable, report.ok) == (False, False)
    assert await runtime.sessions.list() == before


async def test_a_new_field_takes_its_default(runtime):
    id = (await run(review(), "Ada", runtime=runtime)).session_id
    assert (await verify(review(Grown()), id, runtime=runtime)).ok
    assert (await resume(review(Grown()), id, runtime=runtime)).state == Grown("Ada", False, 5)
    assert (await runtime.sessions.state(id))["score"] == 5


async def test_a_dict_gains_new_keys_but_not_those_that_the_session_deleted(runtime):
    def flow(state):
        drop = step("drop", run=one, update=lambda output, draft: draft.pop("scratch"))
        return one_phase(state, run=drop, human=human.approval("Go?"))

    id = (await run(flow({"scratch": 1}), runtime=runtime)).session_id
    assert (await resume(flow({"scratch": 1, "new": 2}), id, runtime=runtime)).state == {"new": 2}


async def test_migrate_and_renamed_apply_once_and_the_question_keeps_its_id(runtime):
    waiting = await run(review(), "Ada", runtime=runtime)
    id, today = waiting.session_id, review(Renamed(), "check", version=2, migrate=rename, renamed={"review": "check"})
    assert await verify(today, id, runtime=runtime) == VerifyReport(id, True, True)
    for _ in range(2):
        resumed = await resume(today, id, runtime=runtime)
        assert (resumed.state, resumed.phase, resumed.pending) == (Renamed("Ada"), "check", waiting.pending)
    assert (await names(runtime, id))[5:] == ["state:updated", "workflow:configured"]
    await refused(runtime, review(), id, "at version 2 .* newer code")
    between = await runtime.sessions.fork(id, 6)
    for each in (id, between.id):
        await runtime.sessions.respond(each, True, waiting.pending[0].id)
        assert (await resume(today, each, runtime=runtime)).state == Renamed("Ada", True)
        assert (await verify(today, each, runtime=runtime)).ok


async def test_phases_that_swap_names_are_swapped_once(runtime):
    def flow(first, second, **settings):
        phases = {
            first: phase(human=human.approval("Go?"), next=second),
            second: phase(run=collect(one), next="done"),
            "done": phase.terminal(),
        }
        return workflow("flow", initial_state={"out": []}, phases=phases, **settings)

    id = (await run(flow("a", "b"), runtime=runtime)).session_id
    today = flow("b", "a", version=2, renamed={"a": "b", "b": "a"})
    assert [(await resume(today, id, runtime=runtime)).phase for _ in range(2)] == ["b", "b"]


@pytest.mark.parametrize(
    ("today", "message"),
    [
        (review(name="reviews"), "Did you mean 'reviews'.*renamed="),
        (review(Renamed()), "name.* Raise version, and give a migrate"),
        (review(Renamed(), version=2, migrate=lambda state, version: 1 / 0), "ZeroDivisionError.* Mend migrate"),
        (review(Renamed(), version=2, migrate=lambda state, version: {"title": 1}), "/title.* Mend migrate"),
        (review(question=human.freeform("Go?")), "no longer asks the approval"),
    ],
)
async def test_code_that_cannot_continue_refuses_and_changes_nothing(runtime, today, message):
    id = (await run(review(), "Ada", runtime=runtime)).session_id
    await refused(runtime, today, id, message)
    assert (await resume(review(), id, runtime=runtime)).status == "waiting"


async def test_a_renamed_key_of_a_dict_is_migrated_or_refused(runtime):
    id = (await run(review({"name": "", "approved": False}), "Ada", runtime=runtime)).session_id
    state = {"title": "", "approved": False}
    await refused(runtime, review(state), id, "'name' seems to have been renamed to 'title'")
    migrated = await resume(review(state, version=2, migrate=rename), id, runtime=runtime)
    assert migrated.state == {"title": "Ada", "approved": False}


async def test_a_result_never_reaches_the_update_of_other_work(runtime):
    first, second = collect(one, "first"), collect(one, "second")
    id = (await run(one_phase(run=[first, second]), runtime=runtime)).session_id
    fork = await runtime.sessions.fork(id, (await names(runtime, id)).index("step:completed") + 1)
    await refused(runtime, one_phase(run=[second, first]), fork.id, "no longer its work number")
    await refused(runtime, one_phase(run=collect(lambda *_: 1), for_each=list), fork.id, "for_each")


async def test_a_child_is_migrated_and_one_that_cannot_be_leaves_its_parent_unchanged(runtime):
    id = (await run(family(version=2), runtime=runtime)).session_id
    await runtime.sessions.respond(id, "Ada")
    await refused(runtime, family(), id, "In child 'child'.* newer code")
    today = family(version=3, migrate=lambda state, version: {"out": [version]})
    assert (await resume(today, id, runtime=runtime)).state == {"out": {"out": [2, "Ada"]}}


async def test_a_migration_that_is_not_logged_reaches_no_snapshot(runtime):
    def flow(**settings):
        return asking(run=collect(lambda state, item: item), for_each=lambda state: range(700), flow=settings)

    id = (await run(flow(), runtime=runtime)).session_id
    await runtime.sessions.pause(id)
    unwrap(await runtime.snapshots.delete(id))
    unwrap(await runtime.store.post(id, Letter("signal:1", "signal")))
    async with runtime.worker([flow(version=2, migrate=lambda state, version: {"out": []})]):
        await runtime.sessions.wait_for(id, "signal:received")
    assert len((await runtime.sessions.state(id))["out"]) == 700


def edited(phase_name, **changes):
    return attrs.evolve(blog, phases={**blog.phases, phase_name: attrs.evolve(blog.phases[phase_name], **changes)})


def writing(**changes):
    return attrs.evolve(
        blog, phases={**blog.phases, "write": phase(run=attrs.evolve(writer, **changes), next="review")}
    )


CHANGES = {
    "prompt": (
        writing(prompt=lambda post: f"Sing about {post.topic}."),
        "agent:started",
        "-user: Write about otters.\n+user: Sing about otters.",
    ),
    "system": (writing(system="Be brief."), "agent:started", "+system: Be brief."),
    "broken prompt": (writing(prompt=lambda post: post.title), "agent:started", "no attribute 'title'"),
    "agent": (writing(name="poet"), "agent:started", "starts agent 'writer', but today's code starts agent 'poet'"),
    "patch": (writing(update=append("notes")), "state:updated", '-  "text": "On: Write about otters.",\n+  "text": ""'),
    "start": (attrs.evolve(blog, start=assign("text")), "state:updated", '-  "topic": "otters",'),
    "route": (edited("write", next="done"), "phase:exited", "phase 'review', but today's code goes to phase 'done'"),
    "question": (edited("review", human=human.approval("Post?")), "input:requested", '+  "prompt": "Post?"'),
    "until": (edited("write", until=lambda post: False), "phase:exited", "today's code repeats the phase"),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_verify_shows_the_first_difference(runtime, change):
    today, event, shown = CHANGES[change]
    id = (await run(blog, "otters", runtime=runtime)).session_id
    report = await verify(today, id, runtime=runtime)
    assert (report.resumable, report.ok) == (True, False)
    assert (await names(runtime, id))[report.position] == event
    assert shown in report.difference


async def test_verify_runs_no_work_and_writes_nothing(runtime):
    id = (await run(family(), runtime=runtime)).session_id
    before, ran = await runtime.sessions.list(), []
    runtime.bus.subscribe(None, lambda *news: ran.append(news))
    assert (await verify(family(ran.append), id, runtime=runtime)).ok
    assert (ran, await runtime.sessions.list()) == ([], before)


async def test_verify_looks_into_children(runtime):
    def parent(child):
        return one_phase(run=subflow(child, input=lambda state: "otters"))

    id = (await run(parent(blog), runtime=runtime)).session_id
    report = await verify(parent(CHANGES["prompt"][0]), id, runtime=runtime)
    assert (await names(runtime, id))[report.position] == "child:started"
    assert "In child 'blog'" in report.difference
    assert "+user: Sing about otters." in report.difference


async def test_verify_takes_what_the_code_did_not_decide_as_given(runtime):
    id = (await run(blog, "otters", runtime=runtime)).session_id
    fork = await runtime.sessions.fork(id, 5, [{"op": "replace", "path": "/topic", "value": "seals"}])
    await resume(blog, fork.id, runtime=runtime)
    effect = execute_workflow(blog, session_id="midway", resume_state=Post("seals"))
    await effect(runtime)
    for each in (fork.id, "midway"):
        assert (await verify(blog, each, runtime=runtime)).ok


async def test_verify_minds_neither_parallel_nor_a_failure_that_was_mended(runtime):
    def flow(parallel, next):
        return one_phase(run=collect(lambda state, item: item), for_each=lambda s: "abc", parallel=parallel, next=next)

    with pytest.raises(WorkflowError):
        await run(flow(2, lambda state: 1 / 0), runtime=runtime, session_id="s")
    assert "the log fails with CALLBACK_FAILED" in (await verify(flow(2, "done"), "s", runtime=runtime)).difference
    await resume(flow(2, "done"), "s", runtime=runtime)
    assert [(await verify(flow(parallel, "done"), "s", runtime=runtime)).ok for parallel in (1, 3)] == [True, True]


async def test_verify_of_the_wrong_session(runtime):
    id = (await run(counting(1), runtime=runtime)).session_id
    assert (await verify(blog, id, runtime=runtime)).difference == "The session runs 'flow', not 'blog'."
    with pytest.raises(SessionNotFound):
        await verify(blog, "nobody", runtime=runtime)
