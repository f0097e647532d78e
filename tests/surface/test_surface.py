from pathlib import Path

from tests.surface.listing import surface


def test_nothing_that_was_released_is_gone():
    released = set(Path(__file__).with_name("released.txt").read_text().splitlines())
    assert "open_scaffold.run takes session_id by name" in released
    assert sorted(released - surface()) == []
