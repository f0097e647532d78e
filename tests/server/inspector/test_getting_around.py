"""Links, small screens, and where the focus and the scroll go."""

import pytest
from playwright.sync_api import expect

from tests.server.hosts import in_thread
from tests.server.inspector.driving import button, cards, panel, start, visit


@pytest.mark.parametrize("place", ["inbox", "sessions/a"])
def test_a_long_form_keeps_send_in_sight(page, http, place):
    start(http, "census")
    visit(page, http, place)
    expect(button(page, "Send")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("line39")).not_to_be_in_viewport()


def test_small_screens(page, http):
    start(http, "blog", "otters")
    page.set_viewport_size({"width": 1024, "height": 768})
    visit(page, http, "sessions/a")
    expect(cards(page)).to_have_count(1)
    expect(panel(page, "State").locator("ins")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.get_by_label("Position").bounding_box()["width"] > 120
    assert page.get_by_role("main").evaluate("main => main.scrollWidth") <= 360


def test_the_start_of_an_id_will_do_in_a_link(page, http):
    for id in ("abc1", "abd2"):
        start(http, "blog", id=id)
    visit(page, http, "sessions/abc?at=3")
    expect(page).to_have_url(f"{http.base_url}/#/sessions/abc1?at=3")
    visit(page, http, "compare/abc/abd")
    expect(page).to_have_url(f"{http.base_url}/#/compare/abc1/abd2")
    visit(page, http, "sessions/ab")
    expect(page.get_by_role("main").get_by_role("link")).to_have_text(["blog abd2", "blog abc1"])
    visit(page, http, "sessions/x")
    expect(page.get_by_role("alert")).to_contain_text("x")


def test_a_token_in_the_address_unlocks_a_locked_tab(page):
    with in_thread(":memory:", token="sesame") as url:
        page.goto(f"{url}/#/inbox")
        expect(page.get_by_label("Token")).to_be_visible()
        page.evaluate("location.hash = 'token=sesame'")
        expect(page.get_by_role("main")).to_contain_text("No session is waiting")
        assert page.url == f"{url}/#/inbox"


def test_a_new_page_starts_at_its_top(page, http):
    start(http, "census")
    visit(page, http, "inbox")
    page.get_by_label("line39").scroll_into_view_if_needed()
    page.get_by_role("link", name="Workflows").click()
    expect(page.get_by_role("heading", name="Workflows")).to_be_in_viewport()


def test_filters_outlive_a_reload(page, http):
    for id, workflow in (("a1", "blog"), ("a2", "desk"), ("b1", "blog")):
        start(http, workflow, id=id)
    visit(page, http, "")
    page.get_by_label("Find by id").fill("a")
    page.get_by_label("Filter by workflow").select_option("blog")
    page.get_by_label("Filter by status").select_option("waiting")
    page.reload()
    expect(page.locator(".sessions code")).to_have_text(["a1"])
    for label, value in (("Find by id", "a"), ("Filter by workflow", "blog"), ("Filter by status", "waiting")):
        expect(page.get_by_label(label)).to_have_value(value)


def test_the_focus_stays_near_after_each_action(page, http):
    start(http, "booking")
    start(http, "blog", id="b")
    visit(page, http, "inbox")
    for name, focused in (
        ("Approve", cards(page).first),
        ("Dismiss", page.locator(".questions")),
        ("Set guests", button(page, "Unset guests")),
        ("Add to guests", button(page, "Add to guests")),
        ("Remove guests 1", page.get_by_role("group", name="guests")),
    ):
        button(page, name).press("Enter")
        expect(focused).to_be_focused()
    cards(page).get_by_role("link").press("Enter")
    expect(page.get_by_role("main")).to_be_focused()


def test_a_deleted_parent_is_not_offered(page, http):
    start(http, "blog")
    fork = http.post("/sessions/a/fork", json={}).json()["sessionId"]
    visit(page, http, f"sessions/{fork}")
    expect(page.get_by_role("link", name="Compare with parent")).to_be_visible()
    http.delete("/sessions/a")
    expect(page.locator(".facts")).to_contain_text("since deleted")
    expect(page.get_by_role("main").get_by_role("link")).to_have_count(0)
