from dataclasses import dataclass
from typing import Literal

import pytest

from open_scaffold import StateError
from open_scaffold.domain.outputs import read_output


@dataclass
class Grade:
    marks: int
    note: str = ""


@pytest.mark.parametrize(
    "text",
    [
        '<think>\nPerhaps {"marks": 1}, or ```json\n{"marks": 2}\n```\n</think>\n\n{"marks": 7}',
        'The template opened the tag. {"marks": 1}</think>{"marks": 7}',
        '<THINKING>Hm.</THINKING> Here:\n```json\n{"marks": 7}\n```',
        'My grade is {"marks": 7}. Anything else?',
        'For {student} [see above]: {"marks": 7}',
        '{"marks": 7}\n\nAgain: {"marks": 7}',
    ],
)
def test_json_is_found_amid_thoughts_and_prose(text):
    assert read_output(text, Grade)[0]["marks"] == 7


def test_a_closing_tag_inside_the_json_is_only_text():
    assert read_output('{"marks": 7, "note": "a</think>b"}', Grade)[0]["note"] == "a</think>b"


def test_a_bare_word_after_a_thought():
    assert read_output("<think>Not no.</think>\nyes", Literal["yes", "no"])[0] == "yes"


@pytest.mark.parametrize(
    "text",
    [
        'Either {"marks": 1} or {"marks": 2}.',
        'Here: {"best": {"marks": 1}, "worst": ',
        'Here: [{"marks": 1} {"marks": 2}]',
        'Here: {"marks": NaN}',
    ],
)
def test_nothing_is_guessed_from_several_values_or_a_broken_one(text):
    with pytest.raises(StateError, match="not JSON"):
        read_output(text, Grade)


def test_json_in_prose_that_does_not_fit_says_why():
    with pytest.raises(StateError, match="marks"):
        read_output('Here: {"note": "fine"}', Grade)


@pytest.mark.parametrize(
    "text", ["```json" + " " * 1_000_000 + "{", "so " + "{ " * 500_000, "so " + "[" * 500_000], ids=len
)
def test_text_that_runs_away_is_refused(text):
    # A search that backtracks would take hours over this.
    with pytest.raises(StateError, match="not JSON"):
        read_output(text, dict)
