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


_LAYOUT_FAULTS = """(tablesMustFit) => {
  const faults = [], root = document.documentElement;
  document.querySelectorAll("details").forEach((part) => (part.open = true));
  if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
  const depth = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
  for (const chart of document.querySelectorAll("svg[role=img]")) {
    const frame = chart.getBoundingClientRect(), seen = [];
    for (const text of chart.querySelectorAll("text")) {
      const box = text.getBoundingClientRect(), words = text.textContent;
      const slack = Math.min(box.height, box.width) / 4;  // a line's box is taller than its letters
      if (depth(box, frame, "left", "right") < box.width - slack
          || depth(box, frame, "top", "bottom") < box.height - slack)
        faults.push(`${words} leaves its figure`);
      if (words.length > 3 && Math.min(box.height, box.width) < 7) faults.push(`${words} is tiny`);
      for (const [other, theirs] of seen)
        if (depth(box, other, "left", "right") > slack
            && depth(box, other, "top", "bottom") > slack)
          faults.push(`${words} overlaps ${theirs}`);
      seen.push([box, words]);
    }
  }
  for (const cell of document.querySelectorAll("th, td"))
    if (cell.scrollWidth > cell.clientWidth + 2)
      faults.push(`${cell.innerText.slice(0, 50)} leaves its cell`);
  for (const { firstChild: text } of document.querySelectorAll("tbody th"))
    for (const word of text?.data?.matchAll(/(?<!\\S)[A-Za-z]{3,17}(?!\\S)/g) ?? []) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (range.getClientRects().length > 1) faults.push(`${word[0]} is broken across lines`);
    }
  for (const box of tablesMustFit ? document.querySelectorAll(".wide") : [])
    if (box.scrollWidth > box.clientWidth + 1) faults.push(`${box.innerText.slice(0, 50)} is cut`);
  for (const text of document.querySelectorAll("main p"))
    if (text.innerText.length > 1000 && !text.closest("#methods"))
      faults.push(`${text.innerText.slice(0, 50)} is a wall of text`);
  return [...new Set(faults)];
}"""


def layout_faults(page):
    """With everything unfolded: on a desk, on a phone, where a table may scroll, and on A4."""
    faults = []
    for media, width in (("screen", 1280), ("screen", 390), ("print", 688)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        faults += [f"{width} px: {fault}" for fault in page.evaluate(_LAYOUT_FAULTS, width > 390)]
    page.emulate_media(media="screen")
    return faults
