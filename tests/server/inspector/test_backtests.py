"""The pages of real backtests, on a server that has no workflows."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anyio
import pytest
from playwright.sync_api import expect

from open_scaffold import backtest, judge, resume, run
from open_scaffold.providers import Reply
from tests.core.backtests.desk import USAGE, Model, desk
from tests.server.hosts import in_thread, over_http
from tests.server.inspector.driving import click, has_status, panel, visit
from tests.support.flows import scripted

MARKUP = "<img src=x onerror=alert(1)>"
ODD_ID = "ticket:7"
TICKETS = {f"t{number}": "late" for number in range(6)} | {ODD_ID: MARKUP, "broken": "boom"}


def model(request):
    if request.agent == "judge":
        return json.dumps({"reason": "Fine.", "passed": True})
    if request.prompt == "Pen boom":
        raise ValueError(MARKUP)
    return Reply("Sorry", usage=USAGE) if request.prompt == f"Pen {MARKUP}" else Model()(request)


def give_up(done, total):
    raise InterruptedError


async def make_backtests(into):
    async with scripted(model) as runtime:
        for id, ticket in TICKETS.items():
            await run(desk([]), ticket, runtime=runtime, session_id=id, metadata={"owner": "ana"})
            await runtime.sessions.respond(id, True)
            await resume(desk([]), id, runtime=runtime)

        async def tried(change, **options):
            return (await backtest(desk([], **change), runtime=runtime, into=into, **options)).id

        scores = {
            MARKUP: lambda case: case.state["reply"].isupper(),
            "penned": lambda case: case.state["reply"].startswith("PEN"),
            "kind": judge("fake:m", "It is kind."),
        }
        made = SimpleNamespace(
            scored=await tried({"write": "Pen"}, scores=scores, until="send", sessions=[*TICKETS, "gone"]),
            blocked=await tried({"pay": "Repay"}, sessions=["t0"]),
            assumed=await tried({"sort": "File"}, sessions=["t0"], answers="reuse", reuse=["send"]),
            arms=await tried({"write": "Pen"}, sessions=["t0"], against=desk([], write="Draft"), until="send"),
            many=await tried({}, sessions=["t0"], until="sort", repeat=52),
        )
        with pytest.raises(InterruptedError):
            await tried({}, sessions=["t0", "t1"], concurrency=1, on_progress=give_up)
        return made


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return tmp_path_factory.mktemp("backtests") / "backtests.db"


@pytest.fixture(scope="module")
def made(database):
    with ThreadPoolExecutor() as pool:  # Playwright has an event loop on this thread.
        return pool.submit(anyio.run, make_backtests, database).result()


@pytest.fixture(scope="module")
def http(database, made):
    with in_thread(database, []) as url, over_http(url) as http:
        yield http


def trials(page):
    return panel(page, "Trials").locator("tbody th a")


def test_the_list_leads_to_scores_and_to_the_worst_trials(page, http, made):
    visit(page, http, "")
    expect(page.locator(".card.backtest")).to_have_count(6)
    page.locator(".card.backtest", has_text="kind (model-judged)").click()
    rows = panel(page, "Scores").locator("tbody tr")
    expect(rows.locator("th")).to_contain_text([MARKUP, "penned", "kind model-judged", "cost", "tokens"])
    expect(rows.nth(1).locator(".amount")).to_have_text(["0.00", "0.75", "+0.75"])
    expect(rows.locator(".status").nth(1)).to_have_text("better")

    def drawn(row):
        axis, bar = (rows.nth(row).locator(part).bounding_box() for part in (".interval div", ".interval i"))
        zero = axis["x"] + axis["width"] / 2
        return bar["x"] - zero, bar["x"] + bar["width"] - zero

    assert drawn(0)[0] < 0 < drawn(0)[1] and drawn(1)[0] > 0
    page.get_by_text("1 unreadable session left out").click()
    expect(panel(page, "Caveats").get_by_text("gone", exact=True)).to_be_visible()
    expect(trials(page)).to_have_text(["broken", ODD_ID, *(f"t{number}" for number in range(6))])
    expect(page.locator(".reason").nth(1)).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.locator("main, .scores, .trials").evaluate_all(
        "all => all.every(it => it.scrollWidth <= it.clientWidth)"
    )

    click(page, "7 changed")
    expect(trials(page)).to_have_count(7)
    trials(page).first.click()
    expect(panel(panel(page, "Baseline"), "Call")).to_contain_text(f"Write {MARKUP}")
    expect(panel(panel(page, "Trial"), "Call")).to_contain_text("Sorry")
    expect(panel(page, "first prompt differs").locator("mark")).to_have_text(["Write", "Pen"])
    expect(panel(page, "states differ on entering send").locator("li > code")).to_have_text(["/reply"])
    expect(page.locator("main img")).to_have_count(0)
    panel(page, "Trial").get_by_role("button", name="sorter").click()
    expect(panel(panel(page, "Baseline"), "Call")).to_contain_text(f"Sort {MARKUP}")
    expect(panel(page, "first prompt differs")).to_have_count(0)
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".heading")).to_contain_text("2 of 7")


def test_a_backtest_says_what_it_could_not_score_and_what_it_assumed(page, http, made):
    visit(page, http, f"backtests/{made.assumed}")
    expect(panel(page, "Caveats")).to_contain_text("1 assumed answer")
    expect(page.locator(".facts")).to_contain_text("15 tokens · $0.0100")
    visit(page, http, f"backtests/{made.blocked}")
    expect(panel(page, "Caveats")).to_contain_text("1 trial could not be scored without allow=")
    trials(page).click()
    has_status(page, "blocked")
    panel(page, "Baseline").get_by_role("button", name="refund").click()
    expect(panel(panel(page, "Trial"), "Call")).to_contain_text("would call")
    expect(panel(page, "states differ on entering pay")).to_contain_text("the same")


def test_a_trial_with_a_second_arm_opens_beside_that_arm(page, http, made):
    visit(page, http, f"backtests/{made.arms}")
    trials(page).click()
    expect(panel(panel(page, "Old workflow"), "Call")).to_contain_text("DRAFT LATE")
    expect(panel(page, "first prompt differs").locator("mark")).to_have_text(["Draft", "Pen"])


def test_a_long_list_of_trials_comes_a_page_at_a_time(page, http, made):
    visit(page, http, f"backtests/{made.many}")
    expect(trials(page)).to_have_count(50)
    click(page, "Next")
    expect(trials(page)).to_have_count(2)
    trials(page).last.click()
    expect(page.locator(".heading")).to_contain_text("52 of 52")
    page.get_by_role("link", name="Backtest of desk").click()
    expect(trials(page)).to_have_count(2)


def test_an_unfinished_backtest_and_a_wrong_address_say_so(page, http, made):
    visit(page, http, "backtests")
    page.locator(".card.backtest", has_text="unfinished").click()
    expect(page.locator(".notice")).to_contain_text("of 2 sessions has no report yet")
    expect(page.locator("main .card a")).to_have_count(1)
    for place, told in ("t0", "is not a backtest"), (f"{made.arms}/x", "has no such trial"), ("nowhere", "nowhere"):
        visit(page, http, f"backtests/{place}")
        expect(page.locator("main")).to_contain_text(told)


def test_a_report_needs_the_token_where_users_are_told_apart(page, database, made):
    with in_thread(database, [], identify=lambda request: "ana", token="secret") as url:
        page.goto(f"{url}/#/backtests")
        expect(page.locator("main")).to_contain_text("There are none here")
        page.goto(f"{url}/#/backtests/{made.scored}")
        expect(page.locator("main").get_by_role("alert")).to_contain_text(made.scored)
        page.goto(f"{url}/#token=secret")
        expect(trials(page)).to_have_count(8)
