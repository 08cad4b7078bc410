"""The report in a real browser."""

import pytest

from sitecal_shared.report.html import render_report
from tests.browser import chromium, layout_faults
from tests.shared.metrics.cohorts import make_study
from tests.shared.report.studies import make_results

CLASSES = ("<script>alert(1)", "</svg><img src=x>", "$\\frac{$ {{ 7*7 }}", "W" * 200)
SITES = ('"><img src=x onerror=alert(1)>', "</style></title><b>A & B", "M" * 200)
GROUP = "<iframe src=x>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module", params=[True, False], ids=["exact", "rounded"])
def report(request, tmp_path_factory):
    study = make_study(name=SITES[1], groups={GROUP: CLASSES[:3]})
    study = study.model_copy(update={"classes": CLASSES})
    results = make_results(study, dict.fromkeys(SITES, 150), exact=request.param, test=True)
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(render_report(results), encoding="utf-8")
    return path.as_uri()


def test_hostile_names_stay_text_and_nothing_is_fetched(browser, report):
    # The page's own policy is a second defence; the first has to hold without it too.
    for bypass in (False, True):
        page = browser.new_page(bypass_csp=bypass, offline=True)
        requests, complaints = [], []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint, seen=complaints: seen.append(complaint))
        page.goto(report)
        assert (requests, complaints) == ([report], [])
        assert page.locator("script, img, iframe").count() == 0
        assert page.title().startswith(SITES[1])
        text = page.inner_text("body")
        assert [name for name in (*CLASSES, *SITES, GROUP) if name not in text] == []
        drawn = page.locator("svg text").all_text_contents()
        assert set(CLASSES[:3]) <= {text.rpartition(": ")[0] for text in drawn}
        page.close()


@pytest.mark.parametrize("width", [390, 1200])
def test_the_page_never_scrolls_sideways(browser, report, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto(report)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.close()


@pytest.mark.parametrize("report", [True], indirect=True)
def test_printing_shows_the_folded_sections_and_cuts_off_no_table(browser, report):
    page = browser.new_page(viewport={"width": 688, "height": 800})  # A4, inside the margins
    page.goto(report)
    shown = "document.querySelector('details .rules').checkVisibility()"
    assert not page.evaluate(shown)
    page.emulate_media(media="print")
    assert page.evaluate(shown)
    cut = "[...document.querySelectorAll('.wide')].filter(box => box.scrollWidth > box.clientWidth)"
    assert page.evaluate(f"{cut}.map(box => box.firstChild.className)") == []
    page.close()


def test_long_levels_of_a_group_have_room_beside_short_diagnoses(browser):
    study = make_study(groups={"race": ("ASIAN", "BLACK OR AFRICAN AMERICAN", "WHITE")})
    with browser.new_page() as page:
        page.set_content(render_report(make_results(study, {"North": 150})))
        assert layout_faults(page) == []
