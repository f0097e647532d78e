import pytest

from open_scaffold import StateError
from open_scaffold.domain.outputs import read_output


def test_a_fence_that_runs_away_is_refused():
    # A search that backtracks would take hours over this.
    with pytest.raises(StateError, match="not JSON"):
        read_output("```json" + " " * 1_000_000 + "{", dict)
