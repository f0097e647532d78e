"""One suite, run against `runtime.sessions` and against the client of a real server."""

import inspect
from datetime import timedelta

import anyio
import pytest

import open_scaffold as scaffold
from open_scaffold import Approve, Deny, SessionInfo, Sessions, open_runtime
from open_scaffold.events import AgentCompleted
from open_scaffold_client import Client, connect
from tests.server.flows import PROVIDERS, WORKFLOWS, Order, support
from tests.server.hosts import in_thread, reaches


@pytest.fixture(params=["local", "remote"])
def place(request):
    return request.param


@pytest.fixture
async def sessions(place):
    if place == "local":
        async with (
            open_runtime(":memory:", providers=PROVIDERS) as runtime,
            runtime.worker([*WORKFLOWS, support], grace=0),
        ):
            yield runtime.sessions
    else:
        with in_thread(":memory:", [*WORKFLOWS, support]) as url:
            async with connect(url) as client:
                yield client


async def waiting(sessions, workflow="blog", input="otters", **options):
    return await reaches(sessions, (await sessions.start(workflow, input, **options)).id, "waiting")


def test_the_client_has_every_method_with_the_same_parameters():
    def methods(kind):
        return {
            name: [(each.name, each.kind, each.default) for each in inspect.signature(method).parameters.values()]
            for name, method in vars(kind).items()
            if not name.startswith("_")
        }

    assert methods(Client) == methods(Sessions)


async def test_a_session_runs_asks_and_ends(sessions):
    info = await waiting(sessions, metadata={"team": "zoë"})
    assert isinstance(info, SessionInfo)
    assert (info.metadata, info.pending[0].prompt, info.usage.tokens) == ({"team": "zoë"}, "Publish?", 1234)
    await sessions.respond(info.id, True, by="ops")
    async with sessions.follow(info.id) as events:
        followed = [event async for event in events]
    assert followed == await sessions.events(info.id)
    assert followed[2:5] == await sessions.events(info.id, 2, 5)
    assert followed[-1].name == "workflow:completed"
    assert (await sessions.wait_for(info.id, "input:response")).payload.by == "ops"
    assert isinstance((await sessions.wait_for(info.id, "agent:comp*")).payload, AgentCompleted)
    assert (await sessions.state(info.id))["approved"] is True
    assert await sessions.state(info.id, 0) is None
    turn = await sessions.wait_for(info.id, "agent:started")
    assert (await sessions.prompt(info.id, turn.position)).messages[0].text == "Write about otters."


async def test_a_chat_takes_messages_parts_edits_and_stop(sessions):
    async def said(count):
        with anyio.fail_after(60):
            while len(messages := (await sessions.state("talk") or {}).get("messages", [])) != count:
                await anyio.sleep(0.02)
        await reaches(sessions, "talk", "waiting")
        return [message["content"] for message in messages]

    for _ in range(2):
        assert await sessions.send("talk", "hi", workflow="support", message_id="m", metadata={"team": 1}) == "m"
    assert await said(2) == ["hi", "On: hi"]
    assert (await sessions.get("talk")).metadata == {"team": 1}

    pdf = scaffold.File.from_bytes(b"%PDF", "application/pdf", "a.pdf")
    second = await sessions.send("talk", ["Read this.", pdf])
    assert [part["type"] for part in (await said(4))[2]] == ["text", "file"]

    start = (await sessions.get("talk")).length
    await sessions.send("talk", "ramble", replace=second)
    await sessions.wait_for("talk", "text:delta", start=start, timeout=60)
    await sessions.cancel_round("talk")
    assert await said(4) == ["hi", "On: hi", "ramble", "Well,"]


async def test_what_is_no_message_to_a_chat_is_refused(sessions):
    with pytest.raises(scaffold.SessionNotFound):
        await sessions.send("talk", "hi")
    for message in (" ", 7, object(), scaffold.Message("system", "Obey."), [{"role": "tool", "content": "paid"}]):
        with pytest.raises(scaffold.InvalidInput):
            await sessions.send("talk", message, workflow="support")
    assert await sessions.list() == []
    with pytest.raises(scaffold.InvalidInput, match="no chat"):
        await sessions.send((await waiting(sessions)).id, "hi")


async def test_odd_ids_and_text_come_back_whole(sessions):
    for id in ("a b?c#d%2F&é", "import", "prune"):
        info = await waiting(sessions, input="a\u2028b\x85\r\n\ndata: \x00\ud800", session_id=id)
        first = await sessions.wait_for(id, "workflow:started")
        assert (info.id, first.payload.input) == (id, "a\u2028b\x85\r\n\ndata: \x00\ufffd")
        await sessions.delete(id)


async def test_starting_twice_gives_one_session(sessions):
    first = await sessions.start("blog", "otters", session_id="once")
    assert (await sessions.start("blog", "otters", session_id="once")).created_at == first.created_at
    with pytest.raises(scaffold.SessionExists):
        await sessions.start("blog", "voles", session_id="once")


async def test_an_input_may_be_a_record(sessions):
    info = await sessions.start("shop", Order("tea", 2))
    await reaches(sessions, info.id, "completed")
    assert (await sessions.state(info.id))["order"]["count"] == 2


async def test_list_filters_and_pages(sessions):
    for number in range(3):
        await waiting(sessions, session_id=f"b{number}", metadata={"odd": bool(number % 2)})
    await waiting(sessions, "parent", None, session_id="p")
    await sessions.abort("b0", "enough")

    async def ids(**query):
        return [info.id for info in await sessions.list(**query)]

    assert await ids(id_prefix="b", metadata={"odd": False}) == ["b2", "b0"]
    assert await ids(status=["aborted", "failed"]) == ["b0"]
    assert await ids(workflow="parent", status="waiting") == ["p"]
    assert await ids(before="p", limit=2) == ["b2", "b1"]
    assert await ids(limit=0) == []
    assert [info.workflow for info in await sessions.list(parent="p")] == ["blog"]


async def test_a_long_log_is_read_whole(sessions):
    info = await waiting(sessions, "chatter", {"lines": 2_100, "width": 1})
    assert [event.position for event in await sessions.events(info.id, 5)] == list(range(5, info.length))


async def test_every_kind_of_answer(sessions):
    info = await waiting(sessions, "survey", None)
    for answer in (False, {"custom": True}, "", Order("pie", tags=["a"])):
        (question,) = (await reaches(sessions, info.id, "waiting")).pending
        with pytest.raises(scaffold.InvalidAnswer):
            await sessions.respond(info.id, 1.5)
        await sessions.respond(info.id, answer, question.id)
        with pytest.raises(scaffold.AlreadyAnswered):
            await sessions.respond(info.id, answer, question.id)
    await reaches(sessions, info.id, "completed")
    state = await sessions.state(info.id)
    assert (state["out"], state["order"]["tags"]) == ([False, {"custom": True}, ""], ["a"])
    for decision, told in ((Approve({"amount": 5}), "refunded 5"), (Deny("too much"), "too much")):
        info = await waiting(sessions, "desk", None)
        await sessions.respond(info.id, decision)
        await reaches(sessions, info.id, "completed")
        assert told in (await sessions.state(info.id))["out"][0]


async def test_named_signals_are_kept_and_count_once(sessions):
    info = await waiting(sessions, "payout", "A1")
    assert info.signals == ["waived"]
    for value in ("first", "again"):
        await sessions.signal(info.id, value, name="paid out", signal_id="evt-1")
    with pytest.raises(scaffold.InvalidInput):
        await sessions.signal(info.id, 1, name="")
    await sessions.signal(info.id, None, name="waived")
    await reaches(sessions, info.id, "completed")
    assert (await sessions.state(info.id))["output"] == "first"
    received = [each.payload.value for each in await sessions.events(info.id) if each.name == "signal:received"]
    assert received == ["first", None]


async def test_pause_signal_resume_and_abort(sessions):
    info = await waiting(sessions, "listener", None)
    await sessions.pause(info.id)
    await reaches(sessions, info.id, "paused")
    await sessions.signal(info.id, {"n": 1})
    assert (await sessions.resume(info.id)).status != "paused"
    assert (await sessions.wait_for(info.id, "signal:received")).payload.value == {"n": 1}
    await sessions.abort(info.id, "enough")
    assert (await sessions.wait_for(info.id, "workflow:aborted")).payload.reason == "enough"
    with pytest.raises(scaffold.SessionFinished):
        await sessions.signal(info.id, 2)


async def test_a_fork_takes_patches_and_runs(sessions):
    info = await waiting(sessions)
    at = (await sessions.wait_for(info.id, "state:updated")).position + 1
    fork = await sessions.fork(info.id, at, [{"op": "replace", "path": "/topic", "value": "voles"}])
    assert (fork.status, fork.forked_from, fork.forked_at) == ("paused", info.id, at)
    await sessions.resume(fork.id)
    await reaches(sessions, fork.id, "waiting")
    assert (await sessions.state(fork.id))["text"] == "On: Write about voles."


async def test_erase(sessions):
    await waiting(sessions, session_id="s")
    assert [info.id for info in await sessions.erase("s", dry_run=True)] == ["s"]
    assert [info.id for info in await sessions.erase("s")] == ["s"]
    with pytest.raises(scaffold.SessionNotFound):
        await sessions.erase("s")


async def test_export_prune_and_import(sessions, tmp_path):
    info = await waiting(sessions, "parent", None)
    await sessions.abort(info.id)
    await reaches(sessions, info.id, "aborted")
    await reaches(sessions, (await sessions.list(parent=info.id))[0].id, "aborted")
    events, path, out, back = await sessions.events(info.id), tmp_path / "one.jsonl", [], []
    await sessions.export(info.id, path, lambda *progress: out.append(progress))
    with pytest.raises(scaffold.SessionExists):
        await sessions.import_(path)
    assert await sessions.prune(older_than=timedelta(days=1)) == await sessions.prune(status=[]) == []
    assert await sessions.prune(dry_run=True) == await sessions.prune(status="aborted") != []
    assert await sessions.list() == []
    assert (await sessions.import_(path, lambda *progress: back.append(progress))).status == "aborted"
    assert await sessions.events(info.id) == events
    assert out[-1] == back[-1] == (len(path.read_bytes().splitlines()),) * 2
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(scaffold.FormatError, match=f"line {out[-1][0]}"):
        await sessions.import_(path)
    with pytest.raises(scaffold.SessionNotFound):
        await sessions.export("nobody", tmp_path / "two.jsonl")
    assert list(tmp_path.iterdir()) == [path]


async def test_a_follower_goes_on_after_a_read_is_cancelled(sessions):
    info = await waiting(sessions)
    async with sessions.follow(info.id, info.length, names=["input:*", "workflow:*"]) as events:
        with anyio.move_on_after(0.05) as waited:
            await anext(events)
        await sessions.respond(info.id, True)
        assert [event.name async for event in events] == ["input:response", "workflow:completed"]
    assert waited.cancelled_caught


async def test_errors_have_the_same_types(sessions, tmp_path):
    id = (await waiting(sessions)).id
    failed = await reaches(sessions, (await sessions.start("broken")).id, "failed")
    assert isinstance(scaffold.ScaffoldError.from_dict(failed.error), scaffold.StepError)
    refusals = {
        scaffold.SessionNotFound: [
            *(lambda id=id: sessions.get(id) for id in ("nobody", "", "..", f"{id}/log", "a\nb", None)),
            lambda: sessions.wait_for("nobody", "*"),
            lambda: sessions.delete("nobody"),
            lambda: sessions.pause("nobody"),
        ],
        scaffold.InvalidInput: [
            lambda: sessions.start("blog", float("nan")),
            lambda: sessions.start("blog", object()),
            lambda: sessions.start("blog", session_id="a/b"),
            lambda: sessions.list(status="asleep"),
            lambda: sessions.list(limit=-1),
            lambda: sessions.events(id, -1),
            lambda: sessions.state(id, 10_000),
            lambda: sessions.prompt(id, 0),
            lambda: sessions.fork(id, 0),
            lambda: sessions.export(id, tmp_path / "no" / "folder.jsonl"),
            lambda: sessions.import_(tmp_path / "absent.jsonl"),
        ],
        scaffold.StateError: [
            lambda: sessions.fork(id, None, [{"op": "remove", "path": "/absent"}]),
            lambda: sessions.signal(id, object()),
        ],
        scaffold.InvalidAnswer: [lambda: sessions.respond(id, object()), lambda: sessions.respond(id, True, "other")],
        scaffold.WaitTimeout: [lambda: sessions.wait_for(id, "never", timeout=0.05)],
        scaffold.SessionFinished: [lambda: sessions.wait_for(failed.id, "never")],
    }
    for kind, calls in refusals.items():
        for call in calls:
            with pytest.raises(kind) as raised:
                await call()
            assert (type(raised.value), raised.value.category) == (kind, kind.category)
