"""Headless Chromium through Playwright, kept off the network.

with chromium() as browser:
    page, errors = open_page(browser, url, color_scheme="dark")
"""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_LOOPBACK = ("localhost", "127.0.0.1")
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, " + ", ".join(f"EXCLUDE {host}" for host in _LOOPBACK),
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if program is None:
        pytest.fail("chromium is not on PATH; on Debian, install the package chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def open_page(browser, url, *, width=1440, height=900, **options):
    """Return the page, and a list that gathers its errors and its requests to other hosts, which are refused.

    `options` are those of Playwright's `new_context`.
    """
    page = browser.new_context(viewport={"width": width, "height": height}, **options).new_page()
    errors = []

    def refuse(route):
        errors.append(f"requested {route.request.url}")
        route.abort()

    page.route(lambda address: urlsplit(address).hostname not in (None, *_LOOPBACK), refuse)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(url)
    return page, errors
