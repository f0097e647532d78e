"""Short ways to set a session up, and to find things on the page."""

import re
from urllib.parse import quote

from playwright.sync_api import expect


def start(http, workflow, input=None, id="a", until="input:requested"):
    http.post("/sessions", json={"workflow": workflow, "input": input, "sessionId": id}).raise_for_status()
    wait_for(http, id, until)


def wait_for(http, id, name, start=0):
    with http.stream("GET", f"/sessions/{quote(id)}/events?names={name}&fromPosition={start}") as events:
        assert any(line.startswith("data:") for line in events.iter_lines())


def logged(http, id, name):
    return [event for event in http.get(f"/sessions/{id}/log").json()["events"] if event["name"] == name]


def answers(http, id):
    return [event["payload"]["answer"] for event in logged(http, id, "input:response")]


def final_state(http, id):
    wait_for(http, id, "workflow:completed")
    return http.get(f"/sessions/{id}/state").json()["state"]


def visit(page, http, place):
    page.goto(f"{http.base_url}/#/{place}")


def opened(page):
    """The id of the new session that the page goes to."""
    expect(page).to_have_url(pattern := re.compile(r"#/sessions/([0-9a-f]{32})$"))
    return pattern.search(page.url)[1]


def panel(page, name):
    return page.get_by_role("region", name=name)


def cards(page):
    return page.locator(".asking")


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def click(place, name):
    button(place, name).click()


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def has_status(page, status):
    expect(page.locator("h1 .status")).to_have_text(status)
