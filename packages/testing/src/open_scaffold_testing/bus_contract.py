"""The tests that every `EventBus` must pass."""

from collections.abc import Sequence

import pytest

from open_scaffold import Event, EventBus
from open_scaffold_testing.samples import sample_events


class _Heard(list[tuple[str, list[Event]]]):
    def __call__(self, session_id: str, events: Sequence[Event]) -> None:
        self.append((session_id, list(events)))


@pytest.mark.anyio
class EventBusContract:
    """The tests that every `EventBus` must pass. Subclass it as `Test...`, with a `bus` fixture."""

    async def test_a_listener_hears_its_own_session_in_order(self, bus: EventBus) -> None:
        heard, first, second = _Heard(), sample_events("a", 0, 2), sample_events("a", 2, 3)
        bus.subscribe("a", heard)
        bus.publish("a", first)
        bus.publish("b", sample_events("b", 0, 1))
        bus.publish("a", second)
        assert heard == [("a", first), ("a", second)]

    async def test_a_listener_to_all_hears_every_session_even_without_events(self, bus: EventBus) -> None:
        heard = _Heard()
        bus.subscribe(None, heard)
        bus.publish("a", [])
        bus.publish("b", [])
        assert heard == [("a", []), ("b", [])]

    async def test_nothing_is_kept_for_a_later_listener(self, bus: EventBus) -> None:
        heard = _Heard()
        bus.publish("a", sample_events("a", 0, 1))
        bus.subscribe("a", heard)
        assert heard == []

    async def test_stopping_ends_one_subscription_and_can_be_repeated(self, bus: EventBus) -> None:
        heard = _Heard()
        stop = bus.subscribe("a", heard)
        stop()
        bus.subscribe("a", heard)
        stop_another = bus.subscribe("a", heard)
        stop()
        stop_another()
        bus.publish("a", [])
        assert heard == [("a", [])]

    async def test_a_listener_may_stop_itself_while_it_is_called(self, bus: EventBus) -> None:
        once, always = _Heard(), _Heard()

        def hear_once(session_id: str, events: Sequence[Event]) -> None:
            once(session_id, events)
            stop()

        stop = bus.subscribe("a", hear_once)
        bus.subscribe("a", always)
        bus.publish("a", [])
        bus.publish("a", [])
        assert (len(once), len(always)) == (1, 2)

    async def test_a_listener_that_raises_harms_nobody_else(self, bus: EventBus) -> None:
        def fail(session_id: str, events: Sequence[Event]) -> None:
            raise RuntimeError("broken listener")

        heard = _Heard()
        bus.subscribe("a", fail)
        bus.subscribe("a", heard)
        bus.publish("a", [])
        assert heard == [("a", [])]
