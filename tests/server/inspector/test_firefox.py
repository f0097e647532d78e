"""The main jobs again, in Firefox."""

import pytest
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.server.browser import PATIENCE_SECONDS, firefox
from tests.server.inspector.driving import answers, final_state, start


class Tab:
    """Finds elements by a CSS selector and their text, and waits for them."""

    def __init__(self, driver):
        self.driver = driver

    def find(self, selector, text=""):
        def found(driver):
            matches = driver.find_elements("css selector", selector)
            return next((each for each in matches if each.is_displayed() and text in each.text), None)

        waiting = WebDriverWait(self.driver, PATIENCE_SECONDS, 0.05, [StaleElementReferenceException])
        return waiting.until(found, f"no {selector} with {text!r}")

    def click(self, name, within="main"):
        self.find(f"{within} :is(button, a):not([aria-disabled])", name).click()

    def visit(self, http, place):
        self.driver.get(f"{http.base_url}/#/{place}")


@pytest.fixture(scope="module")
def tab():
    with firefox() as driver:
        yield Tab(driver)


def test_start_watch_and_step_back(tab, http, tmp_path):
    tab.visit(http, "")
    tab.find("[aria-label=story] textarea").send_keys(str(tmp_path / "gate"))
    tab.click("Start", "[aria-label=story]")
    tab.find(".streaming", "Once upon a time")
    (tmp_path / "gate").touch()
    tab.find("h1 .status", "completed")
    tab.find("ins", "the end.")
    ActionChains(tab.driver).send_keys(Keys.HOME).perform()
    tab.find("[aria-label=State]", "no state yet")


def test_approve_under_a_resting_pointer(tab, http):
    start(http, "blog", "otters")
    tab.visit(http, "inbox")
    ActionChains(tab.driver).move_to_element(tab.find("button", "Approve")).perform()
    start(http, "blog", "voles", id="b")
    tab.find(".asking", "voles")
    ActionChains(tab.driver).click().perform()
    tab.find(".asking", "Approved by you.")
    assert (answers(http, "a"), answers(http, "b")) == ([True], [])


def test_fill_in_a_form_across_a_reload(tab, http):
    tab.visit(http, "")
    tab.find("[aria-label=shop] textarea").send_keys("tea\nand cake")
    tab.find("[aria-label=shop] [type=number]").send_keys("2345678901234567890")
    tab.driver.refresh()
    tab.click("Start", "[aria-label=shop]")
    order = final_state(http, tab.find("h1 code").text)["order"]
    assert (order["item"], order["count"]) == ("tea\nand cake", 12345678901234567890)


def test_edit_fork_and_compare(tab, http):
    start(http, "blog", "otters")
    tab.visit(http, "sessions/a?at=3")
    tab.click("Edit and fork")
    editor = tab.find("dialog textarea")
    edited = editor.get_property("value").replace("otters", "voles")
    editor.clear()
    editor.send_keys(edited, Keys.ESCAPE)
    tab.click("Edit and fork")
    tab.click("Fork and run")
    tab.click("Compare with parent")
    tab.find("ins", "On: Write about voles.")
    assert tab.find("del mark").text == "otters"
