"""Real Chromium, for tests of the report and the web pages."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.web import PASSWORD

SIZES = {"laptop": {"width": 1366, "height": 768}, "tablet": {"width": 768, "height": 1024}}

_REPORT_VIOLATIONS = """
document.addEventListener("securitypolicyviolation", (event) =>
  console.error(`Policy violation: ${event.effectiveDirective} ${event.blockedURI}`));
"""


@contextmanager
def chromium():
    """Use it in a fixture of module scope: a thread can have only one Playwright open."""
    program = shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def watched_page(browser, *urls, statuses=()):
    """A page with its own cookies. Paths are relative to the first of the servers' `urls`.

    Fails on any console error, policy violation, dialog or request to another server. Chromium
    logs each error response too, so give the `statuses` that the test means to provoke.
    """
    complaints = []
    expected = tuple(
        f"Failed to load resource: the server responded with a status of {status}"
        for status in statuses
    )

    def on_console(message):
        if message.type == "error" and not message.text.startswith(expected):
            complaints.append(message.text)

    def on_dialog(dialog):
        complaints.append(f"Dialog: {dialog.message}")
        dialog.dismiss()

    def on_stray_request(route):
        complaints.append(f"Request to {route.request.url}")
        route.abort()

    context = browser.new_context(base_url=urls[0], viewport=SIZES["laptop"])
    context.set_default_timeout(20_000)
    context.add_init_script(_REPORT_VIOLATIONS)
    own = tuple(f"{url}/" for url in urls)
    context.route(lambda url: not url.startswith(own), on_stray_request)
    context.on("console", on_console)
    context.on("dialog", on_dialog)
    context.on("weberror", lambda error: complaints.append(str(error.error)))
    try:
        yield context.new_page()
    finally:
        context.close()
    assert not complaints, complaints


def log_in(page, name, url="", password=PASSWORD):
    page.goto(f"{url}/login")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Log out").wait_for()


def screenshots(page, name):
    """Fails if the page scrolls sideways. Saves under SITECAL_SCREENSHOTS, if that is set."""
    folder = os.environ.get("SITECAL_SCREENSHOTS")
    for device, size in SIZES.items():
        page.set_viewport_size(size)
        if folder:
            path = Path(folder) / f"{name}-{device}.png"
            page.screenshot(path=path, full_page=True, caret="initial")
        width = page.evaluate("document.documentElement.scrollWidth")
        assert width <= size["width"], f"{name} scrolls sideways on a {device}"
    page.set_viewport_size(SIZES["laptop"])
