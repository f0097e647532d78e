"""The inspector in real Chromium. Any script error, breach of its policy or request to another host fails a test."""

import re

import pytest
from playwright.sync_api import expect

from tests.server.browser import PATIENCE_SECONDS, chromium
from tests.server.hosts import in_thread, over_http
from tests.server.inspector.flows import WORKFLOWS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    faults = []
    settings = {"viewport": {"width": 1400, "height": 900}, "reduced_motion": "reduce", "timezone_id": "Asia/Tokyo"}
    with browser.new_context(**settings) as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("weberror", lambda fault: faults.append(fault.error.stack))
        context.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
        context.on("request", lambda sent: re.match(r"(blob:)?http://127.0.0.1:", sent.url) or faults.append(sent.url))
        yield context.new_page()
    assert faults == []


@pytest.fixture
def http():
    with in_thread(":memory:", WORKFLOWS) as url, over_http(url) as http:
        yield http
