"""A real browser, which reaches no network."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

MARKUP = '</td></script><script>document.title="run"</script><img src="x.png"> & {{ 7*7 }}'
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def browser_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_OFFLINE
        )
        yield browser.new_page()
