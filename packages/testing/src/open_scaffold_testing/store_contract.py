"""The tests that every `EventStore` must pass."""

from collections.abc import Awaitable
from datetime import timedelta
from typing import Any

import anyio
import pytest
from returns.result import Result

from open_scaffold import Event, ScaffoldError, SessionBusy, SessionExists, SessionFinished, SessionNotFound, Status
from open_scaffold.events import Emitted, StateUpdated
from open_scaffold.services import EventStore, Lease, Letter, NewSession, SessionQuery, unwrap
from open_scaffold_testing.samples import NOON, sample_events, sample_fork, sample_info, sample_session

_MINUTE = timedelta(minutes=1)


async def _refusal(call: Awaitable[Result[Any, ScaffoldError]]) -> type[ScaffoldError]:
    return type((await call).failure())


async def _event_ids(store: EventStore, session_id: str, start: int = 0, stop: int | None = None) -> list[str]:
    return [event.id for event in unwrap(await store.read(session_id, start, stop))]


async def _listed(store: EventStore, **query: Any) -> list[str]:
    return [info.id for info in unwrap(await store.list(SessionQuery(**query)))]


async def _extend(store: EventStore, lease: Lease, start: int, stop: int) -> Result[bool, ScaffoldError]:
    return await store.append(lease, sample_events(lease.session_id, start, stop), sample_info(lease.session_id, stop))


class _Logs:
    async def test_events_come_back_equal_and_as_fresh_objects(self, store: EventStore) -> None:
        state = {"z": [1.5, None, 2**63], "a": "NUL \0, é, 🦦"}
        events: list[Event] = [
            Event("e0", "s", 0, "state:updated", StateUpdated(state), NOON),
            Event("e1", "s", 1, "my:own", Emitted("1.0", [1]), NOON + timedelta(microseconds=1), "e0"),
        ]
        info = sample_info("s", 2, "paused", metadata={"tags": ["a"]}, phase="write")
        unwrap(await store.create([NewSession(info, events)]))
        unwrap(await store.read("s"))[0].payload.state.clear()
        unwrap(await store.get("s")).metadata.clear()
        assert unwrap(await store.read("s")) == events
        assert list(unwrap(await store.read("s"))[0].payload.state) == ["z", "a"]
        assert unwrap(await store.get("s")).metadata == {"tags": ["a"]}
        assert unwrap(await store.get("s")) == info

    async def test_any_range_can_be_read(self, store: EventStore) -> None:
        lease = unwrap(await store.begin(sample_session("s", 2)))
        unwrap(await store.append(lease, sample_events("s", 2, 9, "long" * 8000), sample_info("s", 9)))
        everything = [f"s-{position}" for position in range(9)]
        for start in range(11):
            for stop in (None, 0, 1, 4, 9, 20):
                assert await _event_ids(store, "s", start, stop) == everything[start:stop]

    async def test_an_unknown_id_is_not_found(self, store: EventStore) -> None:
        for method in (store.get, store.read, store.acquire, store.inbox, store.delete):
            assert await _refusal(method("nobody")) is SessionNotFound
        assert await _refusal(store.post("nobody", Letter("k", "pause"))) is SessionNotFound
        assert await _refusal(store.create([sample_fork("fork", "nobody", 1)])) is SessionNotFound

    async def test_sessions_are_created_all_or_none(self, store: EventStore) -> None:
        unwrap(await store.create([sample_session("a")]))
        assert await _refusal(store.create([sample_session("b"), sample_session("a")])) is SessionExists
        assert await _refusal(store.create([sample_session("c"), sample_session("c")])) is SessionExists
        assert await _refusal(store.begin(sample_session("a"))) is SessionExists
        assert await _listed(store) == ["a"]

    async def test_an_append_must_continue_the_log(self, store: EventStore) -> None:
        lease = unwrap(await store.begin(sample_session("s", 2)))
        gapped = sample_events("s", 2, 5)[::2]
        assert await _refusal(_extend(store, lease, 3, 4)) is SessionBusy
        assert await _refusal(_extend(store, lease, 1, 3)) is SessionBusy
        assert await _refusal(store.append(lease, gapped, sample_info("s", 4))) is SessionBusy
        assert await _refusal(store.append(lease, sample_events("other", 1, 2), sample_info("s", 2))) is SessionBusy
        assert await _event_ids(store, "s") == ["s-0", "s-1"]

    async def test_a_repeated_append_changes_nothing(self, store: EventStore) -> None:
        lease = unwrap(await store.begin(sample_session("s")))
        for key in "ab":
            unwrap(await store.post("s", Letter(key, "signal")))
        for _ in range(2):
            assert unwrap(await store.append(lease, sample_events("s", 1, 3), sample_info("s", 3), "a")) is True
        assert await _event_ids(store, "s") == ["s-0", "s-1", "s-2"]
        assert unwrap(await store.inbox("s")) == [Letter("b", "signal")]

    async def test_an_append_without_events_replaces_the_summary(self, store: EventStore) -> None:
        lease = unwrap(await store.begin(sample_session("s")))
        unwrap(await store.append(lease, [], sample_info("s", 1, "waiting")))
        assert await _listed(store, statuses=["waiting"]) == ["s"]

    async def test_a_refused_write_leaves_those_beside_it_alone(self, store: EventStore) -> None:
        leases = [unwrap(await store.begin(sample_session(name))) for name in "abc"]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_extend, store, leases[0], 1, 2)
            tasks.start_soon(_extend, store, leases[1], 5, 6)
            tasks.start_soon(store.create, [sample_session("new"), sample_session("a")])
            tasks.start_soon(_extend, store, leases[2], 1, 2)
        assert {info.id: info.length for info in unwrap(await store.list(SessionQuery()))} == {"a": 2, "b": 1, "c": 2}


class _Leases:
    async def test_one_of_many_gets_the_lease(self, store: EventStore) -> None:
        unwrap(await store.create([sample_session("s")]))
        outcomes = []

        async def contend() -> None:
            outcomes.append((await store.acquire("s")).map(type).alt(type))

        async with anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(contend)
        assert outcomes.count(Result.from_value(Lease)) == 1
        assert outcomes.count(Result.from_failure(SessionBusy)) == 4

    async def test_a_stale_lease_is_fenced_out(self, store: EventStore) -> None:
        stale = unwrap(await store.begin(sample_session("s")))
        unwrap(await store.release(stale))
        assert await _refusal(_extend(store, stale, 1, 2)) is SessionBusy
        fresh = unwrap(await store.acquire("s"))
        assert fresh.epoch > stale.epoch
        assert await _refusal(_extend(store, stale, 1, 2)) is SessionBusy
        unwrap(await store.release(stale))
        unwrap(await _extend(store, fresh, 1, 2))

    async def test_a_lease_does_not_fit_a_later_session_with_the_same_id(self, store: EventStore) -> None:
        stale = unwrap(await store.begin(sample_session("s")))
        assert await _refusal(store.delete("s")) is SessionBusy
        unwrap(await store.release(stale))
        unwrap(await store.delete("s"))
        unwrap(await store.begin(sample_session("s")))
        assert await _refusal(_extend(store, stale, 1, 2)) is SessionBusy

    async def test_running_without_a_lease_is_interrupted(self, store: EventStore) -> None:
        unwrap(await store.begin(sample_session("held")))
        unwrap(await store.release(unwrap(await store.begin(sample_session("dropped")))))
        assert [unwrap(await store.get(name)).status for name in ("held", "dropped")] == ["running", "interrupted"]
        assert [info.status for info in unwrap(await store.list(SessionQuery()))] == ["interrupted", "running"]
        assert await _listed(store, statuses=["running"]) == ["held"]
        assert await _listed(store, statuses=["interrupted"]) == ["dropped"]


class _Forks:
    async def test_a_fork_shares_any_prefix_under_its_own_id(self, store: EventStore) -> None:
        lease = unwrap(await store.begin(sample_session("s", 3)))
        unwrap(await _extend(store, lease, 3, 5))
        unwrap(await store.create([sample_fork(f"f{at}", "s", at) for at in range(6)]))
        unwrap(await _extend(store, lease, 5, 7))
        for at in range(6):
            assert await _event_ids(store, f"f{at}") == [*(f"s-{shared}" for shared in range(at)), f"f{at}-{at}"]
            assert {event.session_id for event in unwrap(await store.read(f"f{at}"))} == {f"f{at}"}

    async def test_a_fork_past_the_end_is_refused(self, store: EventStore) -> None:
        unwrap(await store.create([sample_session("s", 2)]))
        assert (await store.create([sample_fork("f", "s", 3)])).failure().code == "INVALID_INPUT"
        assert await _listed(store) == ["s"]

    async def test_forks_of_forks_outlive_their_sources_and_the_reuse_of_their_ids(self, store: EventStore) -> None:
        unwrap(await store.create([sample_session("a", 4), sample_fork("b", "a", 2, own_events=3)]))
        unwrap(await store.create([sample_fork("late", "b", 4), sample_fork("early", "b", 1)]))
        for name in "ab":
            unwrap(await store.delete(name))
            unwrap(await store.create([NewSession(sample_info(name, 6), sample_events("new", 0, 6))]))
        assert await _event_ids(store, "late") == ["a-0", "a-1", "b-2", "b-3", "late-4"]
        assert await _event_ids(store, "late", 1, 3) == ["a-1", "b-2"]
        unwrap(await store.delete("late"))
        assert await _event_ids(store, "early") == ["a-0", "early-1"]

    async def test_deleting_a_fork_leaves_its_source_whole(self, store: EventStore) -> None:
        unwrap(await store.create([sample_session("s", 2), sample_fork("f", "s", 1)]))
        unwrap(await store.delete("f"))
        assert await _event_ids(store, "s") == ["s-0", "s-1"]


class _Finding:
    async def test_pages_are_newest_first_and_stable_among_equal_times(self, store: EventStore) -> None:
        unwrap(await store.create([sample_session("newest", created_at=NOON + _MINUTE)]))
        unwrap(await store.create([sample_session(name) for name in "cadeb"]))
        paged = await _listed(store, limit=2)
        while page := await _listed(store, limit=2, before=paged[-1]):
            paged += page
        assert paged == await _listed(store)
        assert (paged[0], sorted(paged[1:])) == ("newest", list("abcde"))
        assert await _refusal(store.list(SessionQuery(before="nobody"))) is SessionNotFound

    async def test_every_filter_must_match(self, store: EventStore) -> None:
        sessions = [
            sample_session("a%1", 1, "waiting", metadata={"user": "ann", "plan": {"x": 1, "y": 2}}),
            sample_session("ab", 1, "failed", metadata={"user": "ann", "n": 1}, workflow="other"),
            sample_session("Ac", 1, "waiting", metadata={"n": "1"}, parent="ab"),
        ]
        unwrap(await store.create(sessions))
        assert await _listed(store, statuses=["failed", "waiting"], limit=2) == ["Ac", "ab"]
        assert await _listed(store, workflow="other") == ["ab"]
        assert await _listed(store, parent="ab") == ["Ac"]
        assert await _listed(store, id_prefix="a") == ["ab", "a%1"]
        assert await _listed(store, id_prefix="a%") == ["a%1"]
        assert await _listed(store, metadata={"n": 1}) == ["ab"]
        assert await _listed(store, metadata={"user": "ann"}, before="ab") == ["a%1"]
        assert await _listed(store, metadata={"user": "ann", "plan": {"y": 2, "x": 1}}) == ["a%1"]
        assert await _listed(store, metadata={"user": "ann"}, statuses=["waiting"], workflow="other") == []

    async def test_ready_gives_what_a_worker_could_run_longest_waiting_first(self, store: EventStore) -> None:
        sessions = [
            sample_session("queued", 1, "queued", updated_at=NOON - _MINUTE),
            sample_session("interrupted", updated_at=NOON - 3 * _MINUTE),
            sample_session("due", 1, "waiting", wake_at=NOON - 2 * _MINUTE),
            sample_session("written to", 1, "paused"),
            sample_session("asleep", 1, "waiting", wake_at=NOON + _MINUTE),
            sample_session("asking", 1, "waiting"),
            sample_session("paused", 1, "paused", wake_at=NOON - _MINUTE),
            sample_session("child", 1, "queued", parent="asking"),
            sample_session("foreign", 1, "queued", workflow="other"),
        ]
        unwrap(await store.create(sessions))
        unwrap(await store.begin(sample_session("leased", 1, "queued")))
        for name in ("written to", "queued", "leased", "child"):
            unwrap(await store.post(name, Letter("k", "resume")))
        ready = unwrap(await store.ready(["flow", "unused"], NOON, 10))
        assert [info.id for info in ready.sessions] == ["interrupted", "due", "queued", "written to"]
        assert (ready.sessions[0].status, ready.next_wake_at) == ("interrupted", NOON + _MINUTE)
        assert unwrap(await store.ready(["flow"], NOON, 2)).sessions == ready.sessions[:2]
        assert not unwrap(await store.ready([], NOON, 2)).sessions


class _Inbox:
    async def test_letters_are_taken_oldest_first_and_a_key_counts_once(self, store: EventStore) -> None:
        lease = unwrap(await store.begin(sample_session("s")))
        letters = [Letter("z", "answer", False, "q1", "ann"), Letter("a", "signal", {"n": 1})]
        assert [unwrap(await store.post("s", letter)) for letter in letters] == [True, True]
        assert unwrap(await store.post("s", Letter("z", "answer", True))) is False
        assert unwrap(await store.inbox("s")) == letters
        assert unwrap(await store.append(lease, [], sample_info("s", 1), "z")) is True
        assert unwrap(await store.inbox("s")) == letters[1:]
        assert unwrap(await store.append(lease, [], sample_info("s", 1), "a")) is False
        assert unwrap(await store.post("s", letters[0])) is False
        unwrap(await store.post("s", Letter("late", "pause")))
        assert unwrap(await store.release(lease)) is True

    @pytest.mark.parametrize("status", ["completed", "aborted"])
    async def test_a_finished_session_takes_no_letters(self, store: EventStore, status: Status) -> None:
        lease = unwrap(await store.begin(sample_session("s")))
        unwrap(await store.post("s", Letter("early", "pause")))
        unwrap(await store.append(lease, [], sample_info("s", 1, status)))
        unwrap(await store.release(lease))
        assert await _refusal(store.post("s", Letter("late", "pause"))) is SessionFinished
        assert unwrap(await store.post("s", Letter("early", "pause"))) is False
        assert not unwrap(await store.ready(["flow"], NOON, 1)).sessions

    async def test_neither_a_fork_nor_a_reused_id_inherits_letters(self, store: EventStore) -> None:
        unwrap(await store.create([sample_session("s")]))
        unwrap(await store.post("s", Letter("k", "pause")))
        unwrap(await store.create([sample_fork("f", "s", 1)]))
        unwrap(await store.delete("s"))
        unwrap(await store.create([sample_session("s")]))
        for name in "sf":
            assert unwrap(await store.inbox(name)) == []
            assert unwrap(await store.post(name, Letter("k", "pause"))) is True


@pytest.mark.anyio
class EventStoreContract(_Logs, _Leases, _Forks, _Finding, _Inbox):
    """Subclass it as `Test...`, with a `store` fixture that gives an empty store.

    Where processes can share the store, also override `peer`.
    """

    @pytest.fixture
    def peer(self, store: EventStore) -> EventStore:
        """The same data, as another process would open it."""
        return store

    async def test_a_lease_excludes_a_peer(self, store: EventStore, peer: EventStore) -> None:
        lease = unwrap(await store.begin(sample_session("s")))
        assert await _refusal(peer.acquire("s")) is SessionBusy
        assert unwrap(await peer.get("s")).status == "running"
        unwrap(await store.release(lease))
        unwrap(await peer.acquire("s"))
        assert await _refusal(_extend(store, lease, 1, 2)) is SessionBusy

    async def test_watch_reports_what_a_peer_does(self, store: EventStore, peer: EventStore) -> None:
        send, reported = anyio.create_memory_object_stream[str](100)
        with send, reported, anyio.fail_after(30):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(store.watch, send.send_nowait)
                await anyio.wait_all_tasks_blocked()
                lease = unwrap(await peer.begin(sample_session("s")))
                assert await reported.receive() == "s"
                unwrap(await _extend(peer, lease, 1, 2))
                assert await reported.receive() == "s"
                unwrap(await peer.post("s", Letter("k", "pause")))
                assert await reported.receive() == "s"
                unwrap(await peer.release(lease))
                assert await reported.receive() == "s"
                unwrap(await peer.delete("s"))
                assert await reported.receive() == "s"
                tasks.cancel_scope.cancel()
