"""Checks, summaries, fallbacks and sub-agents on the page."""

from playwright.sync_api import expect

from tests.server.acting import runtime_options, voyage
from tests.server.hosts import in_thread, over_http
from tests.server.inspector.driving import panel, start, visit


def test_only_what_stood_is_a_reply_and_only_what_was_sent_is_a_prompt(page):
    with in_thread(":memory:", [voyage], **runtime_options) as url, over_http(url) as http:
        start(http, "voyage", until="workflow:completed")
        visit(page, http, "sessions/a")
        call, lead = panel(page, "Call"), page.locator(".span.agent")
        expect(lead).to_contain_text("by fake:second · 1 rejected · 1 summary")
        lead.click()
        expect(call.locator(".part.assistant > .text:not(:empty)")).to_have_text(["Sail at noon."])
        expect(call.locator(".void .text")).to_have_text(["Half a thou", "Perhaps at six.", "Half a thou"])
        expect(call).to_contain_text("fake:first failed, so the next model takes the turn")
        expect(call).to_contain_text("Summary of 1 message")
        call.locator(".turn").nth(1).click()
        expect(call.locator(".prompt").first).to_contain_text("They asked about tides.")
        expect(call.locator(".prompt").first).not_to_contain_text("Mind the tide.")

        page.locator(".span.child").click()
        expect(call.locator(".part.assistant > .text")).to_have_text(["At noon."])
        expect(call.get_by_role("link", name="Open child")).to_be_visible()
