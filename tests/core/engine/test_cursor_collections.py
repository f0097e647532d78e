"""The cursor's collections against plain lists and dicts, and what a fold of many events shares."""

import random
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.log import snapshots
from open_scaffold.engine.machine import ids, sorted_maps
from open_scaffold.engine.machine.call_table import CallTable
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold.engine.machine.open_calls import ChildCall, SignalCall, StepCall
from open_scaffold.engine.machine.sorted_maps import SortedMap
from open_scaffold.engine.machine.waiting_lines import Questions

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
TIMES = [NOON + timedelta(minutes=minute) for minute in range(9)]


@pytest.fixture(autouse=True)
def deep_trees(monkeypatch):
    monkeypatch.setattr(sorted_maps, "_WIDTH", 4)


@pytest.mark.parametrize("seed", range(5))
def test_a_sorted_map_is_a_dict_in_order_that_never_changes(seed):
    dice = random.Random(seed)
    plain = {dice.randrange(200): 0 for _ in range(seed * 40)}
    tree, versions = SortedMap.of(plain), []
    for turn in range(1500):
        key = dice.randrange(200)
        if dice.random() < (0.8, 0.5, 0.0)[turn // 500]:
            tree, plain = tree.set(key, turn), {**plain, key: turn}
        else:
            tree, plain = tree.discard(key), {each: value for each, value in plain.items() if each != key}
        probe, keys = dice.randrange(200), sorted(plain)
        assert (tree.get(probe), probe in tree, len(tree)) == (plain.get(probe), probe in plain, len(plain))
        assert (tree.first, tree.last) == (min(keys, default=None), max(keys, default=None))
        assert list(tree.keys_from(probe)) == [each for each in keys if each >= probe]
        versions.append((tree, plain))
    assert all(list(tree.items()) == sorted(plain.items()) for tree, plain in versions)


def any_call(dice, id):
    common = {"id": id, "name": "n", "parked": dice.random() < 0.2, "wake_at": dice.choice([None, dice.choice(TIMES)])}
    names = tuple(dice.sample(["a", "ab", "b"], dice.randrange(3)))
    return dice.choice(
        [
            StepCall(**common, suspended=dice.random() < 0.5),
            SignalCall(**common, awaited=dice.choice([None, *names]), received=dice.choice([(), (), (1,)])),
            ChildCall(**common, session_id=f"child {id}", waits=dice.random() < 0.5, awaited_signals=names),
        ]
    )


def test_the_indexes_of_open_calls_say_what_a_walk_would():
    dice, table = random.Random(1), CallTable()
    for turn in range(1500):
        id, now = f"1.{dice.randrange(25)}", dice.choice(TIMES)
        table = table.remove(id) if id in table and dice.random() < 0.5 else table.set(id, any_call(dice, id))
        table = table if turn % 100 else CallTable.of(dict(table))
        calls = [call for call in table.values() if not call.parked]
        timed = [call for call in calls if call.wake_at]
        assert set(table.free) == {call.id for call in calls if not call.held and not call.wake_at}
        assert set(table.due(now)) == {call.id for call in timed if not call.held and call.wake_at <= now}
        assert table.next_sleep == min((call.wake_at for call in timed if not call.signals), default=None)
        assert table.next_deadline == min((call.wake_at for call in timed if call.signals), default=None)
        assert table.wake_after(now) == min((call.wake_at for call in timed if call.wake_at > now), default=None)
        assert table.awaited_signals == sorted({name for call in calls for name in call.signals})
        receivers = [call for call in calls if isinstance(call, SignalCall) and "a" in call.signals]
        assert table.receiver("a") == min(receivers, key=lambda call: ids.order_of(call.id), default=None)
        assert table.parent_of(f"child {id}") == (id if isinstance(table.get(id), ChildCall) else None)


def test_open_questions_keep_their_order_and_are_found_by_id_call_and_deadline():
    dice, questions, plain = random.Random(2), Questions(), []
    for turn in range(1000):
        id, now = f"q{dice.randrange(30)}", dice.choice(TIMES)
        plain = [each for each in plain if each.id != id]
        if dice.random() < 0.6:
            call, deadline = dice.choice([None, "1.1", "1.1/2.0", "1.10"]), dice.choice([None, *TIMES])
            plain.append(ev.InputRequested(id, "approval", "?", deadline=deadline, call=call))
            questions = questions.add(plain[-1])
        else:
            questions = questions.discard(id)
        questions = questions if turn % 100 else Questions.of(plain)
        assert (list(questions), questions.requests) == (plain, [each.request for each in plain])
        assert questions.find(id) == next((each for each in plain if each.id == id), None)
        assert questions.asked_by(["1.1"]) == [each for each in plain if each.call in ("1.1", "1.1/2.0")]
        assert questions.due(now) == [each for each in plain if each.deadline and each.deadline <= now]
        assert questions.deadline == min(filter(None, (each.deadline for each in plain)), default=None)


def failing(number):
    return [ev.StepStarted(f"0.{number}", "s"), ev.StepFailed(f"0.{number}", "s", {"code": "X"}, 1)]


def asking(number):
    asked = ev.InputRequested(f"q{number}", "approval", "?", deadline=NOON, call=f"0.{number}/", child_position=1)
    return [ev.ChildStarted(f"0.{number}", "c", f"child {number}"), asked]


def abandoning(number):
    called = ev.StepCalled(f"0.{number}.0", f"0.{number}", "subflow", "c", "digest", "")
    started = ev.ChildStarted(called.call, "c", f"child {number}")
    return [ev.StepStarted(called.owner, "s"), called, started, ev.StepCompleted(called.owner, "s", None)]


PILES = {
    "failures": failing,
    "questions": asking,
    "abandoned children": abandoning,
    "signals": lambda number: [ev.SignalReceived(number)],
    "named signals": lambda number: [ev.SignalReceived(number, "name")],
    "messages": lambda number: [ev.InputMessage(f"m{number}", "hello")],
}


def cursors(pile, count):
    cursor = Cursor()
    for number in range(count):
        for payload in pile(number):
            cursor = fold(cursor, ev.Event(f"e-{cursor.length}", "s", cursor.length, payload.event_name, payload, NOON))
        yield cursor


@pytest.mark.parametrize("pile", PILES)
def test_an_event_does_not_copy_what_has_piled_up(pile):
    def memory_of_every_cursor(count):
        tracemalloc.start()
        try:
            kept = list(cursors(PILES[pile], count))
            return tracemalloc.get_traced_memory()[0] / len(kept)
        finally:
            tracemalloc.stop()

    # Copying would give about eight times as much.
    assert memory_of_every_cursor(2000) < 3 * memory_of_every_cursor(250)


@pytest.mark.parametrize("pile", PILES)
def test_a_snapshot_gives_the_pile_back(pile):
    *_, cursor = cursors(PILES[pile], 30)
    assert snapshots.decode(snapshots.encode(snapshots.Snapshot("", cursor)), Cursor).value == cursor
    assert cursor != replace(Cursor(), length=cursor.length, last_id=cursor.last_id)
