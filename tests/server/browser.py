"""Real browsers. Chromium is the one named by SCAFFOLD_CHROMIUM, or else the one on PATH.

Playwright drives only its own build of Firefox, so Selenium drives the one on PATH. It needs geckodriver, which
`python -m tests.server.browser` installs.
"""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from selenium import webdriver

from tests.support.needs import missing
from tests.support.servers import CACHE, install_from_conda_forge, install_lock

PATIENCE_SECONDS = 60
GECKODRIVER = CACHE / "geckodriver"


@contextmanager
def chromium():
    # The headless shell opens a page in half the time, as it has no window to set up.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    on_path = filter(None, map(shutil.which, names))
    if not (path := os.environ.get("SCAFFOLD_CHROMIUM") or next(on_path, None)):
        missing("Chromium is missing: install it, or name it in SCAFFOLD_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()


def geckodriver():
    return shutil.which("geckodriver") or shutil.which("geckodriver", path=GECKODRIVER / "bin")


@contextmanager
def firefox():
    options = webdriver.FirefoxOptions()
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        missing("Firefox is missing: install it")
    if not geckodriver():
        missing("geckodriver is missing: run python -m tests.server.browser")
    options.binary_location = path
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(geckodriver())) as driver:
        driver.set_window_size(1400, 1000)
        yield driver


if __name__ == "__main__":
    with install_lock():
        if not geckodriver():
            install_from_conda_forge(GECKODRIVER, "geckodriver")
