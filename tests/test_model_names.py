"""No doc, example, help text or message names a model that the installed SDKs say is going away.

Tests are left out: they replay what older models really sent.
"""

import inspect
import re
from typing import get_args

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types.shared import chat_model, responses_model

from tests.support.needs import ROOT

# OpenAI's SDK gives its shutdown dates only in the docstring that follows each list of names.
RETIRED = set(DEPRECATED_MODELS) | {
    name
    for module in (chat_model, responses_model)
    for name in re.findall(r'"([\w.-]+)"', inspect.getsource(module).partition("Deprecated values:")[2])
}
LISTED = {"openai": get_args(chat_model.ChatModel), "anthropic": get_args(get_args(Model)[0])}
FAMILIES = r"(?:gpt|claude|o\d)"  # the same prefixes also reach local models
PATTERNS = ["*.md", "Makefile", "docs/**/*.md", "apps/**/*.py", "apps/**/*.yaml", "packages/**/*.py"]
TEXTS = {str(path.relative_to(ROOT)): path.read_text() for pattern in PATTERNS for path in ROOT.glob(pattern)}


def retired_in(text):
    """A pattern for a family of models, such as "*gpt-4*", recommends none of them."""
    text = re.sub(r'"[\w.-]*\*[\w.*-]*"', "", text)
    return sorted(RETIRED.intersection(re.findall(r"\w(?:[\w.-]*\w)?", text)))


@pytest.mark.parametrize("name", ["gpt-5-mini", "o3", *DEPRECATED_MODELS])
def test_a_retired_name_is_noticed(name):
    assert retired_in(f"Pass --model host:{name}. Or {name}-next.") == [name]


def test_no_retired_model_is_named():
    assert "README.md" in TEXTS
    assert {path: names for path, text in TEXTS.items() if (names := retired_in(text))} == {}


@pytest.mark.parametrize("host", LISTED)
def test_the_sdks_list_each_model_that_is_named(host):
    """A model that is gone for good drops out of an SDK's lists altogether."""
    named = {name for text in TEXTS.values() for name in re.findall(rf"\b{host}[a-z-]*:({FAMILIES}[\w.-]*\w)", text)}
    assert named
    assert named - set(LISTED[host]) == set()
