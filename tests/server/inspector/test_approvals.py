"""A click acts on what the person was reading."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from open_scaffold import assign, human
from tests.server.hosts import in_thread, over_http
from tests.server.inspector.driving import (
    answers,
    button,
    cards,
    click,
    final_state,
    has_status,
    logged,
    middle,
    panel,
    start,
    visit,
    wait_for,
)
from tests.server.inspector.flows import ClockAhead
from tests.support.flows import one_phase


def boxes(locator):
    return [each.bounding_box() for each in locator.all()]


def test_a_new_card_does_not_take_the_place_under_the_pointer(page, http):
    start(http, "blog", "first")
    visit(page, http, "inbox")
    page.mouse.move(*(aim := middle(button(page, "Approve"))))
    start(http, "blog", "second", id="b")
    expect(cards(page)).to_have_count(2)
    page.mouse.click(*aim)
    expect(cards(page).first).to_contain_text("Approved by you.")
    assert (answers(http, "a"), answers(http, "b")) == ([True], [])


@pytest.mark.parametrize("place", ["inbox", "sessions/a"])
def test_a_second_click_does_not_deny_the_unseen_rewrite(page, http, place):
    start(http, "blog", "otters")
    visit(page, http, place)
    page.mouse.click(*(aim := middle(button(page, "Deny"))))
    expect(cards(page)).to_have_count(2)
    page.mouse.click(*aim)
    expect(cards(page).first).to_contain_text("Denied by you.")
    click(page, "Approve")
    final_state(http, "a")
    assert answers(http, "a") == [False, True]
    click(cards(page).first, "Dismiss")
    expect(cards(page)).to_contain_text(["Approved by you."])
    expect(cards(page)).to_have_count(1)


def test_the_second_half_of_a_double_click_answers_nothing(page, http):
    start(http, "blog", "otters")
    visit(page, http, "sessions/a")
    page.mouse.move(*middle(button(page, "Deny")))
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    click(page, "Approve")
    assert final_state(http, "a")["approved"]
    assert answers(http, "a") == [True]


@pytest.mark.parametrize("width", [1400, 360])
def test_cards_keep_their_places_however_their_questions_end(page, http, width):
    page.set_viewport_size({"width": width, "height": 900})
    for id, workflow in zip("abcde", ("blog", "desk", "note", "blog", "blog"), strict=True):
        start(http, workflow, id=id)
    visit(page, http, "inbox")
    expect(cards(page)).to_have_count(5)
    before = boxes(cards(page))
    http.post("/sessions/a/pause")
    http.post("/sessions/b/input", json={"answer": {"decision": "deny", "reason": "too much"}, "by": "finance"})
    http.post("/sessions/c/input", json={"answer": "long " * 200})
    http.post("/sessions/d/abort", json={})
    http.delete("/sessions/e")
    ends = ["was deleted", "stopped without an answer", 'Answered "long', "(too much) elsewhere, by finance", "paused"]
    expect(cards(page)).to_contain_text(ends)
    assert boxes(cards(page)) == before


def test_a_card_that_would_move_what_is_under_the_pointer_waits(page, http):
    start(http, "blog", "otters")
    visit(page, http, "sessions/a")
    expect(cards(page)).to_have_count(1)
    expect(page.locator(".phase")).to_have_count(3)
    button(page, "Edit and fork").hover()
    before = boxes(button(page, "Edit and fork"))
    http.post("/sessions/a/input", json={"answer": False})
    expect(button(page, "Show 1 new question")).to_be_visible()
    assert (cards(page).count(), boxes(button(page, "Edit and fork"))) == (1, before)
    click(page, "Show 1 new question")
    expect(cards(page)).to_have_count(2)

    button(page, "Edit and fork").hover()
    http.post("/sessions/a/input", json={"answer": False})
    expect(button(page, "Show 1 new question")).to_be_attached()
    page.mouse.move(5, 5)
    expect(cards(page)).to_have_count(3)


def test_the_sidebar_and_the_controls_hold_still_under_the_pointer(page, http):
    start(http, "blog")
    visit(page, http, "sessions/a")
    rows, controls = page.locator(".sessions a"), page.locator(".heading button")
    rows.hover()
    before = boxes(controls)
    start(http, "blog", id="b")
    http.post("/sessions/a/abort", json={})
    expect(rows).to_have_text([re.compile("aborted")])
    has_status(page, "aborted")
    assert boxes(controls) == before
    page.mouse.move(700, 5)
    expect(rows.locator("code")).to_have_text(["b", "a"])


def test_the_tab_that_loses_says_so_and_what_won(page, http):
    start(http, "blog", "otters")
    late, sent = page.context.new_page(), []
    late.route("**/input", lambda route: sent.append(route))
    for each in (page, late):
        visit(each, http, "inbox")
    with late.expect_request("**/input"):
        click(late, "Deny")
    click(page, "Approve")
    final_state(http, "a")
    expect(cards(late)).to_contain_text("Approved elsewhere")
    sent[0].continue_()
    verdict = "Your answer was not taken. Approved elsewhere, by inspector."
    expect(late.get_by_role("alert")).to_have_text(verdict)
    start(http, "blog", id="b")
    expect(cards(late)).to_have_count(2)
    expect(late.get_by_role("alert")).to_have_text(verdict)


def test_an_answer_after_the_time_out_says_that_the_default_won(page):
    question = human.approval("Pay?", timeout=3600, default=False)
    flow, clock = one_phase({"paid": None}, human=question, on_response=assign("paid")), ClockAhead()
    with in_thread(":memory:", [flow], clock=clock) as url, over_http(url) as http:
        start(http, "flow")
        visit(page, http, "inbox")
        expect(cards(page)).to_contain_text("until")
        clock.ahead = timedelta(hours=2)
        click(page, "Approve")
        expect(page.get_by_role("alert")).to_have_text("Your answer was not taken. Time ran out. Denied by default.")


def test_a_fork_opens_its_own_child(page, http):
    start(http, "parent", until="child:waiting")
    fork = http.post("/sessions/a/fork", json={}).json()["sessionId"]
    http.post(f"/sessions/{fork}/resume")
    (child,) = http.get(f"/sessions?parent={fork}").json()["sessions"]
    visit(page, http, f"sessions/{fork}")
    panel(page, "Timeline").get_by_role("button", name="blog").click()
    page.get_by_role("link", name="Open child").click()
    expect(page.locator("h1 code")).to_have_text(child["id"])
    click(page, "Approve")
    final_state(http, fork)
    assert http.get("/sessions/a").json()["status"] == "waiting"

    later = http.post(f"/sessions/{fork}/fork", json={}).json()["sessionId"]
    visit(page, http, f"sessions/{later}?span={logged(http, later, 'child:started')[0]['position']}")
    expect(page.get_by_role("link", name=f"Open the original's child {child['id'][:8]}")).to_be_visible()


def test_a_card_shows_what_is_being_approved(page, http):
    start(http, "blog", "otters")
    start(http, "parent", id="top", until="child:waiting")
    http.post("/sessions/a/pause")
    page.clock.install()
    page.clock.fast_forward("10:00")
    visit(page, http, "inbox")
    from_child, own = cards(page).first, cards(page).last
    expect(own).to_contain_text(re.compile(r'blog a.*paused.*asked 1\d min ago.*"otters".*"On: Write about otters\."'))
    expect(from_child).to_contain_text(re.compile(r'parent top.*child.*"kin".*From writer.*"On: Write about kin\."'))
    expect(from_child).not_to_contain_text(re.compile("paused|approved"))
    click(from_child, "State")
    expect(from_child).to_contain_text('topic"kin"')
    click(own, "Approve")
    expect(own).to_contain_text("It takes effect once the session is resumed.")


def test_in_compare_each_card_names_its_session(page, http):
    start(http, "blog", "otters")
    patches = [{"op": "replace", "path": "/text", "value": "Mine."}]
    fork = http.post("/sessions/a/fork", json={"patches": patches}).json()["sessionId"]
    visit(page, http, f"compare/a/{fork}")
    expect(cards(page).get_by_role("link")).to_have_text(["blog a", f"blog {fork[:8]}"])
    expect(cards(page).last).to_contain_text("A fork has edited the state since.")
    click(cards(page).last, "Approve")
    wait_for(http, fork, "input:response")
    assert answers(http, "a") == []


def test_a_failed_load_of_the_inbox_is_shown(page, http):
    page.route("**/inbox?*", lambda route: route.abort())
    visit(page, http, "inbox")
    expect(page.get_by_role("alert")).to_have_text("The inbox may be out of date. The server cannot be reached.")
    page.unroute("**/inbox?*")
    start(http, "blog")
    expect(cards(page)).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)
