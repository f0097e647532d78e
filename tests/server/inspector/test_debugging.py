"""Reading a session, and forking it to some effect."""

import random
import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.server.hosts import in_process, in_thread, over_http
from tests.server.inspector.driving import (
    button,
    click,
    final_state,
    has_status,
    logged,
    opened,
    panel,
    start,
    visit,
    wait_for,
)
from tests.server.inspector.flows import WORKFLOWS, ClockAhead, charge


def position_of(http, name, index=0):
    return logged(http, "a", name)[index]["position"]


def edit_fork(page, http, position, old, new):
    visit(page, http, f"sessions/a?at={position}")
    click(page, "Edit and fork")
    editor = page.get_by_label("State as JSON")
    editor.fill(editor.input_value().replace(old, new, 1))
    return page.get_by_role("dialog")


def take_the_offer(page, dialog, position):
    click(dialog, f"Fork at {position} instead")
    expect(dialog.get_by_role("heading")).to_have_text(f"Fork at position {position}")
    expect(dialog.locator(".notice")).to_have_count(0)
    click(dialog, "Fork and run")
    return opened(page)


def test_a_failure_shows_its_file_line_and_traceback(page, http):
    start(http, "payment", until="workflow:failed")
    visit(page, http, "sessions/a")
    banner = page.locator(".session > .problem")
    for place in (banner, panel(page, "Call")):
        expect(place.locator(".place")).to_have_text(re.compile(r"flows\.py:\d+$"))
    banner.get_by_text("Traceback", exact=True).click()
    raising = f"{charge.__code__.co_filename}:{charge.__code__.co_firstlineno + 1}"
    for place in (banner, panel(page, "Call")):
        expect(place.locator(".traceback")).to_be_visible()
        expect(place.locator(".traceback")).to_contain_text('return {}["<b>card</b>"]')
        assert place.locator(".place").text_content() == raising


def test_a_function_leads_with_its_calls_and_says_what_it_waits_for(page, http):
    start(http, "payout", "A1")
    visit(page, http, "sessions/a")
    expect(button(page, "Approve")).to_be_visible()
    http.post("/sessions/a/signal", json={"value": "boss", "name": "waived"}).raise_for_status()
    expect(page.locator(".asking")).to_contain_text("Withdrawn.")
    expect(page.locator(".notice")).to_have_text(re.compile("scaffold signal a VALUE --name 'paid out'$"))
    rows = panel(page, "Timeline").locator(".span")
    names = ["payout waiting", 'pay("A1")', 'price("A1")', 'receive("paid out") waiting']
    expect(rows.locator(".name")).to_contain_text(names)
    expect(rows.filter(has_text="Pay 140?")).to_contain_text("withdrawn")
    indents = [round(icon.bounding_box()["x"]) for icon in rows.locator(".icon").all()]
    assert [sorted(set(indents)).index(each) for each in indents] == [0, 1, 2, 1, 1, 1]
    expect(page.locator(".travel .graph")).to_have_count(0)


def test_strings_are_shown_in_quotes(page, http):
    start(http, "untyped", ["3000", 3000], until="workflow:completed")
    start(http, "editor", "3000", id="b", until="workflow:completed")
    visit(page, http, "sessions/a")
    expect(panel(page, "State").locator(".entries .entry")).to_have_text(['0"3000"', "13000"])
    visit(page, http, "sessions/b")
    for name in ("Timeline", "Call"):
        expect(panel(page, name)).to_contain_text('"3000"')


def test_a_file_in_a_message_is_a_named_attachment(page, http):
    start(http, "files", until="workflow:completed")
    visit(page, http, "sessions/a")
    shown = ["sales.csvtext/csv", "terms.pdfapplication/pdf · https://files.example/terms"]
    expect(page.locator(".attachment")).to_have_text(shown)
    with page.expect_download() as download:
        page.locator(".attachment").get_by_role("link").click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("sales.csv", "a,b")


def test_a_fork_says_that_the_items_are_fixed(page, http):
    start(http, "mailing")
    dialog = edit_fork(page, http, position_of(http, "step:started"), "bob", "cy")
    expect(dialog).to_contain_text("The items of send are already fixed")
    fork = take_the_offer(page, dialog, position_of(http, "fanout:started"))
    wait_for(http, fork, "input:requested")
    assert http.get(f"/sessions/{fork}/state").json()["state"]["out"] == ["ann", "cy"]


def test_a_fork_says_that_a_finished_reply_overwrites_the_edit(page, http):
    start(http, "blog", "otters")
    replied = position_of(http, "agent:completed") + 1
    dialog = edit_fork(page, http, replied, '"text": ""', '"text": "Mine."')
    expect(dialog).to_contain_text("The finished result of writer overwrites /text.")
    fork = take_the_offer(page, dialog, replied + 1)
    wait_for(http, fork, "input:requested")
    assert http.get(f"/sessions/{fork}/state").json()["state"]["text"] == "Mine."


@pytest.mark.parametrize(
    ("old", "new", "after", "text"),
    [
        ("otters", "voles", "phase:entered", "On: Write about voles."),
        ("On: Write about otters.", "Mine.", "state:updated", "Mine."),
    ],
)
def test_a_fork_says_that_the_session_has_ended(page, http, old, new, after, text):
    start(http, "blog", "otters")
    http.post("/sessions/a/input", json={"answer": True})
    final_state(http, "a")
    dialog = edit_fork(page, http, "", old, new)
    expect(dialog).to_contain_text("The session has ended here")
    fork = take_the_offer(page, dialog, position_of(http, after, after == "state:updated") + 1)
    expect(button(page, "Approve").or_(button(page, "Show 1 new question"))).to_be_visible()
    assert http.get(f"/sessions/{fork}/state").json()["state"]["text"] == text


def test_a_fork_names_what_may_run_again(page, http):
    start(http, "mailing")
    for position, names in (
        (position_of(http, "step:started", 1), ["step mail", "step shred", "tool refund"]),
        (position_of(http, "agent:started"), ["step shred", "tool refund"]),
        (position_of(http, "input:requested"), ["step shred"]),
    ):
        expect(edit_fork(page, http, position, "", "").locator(".effects span")).to_have_text(names)
        page.keyboard.press("Escape")


def test_a_diff_goes_to_the_difference_and_marks_its_words(page, http):
    filler = "The river is long. " * 500
    start(http, "editor", f"{filler}One otter swam. {filler}An otter slept. {filler}", until="workflow:completed")
    visit(page, http, "sessions/a")
    old, new = (panel(page, "State").locator(side) for side in ("del", "ins"))
    expect(old.locator("mark")).to_have_text(["otter", "otter"])
    expect(new.locator("mark")).to_have_text(["vole", "vole"])
    expect(new).to_contain_text(re.compile("^….*One vole swam.*….*An vole slept.*…$"))
    assert len(new.inner_text()) < 300
    new.get_by_role("button").first.click()
    expect(new).to_contain_text(f'"{filler}One vole')


def test_the_runs_of_a_diff_make_up_both_texts(page, http):
    chance = random.Random(0)
    pieces = ["otter", "vole", " ", " ", "\\n", "é", "🦦", ".", *map(str, range(20))]
    pairs = [["".join(chance.choices(pieces, k=size)) for _ in "ab"] for size in (0, 1, 2, 5, 30, 5_000) * 8]
    visit(page, http, "inbox")
    compare = """async (pairs) => {
        const { compareWords } = await import("./inspector/shared/words.js");
        return pairs.map((pair) => compareWords(...pair));
    }"""
    for pair, sides in zip(pairs, page.evaluate(compare, pairs), strict=True):
        assert ["".join(run["text"] for run in runs) for runs in sides] == pair
        assert any(run["changed"] for runs in sides for run in runs) == (pair[0] != pair[1])


def test_stepping_keeps_the_chosen_call_and_a_position_can_be_typed(page, http):
    start(http, "mailing")
    visit(page, http, "sessions/a")
    panel(page, "Timeline").get_by_role("button", name="mail #0").click()
    slider, title = page.get_by_label("Position"), panel(page, "Call").get_by_role("heading", level=2)
    chosen_at = position_of(http, "step:completed") + 1
    expect(slider).to_have_value(str(chosen_at))
    page.keyboard.press("ArrowRight")
    expect(slider).to_have_value(str(chosen_at + 1))
    click(page, "Next event")
    expect(slider).to_have_value(str(chosen_at + 2))
    expect(panel(page, "Timeline").get_by_role("button", name="mail #1")).not_to_contain_class("ahead")
    expect(title).to_have_text("mail #0")
    page.get_by_label("Go to").fill(typed := str(position_of(http, "agent:started") + 1))
    page.keyboard.press("Enter")
    expect(slider).to_have_value(typed)
    expect(title).to_have_text("clerk")


def test_calls_side_by_side_are_each_watched_as_they_stream(page, http, tmp_path):
    gates = [tmp_path / name for name in "xyz"]
    start(http, "choir", list(map(str, gates)), until="text:delta")
    visit(page, http, "sessions/a")
    call = panel(page, "Call")
    expect(call.locator(".streaming")).to_have_text(["Once upon a time"] * 3)
    click(call, "teller #0")
    expect(call.locator(".prompt")).to_contain_text(str(gates[0]))
    gates[1].touch()
    expect(panel(page, "Timeline")).to_contain_text("the end.")
    expect(call.locator(".streaming")).to_have_count(1)
    gates[0].touch()
    expect(call.locator(".assistant .text")).to_have_text(["Once upon a time, the end."])
    gates[2].touch()


def test_a_resumed_step_leaves_out_the_idle_time(page, tmp_path):
    with in_thread(":memory:", WORKFLOWS, clock=(clock := ClockAhead())) as url, over_http(url) as http:
        start(http, "reader", str(tmp_path / "gate"), until="workflow:failed")
        (tmp_path / "gate").write_text("here")
        clock.ahead = timedelta(hours=9)
        http.post("/sessions/a/resume")
        final_state(http, "a")
        visit(page, http, "sessions/a")
        expect(page.locator(".facts")).to_contain_text("9 h")
        expect(page.locator(".span > .figure")).to_have_text(re.compile(r"^[\d.]+ m?s$"))


def test_a_step_that_a_crash_cut_short_leaves_out_the_idle_time(page, tmp_path):
    with in_process(tmp_path / "a.db") as (_, url), over_http(url) as http:
        start(http, "held", str(tmp_path / "gate"), until="step:started")
    (tmp_path / "gate").touch()
    (clock := ClockAhead()).ahead = timedelta(hours=9)
    with in_thread(tmp_path / "a.db", clock=clock) as url, over_http(url) as http:
        final_state(http, "a")
        visit(page, http, "sessions/a")
        expect(page.locator(".facts")).to_contain_text("9 h")
        expect(page.locator(".span > .figure")).to_have_text(re.compile(r"^[\d.]+ m?s$"))


def test_pause_shows_pausing_until_the_work_in_flight_ends(page, http, tmp_path):
    start(http, "held", str(tmp_path / "gate"), until="step:started")
    visit(page, http, "sessions/a")
    click(page, "Pause")
    has_status(page, "pausing")
    (tmp_path / "gate").touch()
    has_status(page, "paused")
    expect(button(page, "Pause")).to_be_focused()
