"""A form sends what it shows, and nothing that is typed is lost."""

import pytest
from playwright.sync_api import expect

from tests.server.inspector.driving import answers, button, cards, click, final_state, opened, start, visit


def test_a_form_sends_what_it_shows(page, http):
    start(http, "booking")
    visit(page, http, "inbox")
    expect(cards(page)).to_contain_text("guestsleft to its default")
    for label, kind, typed in (("day", "date", "2031-02-03"), ("starts", "datetime-local", "2031-02-03T09:30")):
        expect(page.get_by_label(label)).to_have_attribute("type", kind)
        page.get_by_label(label).fill(typed)
    page.get_by_label("extras").fill('{"cot": ')
    click(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("extras must be JSON")
    page.get_by_label("extras").fill('{"cot": 1}')
    click(page, "Send")
    assert final_state(http, "a")["answer"] == {
        "day": "2031-02-03",
        "starts": "2031-02-03T00:30:00Z",  # the browser is in Tokyo
        "guests": ["host"],
        "note": None,
        "extras": {"cot": 1},
    }


def test_a_list_that_is_set_and_left_empty_is_stored_empty(page, http):
    start(http, "booking")
    visit(page, http, "sessions/a")
    page.get_by_label("day").fill("2031-02-03")
    page.get_by_label("starts").fill("2031-02-03T09:30")
    click(page, "Set guests")
    click(page, "Send")
    assert final_state(http, "a")["answer"]["guests"] == []


def test_typing_outlives_a_link_a_reload_and_unset(page, http):
    start(http, "booking")
    start(http, "desk", id="b")
    visit(page, http, "inbox")
    click(page, "Set note")
    click(page, "Edit arguments")
    typed = {"note": "By the window", "extras": '{"half": ', "amount": "7", "Reason to deny": "Hmm"}
    fields = {label: page.get_by_label(label, exact=True) for label in typed}
    for label, text in typed.items():
        fields[label].fill(text)
    click(page, "Unset note")
    expect(button(page, "Set note")).to_be_focused()
    click(page, "Set note")
    cards(page).get_by_role("link", name="booking a").click()
    expect(page.locator("h1 code")).to_have_text("a")
    expect(fields["note"]).to_have_value(typed["note"])
    for move in (page.go_back, page.reload):
        move()
        for label, text in typed.items():
            expect(fields[label]).to_have_value(text)


def test_a_workflows_input_is_kept_until_it_is_sent(page, http):
    visit(page, http, "")
    field = page.get_by_role("form", name="blog").get_by_label("Input")
    field.fill("otters")
    page.get_by_role("link", name="Inbox").click()
    page.go_back()
    expect(field).to_have_value("otters")
    click(page.get_by_role("form", name="blog"), "Start")
    opened(page)
    page.go_back()
    expect(field).to_have_value("")


def test_a_card_stays_when_it_passes_the_fiftieth_place(page, http):
    start(http, "note")
    visit(page, http, "inbox")
    page.get_by_label("Answer").fill("Half a thou")
    for number in range(50):
        start(http, "listener", id=f"newer{number}")
    expect(cards(page)).to_have_count(51)
    expect(button(page, "Show more questions")).to_be_attached()
    page.keyboard.type("ght")
    click(page, "Send")
    assert final_state(http, "a") == {"answer": "Half a thought"}


def test_typing_stays_in_a_card_that_someone_else_answers(page, http):
    start(http, "note")
    visit(page, http, "inbox")
    page.get_by_label("Answer").fill("Mine")
    http.post("/sessions/a/input", json={"answer": "Theirs", "by": "ann"})
    expect(cards(page)).to_contain_text('Answered "Theirs" elsewhere, by ann.')
    expect(page.get_by_label("Answer")).to_have_value("Mine")
    assert answers(http, "a") == ["Theirs"]


def test_the_fork_editor_keeps_its_text_focus_and_position(page, http):
    start(http, "blog", "otters")
    visit(page, http, "sessions/a")
    expect(button(page, "Fork before")).to_be_visible()
    page.get_by_role("button", name="writer").click()
    click(page, "Fork before")
    editor, title = page.get_by_label("State as JSON"), page.get_by_role("dialog").get_by_role("heading")
    original, position = editor.input_value(), title.inner_text()
    editor.fill(refused := original.replace('"otters"', "5"))
    click(page, "Fork and run")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("topic")
    expect(button(page, "Fork and run")).to_be_focused()
    page.keyboard.press("f")
    expect(title).to_have_text(position)
    page.keyboard.press("Escape")
    expect(button(page, "Fork before")).to_be_focused()
    page.keyboard.press("Enter")
    expect(editor).to_have_value(refused)
    click(page, "Undo edits")
    expect(editor).to_have_value(original)


@pytest.mark.parametrize(
    ("workflow", "typed", "choice", "sent"),
    [
        ("untyped", "3000", None, 3000),
        ("untyped", "3000", "Text", "3000"),
        ("untyped", "[1] Otters", None, "[1] Otters"),
        ("untyped", '["a", 1]', None, ["a", 1]),
        ("blog", "3000", None, "3000"),
        ("blog", '"3000"', "JSON", "3000"),
    ],
)
def test_an_untyped_input_is_read_as_on_the_command_line(page, http, workflow, typed, choice, sent):
    visit(page, http, "")
    form = page.get_by_role("form", name=workflow)
    form.get_by_label("Input").fill(typed)
    if choice:
        form.get_by_role("radio", name=choice).check()
    click(form, "Start")
    (started,) = http.get(f"/sessions/{opened(page)}/log?stop=1").json()["events"]
    assert started["payload"]["input"] == sent


def test_an_input_that_was_meant_as_json_is_refused_until_text_is_chosen(page, http):
    visit(page, http, "")
    form = page.get_by_role("form", name="untyped")
    form.get_by_label("Input").fill('{"a": }')
    click(form, "Start")
    expect(form.get_by_role("alert")).to_contain_text("The input must be JSON")
    form.get_by_role("radio", name="Text").check()
    click(form, "Start")
    assert final_state(http, opened(page)) == {"in": '{"a": }'}
