"""A chat on the page."""

from playwright.sync_api import expect

from tests.server.hosts import in_thread, over_http
from tests.server.inspector.driving import button, cards, click, logged, opened, panel, visit
from tests.support.chats import runtime_options, support


def test_a_chat_reads_as_a_conversation_and_can_be_typed_into(page):
    with in_thread(":memory:", [support], **runtime_options) as url, over_http(url) as http:
        visit(page, http, "")
        page.get_by_label("First message").fill("3000")
        click(page, "Start")
        id, talk, box = opened(page), panel(page, "Conversation"), page.get_by_label("Message", exact=True)
        said = talk.locator(".part > .text")
        expect(said).to_have_text(["3000", "Heard: 3000"])

        def say(text):
            box.fill(text)
            box.press("Enter")
            expect(box).to_have_value("")

        say("ramble")
        expect(talk.locator(".streaming")).to_have_text("Well, now")
        box.fill("use transfer_to_billing")
        click(talk, "Stop")
        expect(talk.locator(".assistant").last).to_contain_text("stopped")
        expect(button(talk, "Stop")).to_be_disabled()
        expect(page.locator(".streaming")).to_have_count(0)
        page.reload()
        expect(box).to_have_value("use transfer_to_billing")

        page.route("**/messages", lambda route: (route.fetch(), route.abort()), times=1)
        box.press("Enter")
        expect(talk.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(box).to_have_value("use transfer_to_billing")
        click(talk, "Send")
        expect(box).to_have_value("")
        expect(talk.locator(".assistant h3").last).to_contain_text("billing")
        assert len(logged(http, id, "input:message")) == 3

        say("use pay")
        click(page, "Show 1 new question")  # The pointer rests on Send, below where the card goes.
        expect(cards(page)).to_contain_text('"use pay"')
        click(cards(page), "Approve")
        expect(said.last).to_have_text("Heard: paid")
        say("fail")
        page.set_viewport_size({"width": 1400, "height": 750})
        expect(talk.locator(".part.error")).to_be_in_viewport()

        ramble = logged(http, id, "input:message")[1]["payload"]["id"]
        http.post(f"/sessions/{id}/messages", json={"message": "<b>Hi</b>", "replace": ramble}).raise_for_status()
        expect(said).to_have_text(["3000", "Heard: 3000", "<b>Hi</b>", "Heard: <b>Hi</b>"])
