"""The Chromium launcher that the report and server tests share."""

import shutil
from contextlib import contextmanager

import pytest

BROWSER_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def launch_browser():
    """Yield a headless Chromium, or skip the test if none is on PATH."""
    if BROWSER_PATH is None:
        pytest.skip("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER_PATH, args=["--disable-background-networking"])
