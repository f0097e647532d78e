from datetime import UTC, datetime

import pytest

from open_scaffold import Event
from open_scaffold.domain import events as ev
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import RULES, fold


def test_every_event_has_a_rule():
    assert set(RULES) == {*ev.PAYLOADS.values(), ev.Emitted}


def test_an_event_with_no_rule_is_not_passed_over():
    class Forgotten(ev.Payload, frozen=True):
        pass

    with pytest.raises(NotImplementedError, match="Forgotten"):
        fold(Cursor(), Event("e-0", "s", 0, "step:forgotten", Forgotten(), datetime.now(UTC)))
