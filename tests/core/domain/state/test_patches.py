import copy
import json
from datetime import UTC, datetime

import pytest

from open_scaffold.domain.errors import InvalidInput, StateError
from open_scaffold.domain.events import Event, StateUpdated, WorkflowPaused
from open_scaffold.domain.state import apply_in_place, apply_patches, compute_state_at, diff
from tests.support.needs import shared_data


@pytest.mark.parametrize("name", ["tests.json", "spec_tests.json"])
def test_the_json_patch_suite(name):
    cases = [case for case in json.loads((shared_data("json-patch") / name).read_text()) if not case.get("disabled")]
    assert cases
    for case in cases:
        untouched = copy.deepcopy(case)
        if "error" in case:
            with pytest.raises(StateError):
                apply_patches(case["doc"], case["patch"])
        else:
            assert apply_patches(case["doc"], case["patch"]) == case.get("expected", case["doc"]), case
        assert case == untouched


@pytest.mark.parametrize(
    "patches",
    [
        None,
        {"op": "remove", "path": "/a"},
        ["remove"],
        [{"op": "test", "path": "/a/0", "value": True}],
        [{"op": "add", "path": "/~2", "value": 1}],
        [{"op": "add", "path": "/b", "value": float("nan")}],
        [{"op": "move", "from": "/a", "path": "/a/0"}],
        [{"op": "remove", "path": "/a/-"}],
        [{"op": "remove", "path": ""}],
        [{"op": "add", "path": 1, "value": 1}],
        [{"op": "add", "path": "a", "value": 1}],
        [{"op": "add", "path": "/a/1/b", "value": 1}],
        [{"op": "replace", "path": "/a/1", "value": 1}],
        [{"op": "move", "from": "", "path": "/b"}],
        [{"op": "remove", "path": "/a/0/b"}],
    ],
)
def test_bad_patches_are_refused(patches):
    with pytest.raises(StateError):
        apply_patches({"a": [1]}, patches)


def test_replay_never_changes_the_values_in_patches():
    patches = [{"op": "add", "path": "/a", "value": {"xs": []}}, {"op": "add", "path": "/a/xs/-", "value": 1}]
    assert apply_in_place({}, patches) == {"a": {"xs": [1]}}
    assert patches[0]["value"] == {"xs": []}


def test_diff_is_exact():
    old = {"n": 1, "xs": [{"a": 1}, {"a": 2}, {"a": 3}], "gone": 0}
    assert diff(old, {"n": True, "xs": [{"a": 2}, {"a": 3}], "new": None}) == [
        {"op": "remove", "path": "/gone"},
        {"op": "replace", "path": "/n", "value": True},
        {"op": "remove", "path": "/xs/0"},
        {"op": "add", "path": "/new", "value": None},
    ]


def test_state_at_each_position():
    push = StateUpdated(patches=[{"op": "add", "path": "/xs/-", "value": 1}])
    payloads = [WorkflowPaused(), StateUpdated(state={"xs": []}), push, StateUpdated(state={"xs": [7]}), push]
    events = [Event(str(n), "s", n, p.event_name, p, datetime.now(UTC)) for n, p in enumerate(payloads)]
    expected = [None, None, {"xs": []}, {"xs": [1]}, {"xs": [7]}, {"xs": [7, 1]}]
    assert compute_state_at(events) == expected[-1]
    assert [compute_state_at(events, position) for position in range(6)] == expected
    for position in (-1, 6):
        with pytest.raises(InvalidInput, match="from 0 to 5"):
            compute_state_at(events, position)


@pytest.mark.parametrize("seed", [[1] * 2000, ["x" * 2000], [{"key": {}}]])
def test_copies_that_blow_a_document_up_are_refused(seed):
    with pytest.raises(StateError, match="more than 64 MiB"):
        apply_patches({"xs": seed}, [{"op": "copy", "from": "/xs", "path": "/xs/-"}] * 40)


def test_copies_cannot_nest_a_document_without_limit():
    patches = [{"op": "copy", "from": "/0", "path": "/0" * (2**n + 1)} for n in range(12)]
    with pytest.raises(StateError, match="100 levels"):
        apply_patches([[]], patches)
