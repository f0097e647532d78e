"""What the release's code records, today's plays."""

import json

import anyio
import pytest
from pydantic import BaseModel

from open_scaffold import StateError
from open_scaffold.domain.outputs import read_output
from tests.formats import misfits
from tests.support.release import run_release

RECORD = """
import json, runpy, sys, anyio
print(json.dumps(anyio.run(runpy.run_path(sys.argv[1])["run_all"], sys.argv[2], "live")))
"""


def test_recordings_with_misfits_and_pydantic_fields_play(tmp_path):
    turns = json.loads(run_release(RECORD, misfits.__file__, tmp_path).stdout)
    assert set(turns.values()) == {2, 3}
    assert anyio.run(misfits.run_all, tmp_path, "playback") == turns


def test_a_model_is_not_told_to_mend_what_pydantic_converts():
    class Pair(BaseModel):
        left: int
        right: int

    with pytest.raises(StateError, match="at /right"):
        read_output('{"left": "5", "right": "many"}', Pair)
