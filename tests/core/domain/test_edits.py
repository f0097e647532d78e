import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from open_scaffold.domain.edits import apply_edits, edits_between

LINES = [random.Random(n).randbytes(40).hex() + "\n" for n in range(300)]
pieces = st.lists(st.sampled_from(LINES[:6]) | st.text(max_size=5), max_size=20).map("".join)


@given(pieces, pieces)
def test_edits_rebuild_the_new_text(old, new):
    assert apply_edits(old, edits_between(old, new)) == new


@pytest.mark.parametrize(
    "prompt",
    [
        lambda n: "".join(LINES[:n]),
        lambda n: f"Turn {n}.\n{''.join(LINES[:n])}Now answer question {n}.",
        lambda n: "".join(LINES[n - 100 : n]),
    ],
    ids=["growing", "changing at both ends", "sliding window"],
)
def test_only_what_is_new_is_spelt_out(prompt):
    edits = edits_between(prompt(200), prompt(201))
    assert sum(len(edit) for edit in edits if isinstance(edit, str)) < 2 * len(LINES[0])
