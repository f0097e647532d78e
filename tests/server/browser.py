"""Real Chromium: the one named by SCAFFOLD_CHROMIUM, or else the one on PATH."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.needs import missing


@contextmanager
def chromium():
    on_path = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (path := os.environ.get("SCAFFOLD_CHROMIUM") or next(on_path, None)):
        missing("Chromium is missing: install it, or name it in SCAFFOLD_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()
