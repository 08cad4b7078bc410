import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from sitecal_shared.web.access.sessions import IDLE_S
from tests.browser import SIZES, chromium, log_in, screenshots, watched_page
from tests.shared.web.toy.app import Toy
from tests.web import PASSWORD, served

HOSTILE = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_logging_in_and_adding_a_note_by_keyboard(browser, toy, url):
    with watched_page(browser, url, statuses=[400]) as page:
        page.goto("/")
        screenshots(page, "login")
        expect(page.get_by_label("Name")).to_be_focused()
        page.keyboard.type("pathologist")
        page.keyboard.press("Tab")
        page.keyboard.type(f"{PASSWORD}\n")
        expect(page.get_by_text("No notes")).to_be_visible()
        page.keyboard.press("Tab")
        expect(page.get_by_text("Skip to the content")).to_be_in_viewport()
        screenshots(page, "empty")
        for key in ("Enter", "Tab"):
            page.keyboard.press(key)
        expect(page.get_by_label("Show")).to_be_focused()

        for outcome in (f"Added {HOSTILE}.", "There is already a note"):
            page.get_by_role("textbox", name="Note").fill(HOSTILE)
            page.get_by_role("button", name="Add").press("Enter")
            expect(page.locator("main .message")).to_contain_text(outcome)
        toy.add("Arrived after the error")
        expect(page.get_by_text("Arrived after the error")).to_be_visible()
        expect(page.get_by_role("textbox", name="Note")).to_have_value(HOSTILE)
        screenshots(page, "refused")


def test_sorting_filtering_and_paging_keep_each_other(browser, toy, url):
    for number in range(40):
        tone = ("good", "busy", "warn", "bad", "idle")[number % 5]
        written = datetime.now(UTC) - timedelta(minutes=number**3)
        toy.add(f"Note {number:02} {'W' * 200 * (number == 1)}", tone=tone, written=written)
    with watched_page(browser, url, statuses=[404]) as page:
        log_in(page, "administrator")
        screenshots(page, "list")
        for _ in range(2):
            page.get_by_role("link", name="Text").click()
        page.get_by_label("Show").select_option("good")
        page.get_by_role("button", name="Apply").click()
        page.get_by_role("link", name="Next").click()
        expect(page.locator("tbody th")).to_have_text(["Note 05", "Note 00"])
        expect(page.get_by_text("7–8 of 8")).to_be_visible()
        for path in ("access-log", "account", "api", "gone"):
            page.goto(f"/{path}")
            screenshots(page, path)


def test_a_live_region_keeps_focus_typing_and_open_details(browser, toy, url):
    toy.add("b")
    toy.add("c")
    with watched_page(browser, url) as page:
        log_in(page, "administrator")
        page.goto("/?sort=text")
        row = page.locator("#note-2")
        row.locator("summary").click()
        row.get_by_label("Reply").fill("half a th")
        toy.notes[2] = toy.notes[2].model_copy(update={"text": "a", "tone": "bad"})
        toy.add("0")
        expect(page.locator("tbody th")).to_have_text(["0", "a", "b"])
        expect(row.locator(".status")).to_have_class("status bad")
        page.keyboard.type("ought")
        expect(row.get_by_label("Reply")).to_have_value("half a thought")
        row.get_by_role("button", name="Remove it").click()
        expect(page.locator("tbody th")).to_have_text(["b", "0"])

        page.get_by_label("Pause live updates").check()
        expect(page.locator("#live-status")).to_contain_text("paused")
        toy.live = False
        page.get_by_label("Pause live updates").uncheck()
        expect(page.get_by_label("Pause live updates")).to_be_hidden()
        expect(page.locator("[data-live]")).to_have_count(0)


def test_what_was_typed_never_passes_to_another_target(browser, toy, url):
    toy.add("b")
    with watched_page(browser, url, statuses=[400]) as page:
        log_in(page, "pathologist")
        page.goto("/?sort=text")
        comment = page.get_by_label("Comment on the first")
        comment.fill("b")
        comment.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("already")
        expect(comment).to_have_value("b")
        expect(page.get_by_role("textbox", name="Note")).to_be_empty()
        toy.add("a")
        expect(page.locator("tbody th")).to_have_text(["a", "b"])
        expect(comment).to_be_empty()


def test_a_live_page_says_when_it_is_out_of_date(browser, toy, url):
    with watched_page(browser, url, statuses=[401, 503]) as page:
        log_in(page, "viewer")
        page.route(f"{url}/", lambda route: route.fulfill(status=503))
        expect(page.locator("#live-status")).to_contain_text("Trying again")
        page.unroute(f"{url}/")
        toy.skipped_s = IDLE_S - 100
        toy.add("Seen by a poll")
        expect(page.get_by_text("Seen by a poll")).to_be_visible()
        expect(page.locator("#live-status")).to_be_empty()
        toy.skipped_s = IDLE_S + 100
        expect(page.locator("#live-status")).to_contain_text("session has ended")


def test_the_report_s_charts_and_bars_are_drawn_under_the_policy(browser, url):
    with watched_page(browser, url) as page:
        log_in(page, "viewer")
        page.goto("/results")
        screenshots(page, "results")
        expect(page.locator("svg[role=img]")).to_have_count(3)
        curve = page.locator("#training path[stroke='#d55e00'][stroke-dasharray]").first
        expect(curve).to_have_css("fill", "none")
        expect(page.locator(".tile").first).to_have_css("border-top-width", "2px")
        row = page.locator(".rates .total").first
        page.set_viewport_size(SIZES["tablet"])
        assert row.bounding_box()["height"] < 40  # one line: its name is not squeezed
        track, dot = (row.locator(part).bounding_box() for part in ("svg", "circle"))
        shown = float(re.search(r"([\d.]+)%", row.locator("td").nth(1).inner_text())[1])
        assert 100 * (dot["x"] + 4 - track["x"]) / track["width"] == pytest.approx(shown, abs=0.5)


def test_two_servers_on_one_host_keep_their_own_sessions(browser, url, tmp_path):
    with served(Toy(tmp_path / "other").web) as other, watched_page(browser, url, other) as page:
        log_in(page, "viewer")
        log_in(page, "administrator", other)
        for server, name in ((url, "viewer"), (other, "administrator")):
            page.goto(f"{server}/account")
            expect(page.locator("main b")).to_have_text(name)


def test_the_watch_notices_violations_and_other_servers(browser, url, tmp_path):
    with (
        served(Toy(tmp_path / "other").web) as other,
        pytest.raises(AssertionError, match=r"(?s)Policy violation.*Request to"),
        watched_page(browser, url) as page,
    ):
        page.goto("/login")
        with page.expect_console_message(lambda message: "Policy violation" in message.text):
            page.evaluate("document.body.setAttribute('style', 'color: red')")
        with page.expect_event("requestfailed"):
            page.evaluate("url => { location = url }", other)
