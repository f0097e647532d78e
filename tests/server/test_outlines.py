"""What the inspector's outline makes of events that are slow to bring about."""

from datetime import UTC, datetime

from open_scaffold import Event
from open_scaffold import events as ev
from open_scaffold_server.inspecting.outlines import Index

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def outline(*payloads):
    index = Index()
    for position, payload in enumerate(payloads):
        index.add(Event(f"e-{position}", "s", position, payload.event_name, payload, NOW))
    return index.outline(len(payloads), 100)


def test_a_crash_is_told_until_the_session_goes_on():
    crashed = ev.WorkflowCrashed(3, NOW)
    assert outline(crashed).crashed == crashed
    assert outline(crashed, ev.WorkflowResumed()).crashed is None


def test_each_dropped_signal_is_a_failed_row():
    spans = outline(*(ev.SignalDropped(1, {"message": why}) for why in ("odd", "late"))).spans
    assert [(span.status, span.preview) for span in spans] == [("failed", "odd"), ("failed", "late")]


def test_a_cancelled_call_takes_those_within_it_along():
    spans = outline(
        ev.StepStarted("1.0", "main"),
        ev.StepCalled("1.0.0", "1.0", "step", "pay", "a"),
        ev.StepCalled("1.0.0.0", "1.0.0", "timer", "sleep", "b"),
        ev.StepCalled("1.0.1", "1.0", "step", "other", "c"),
        ev.StepCancelled("1.0.0"),
    ).spans
    assert [span.status for span in spans] == ["running", "cancelled", "cancelled", "running"]
