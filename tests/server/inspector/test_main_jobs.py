"""The inspector's main jobs, from end to end."""

import re

from playwright.sync_api import expect

from tests.server.hosts import in_thread, over_http
from tests.server.inspector.driving import cards, click, has_status, panel, start, visit


def test_start_a_session_and_watch_it_stream(page, http, tmp_path):
    visit(page, http, "")
    story = page.get_by_role("form", name="story")
    story.get_by_label("Input").fill(str(tmp_path / "gate"))
    click(story, "Start")
    expect(panel(page, "Call").locator(".streaming")).to_have_text("Once upon a time")
    expect(panel(page, "Call").locator(".prompt")).to_contain_text(str(tmp_path / "gate"))
    expect(page.locator(".phase[aria-current=true]")).to_contain_text("work")
    (tmp_path / "gate").touch()
    has_status(page, "completed")
    expect(panel(page, "Call").locator(".assistant .text")).to_have_text(["Once upon a time, the end."])
    expect(page.get_by_role("navigation")).to_contain_text("storynow")
    expect(page.locator(".edge.taken")).to_have_count(1)
    page.keyboard.press("Home")
    expect(panel(page, "State")).to_contain_text("no state yet")


def test_answer_each_kind_of_question_in_the_inbox(page, http):
    visit(page, http, "inbox")
    main = page.get_by_role("main")
    expect(main).to_contain_text("No session is waiting")
    start(http, "survey")
    click(main, "Deny")
    click(main, '{"custom":true}')
    main.get_by_label("Answer").fill("Two\nlines")
    click(main, "Send")
    expect(cards(page).nth(2)).to_contain_text('Answered "Two\\nlines" by you.')
    expect(main.get_by_label("item")).to_have_value("tea")
    main.get_by_label("count").fill("12345678901234567890")
    main.get_by_label("gift").check()
    main.get_by_label("speed").select_option("express")
    for number, tag in enumerate(("drop", "keep"), 1):
        click(main, "Add to tags")
        main.get_by_role("textbox", name=f"tags {number}").fill(tag)
    click(main, "Remove tags 1")
    click(main, "Set address")
    main.get_by_label("city").fill("Évora")
    click(main, "Send")
    http.get("/sessions/a/events")
    state = http.get("/sessions/a/state").json()["state"]
    assert state["out"] == [False, {"custom": True}, "Two\nlines"]
    assert state["order"] == {
        "item": "tea",
        "count": 12345678901234567890,
        "gift": True,
        "speed": "express",
        "tags": ["keep"],
        "address": {"city": "Évora", "floor": None},
    }
    start(http, "parent", id="top")
    expect(cards(page).locator("header a")).to_have_text(["survey a"] * 4 + ["parent top"])


def test_a_tool_is_approved_with_edits_or_denied_with_a_reason(page, http):
    for id in "ab":
        start(http, "desk", id=id)
    visit(page, http, "sessions/a")
    click(page, "Edit arguments")
    page.get_by_role("spinbutton", name="amount").fill("5")
    click(page, "Approve with edits")
    expect(panel(page, "State")).to_contain_text("Told: refunded 5")
    visit(page, http, "sessions/b")
    page.get_by_label("Reason to deny").fill("too much")
    page.keyboard.press("Enter")
    expect(panel(page, "State")).to_contain_text(re.compile("Told: .*too much"))


def test_scrub_edit_fork_and_compare(page, http):
    start(http, "blog", "otters")
    visit(page, http, "sessions/a")
    expect(panel(page, "Timeline")).to_contain_text("1,234 tok $0.0125")
    expect(panel(page, "State").locator("ins")).to_have_text('"On: Write about otters."')
    page.keyboard.press("[")
    expect(page.get_by_label("Position")).to_have_value("8")
    page.keyboard.press("ArrowLeft")
    expect(panel(page, "State")).not_to_contain_text("On: Write")
    page.keyboard.press("[")
    expect(page).to_have_url(re.compile(r"#/sessions/a\?at=3$"))
    page.reload()
    expect(page.get_by_label("Position")).to_have_value("3")
    expect(panel(page, "State")).to_contain_text("otters")
    page.keyboard.press("f")
    editor = page.get_by_label("State as JSON")
    state = editor.input_value()
    editor.fill(state[:-3])
    expect(page.get_by_role("button", name="Fork and run")).to_be_disabled()
    editor.fill(state.replace('"otters"', "5"))
    click(page, "Fork and run")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("topic")
    editor.fill(state.replace("otters", "voles"))
    click(page, "Fork and run")
    page.get_by_role("link", name="Compare with parent").click()
    differences = panel(page, "How their states differ")
    expect(differences.locator("del")).to_have_text(['"otters"', '"On: Write about otters."'])
    expect(differences.locator("ins")).to_have_text(['"voles"', '"On: Write about voles."'])
    assert len(http.get("/sessions").json()["sessions"]) == 2


def test_markup_and_escape_codes_stay_text(page, http):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    start(http, "blog", f"{markup}\x1b[31m\u202e", id="<i>a?b#c&d%")
    visit(page, http, "")
    page.get_by_role("navigation").get_by_role("link", name="<i>a?b#c&d%").click()
    panel(page, "Timeline").get_by_role("button", name="writer").click()
    expect(panel(page, "State").locator("ins")).to_contain_text("On: Write")  # the change that this call made
    for name in ("Timeline", "Call", "State"):
        expect(panel(page, name)).to_contain_text(f"{markup}␛[31m\\u202e")
    click(page, "Log")
    expect(panel(page, "Log")).to_contain_text(markup)
    expect(page.locator("main img, main b, h1 i")).to_have_count(0)


def test_a_long_session_is_scrubbed_without_loading_it(page, http):
    start(http, "counter", 1_500, until="workflow:completed")
    loaded = []
    page.on("requestfinished", lambda request: "/sessions/a" in request.url and loaded.append(request))
    visit(page, http, "sessions/a")
    for position, count in ((3_001, 750), (41, 10)):
        page.get_by_label("Position").fill(str(position))
        expect(panel(page, "State").locator(".entry.changed")).to_have_text(f"count{count - 1}")
        expect(page.locator(".visits")).to_have_text(f"×{count}")  # noqa: RUF001
    assert page.locator(".span").count() <= 100
    whole = len(http.get("/sessions/a/export").content)
    assert sum(request.sizes()["responseBodySize"] for request in loaded) < whole / 5


def test_controls_failures_and_children(page, http):
    start(http, "broken", id="bad", until="workflow:failed")
    start(http, "parent")
    visit(page, http, "sessions/bad")
    expect(panel(page, "Call")).to_contain_text("no luck")
    visit(page, http, "sessions/a")
    click(page, "Verify")
    expect(page.get_by_role("dialog")).to_contain_text("agrees with")
    page.keyboard.press("Escape")
    for name, status in (("Pause", "paused"), ("Resume", "waiting")):
        click(page, name)
        has_status(page, status)
    panel(page, "Timeline").get_by_role("button", name="blog").click()
    page.get_by_role("link", name="Open child").click()
    expect(panel(page, "State")).to_contain_text("On: Write about kin.")
    click(page, "Abort")
    expect(page.get_by_role("dialog")).to_contain_text("its parent is aborted with it")
    click(page, "Cancel")
    page.go_back()
    with page.expect_download() as download:
        click(page, "Export")
    assert download.value.path().read_bytes() == http.get("/sessions/a/export").content
    for name in ("Abort", "Delete"):
        click(page, name)
        click(page.get_by_role("dialog"), name)
        if name == "Abort":
            has_status(page, "aborted")
    expect(page.locator(".sessions a")).to_have_count(1)


def test_the_token_is_asked_for_or_taken_from_the_link(page):
    with in_thread(":memory:", token="open sesame") as url:
        page.goto(url)
        page.get_by_label("Token").fill("barley")
        click(page, "Unlock")
        expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
        page.get_by_label("Token").fill("open sesame")
        page.keyboard.press("Enter")
        expect(page.get_by_role("form", name="blog")).to_be_visible()
        fresh = page.context.new_page()
        fresh.goto(f"{url}/#token=open%20sesame")
        expect(fresh.get_by_role("form", name="blog")).to_be_visible()
        assert "sesame" not in fresh.url


def test_it_outlives_a_restart_and_draws_a_path_without_the_code(page, tmp_path):
    with in_thread(tmp_path / "a.db") as url, over_http(url) as http:
        start(http, "blog")
        visit(page, http, "sessions/a")
        expect(page.locator(".phase")).to_have_count(3)
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    with in_thread(tmp_path / "a.db", workflows=(), port=http.base_url.port):
        expect(page.locator(".phase")).to_have_count(2)
        click(page, "Approve")
        expect(page.get_by_role("main")).to_contain_text("does not have the code of blog")


def test_light_and_dark(page, http):
    page.emulate_media(color_scheme="dark")
    visit(page, http, "inbox")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")
    click(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")
