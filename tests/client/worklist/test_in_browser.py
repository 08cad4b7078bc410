"""The worklist in real Chromium. Set SITECAL_SCREENSHOTS to a folder to see the pages."""

import csv
import io

import pytest
from playwright.sync_api import expect

from sitecal_client.approvals import Approvals
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.release.manifest import load_manifest
from tests.browser import chromium, layout_faults, log_in, screenshots, watched_page
from tests.client.daily.ward import Ward
from tests.client.worklist.scenes import add_coordinates, offer, own_study, worklist
from tests.long_names import CLASSES, SITES

PAGES = (
    "/",
    "/unprocessed",
    "/audit",
    "/failures",
    "/certificate",
    "/figures",
    "/drift",
    "/adaptation",
    "/studies",
    "/ledger",
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def tab_to(page, control):
    for _ in range(80):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return
    raise AssertionError(f"the keyboard does not reach {control}")


def press(page, role, name):
    tab_to(page, page.get_by_role(role, name=name, exact=True).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_open_a_referred_case_and_record_an_audit_diagnosis_by_keyboard(browser, site, ward):
    referred = [name for name in ward.arrive(100) if ward.case(name).reason == "multiple"][-1]
    add_coordinates(ward, referred)
    ward.set(watch__audit_share=1)
    [audited] = ward.arrive(1)
    with watched_page(browser, site.url) as page:
        log_in(page, "pathologist")
        screenshots(page, "cases")
        press(page, "link", "Referred")
        press(page, "link", referred)
        expect(page.get_by_text("More than one label met")).to_be_visible()
        expect(page.get_by_text("✓ Yes")).to_have_count(len(ward.case(referred).prediction.labels))
        assert page.get_by_alt_text("The attention map").evaluate("map => map.naturalHeight") > 200
        screenshots(page, "referred")

        press(page, "link", "Audit")
        press(page, "link", audited)
        expect(page.get_by_text("Probabilities")).to_have_count(0)
        screenshots(page, "awaiting-audit")
        tab_to(page, page.get_by_label("Your diagnosis"))
        page.keyboard.type("Subtype B")
        press(page, "button", "Record the diagnosis")
        expect(page.get_by_role("heading", name="Probabilities and thresholds")).to_be_visible()
    assert ward.case(audited).diagnosis == "Subtype B"


def test_names_made_of_html_and_formulas_stay_text(browser, tmp_path):
    def name(word, sign="="):
        return f'{sign}1+{word}"><img class=injected src=x onerror=alert(1)>'

    classes = [name("class"), name("kind", "@")]
    settings = {"name": name("study"), "calibration.score": "aps"}
    source, more = own_study(tmp_path, name("site"), classes, 60, **settings)
    ward = Ward(source, tmp_path, more)
    ward.set(watch__audit_share=1)
    patient, slide = name("patient", "-"), name("slide", "+")
    ward.scan(slide)
    ward.scan(name("stray"))
    ward.rows += [(patient, slide), (name("waiting"), name("absent"))]
    ward.arrive(12)
    study = load_manifest(ward.folder).study
    offered = offer(ward.folder, study, [name("other")], tmp_path)

    with worklist(ward.folder) as site, watched_page(browser, site.url) as page:

        def look(*expected):
            assert page.locator(".injected").count() == 0
            text = page.locator("body").text_content()
            assert all(part in text for part in (name("site"), *expected))

        log_in(page, "administrator")
        page.get_by_label("Patient or slide").fill(slide)
        page.get_by_role("button", name="Apply").click()
        page.wait_for_url("**/?search=*")
        page.get_by_role("link", name=patient).click()
        page.get_by_label("Your diagnosis").select_option(classes[1])
        press(page, "button", "Record the diagnosis")
        look(patient, slide, *classes)
        screenshots(page, "odd-names")
        press(page, "link", f"Attention on {slide}")
        look(patient, slide)
        for path in (*PAGES, "/access-log", f"/studies/{offered.code}"):
            assert page.goto(path).ok
            look()
            screenshots(page, f"odd-names-{path.split('/')[1] or 'cases'}-{path.count('/')}")
        look(name("study"), name("other"))
        page.get_by_label("The fingerprint").fill(offered.proposal.roster.fingerprint)
        press(page, "button", "Approve")
        assert Approvals(ward.folder).find(offered.code).decided_by == "administrator"

        api = site.program()
        for path, expected in (("/cases.csv", patient), ("/ledger.csv", name("study"))):
            cells = [cell for row in csv.reader(io.StringIO(api.get(path).text)) for cell in row]
            assert any(cell.startswith(f"'{expected}") for cell in cells)
            assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
        why = api.get(f"/cases/{ward.case(patient).id}").json()["explanation"]
    for row in why["candidates"]:
        meets = row["score"] <= float(row["threshold"])
        assert row["in_set"] == (meets and why["passed_domain_check"])


def test_a_site_without_a_release_says_so(browser, tmp_path):
    folder = SiteFolder(tmp_path)
    folder.create(SiteSettings(name="New", cases="c.csv", features="f"), split_key=bytes(32))
    with worklist(folder) as site, watched_page(browser, site.url) as page:
        log_in(page, "viewer")
        for path in PAGES:
            page.goto(path)
            expect(page.locator(".empty")).to_be_visible()


def test_pages_of_46_classes_stay_readable(browser, tmp_path):
    source, more = own_study(tmp_path, SITES[0], CLASSES, 300, **{"model.head": "mean"})
    ward = Ward(source, tmp_path, more)
    ward.set(watch__audit_share=0.5)
    patients = ward.arrive(34)
    ward.diagnose(ward.awaiting()[:-1])
    shown = (case for case in map(ward.case, patients) if case.prediction)
    widest = max(shown, key=lambda case: len(case.prediction.labels))
    with worklist(ward.folder) as site, watched_page(browser, site.url) as page:
        log_in(page, "pathologist")
        own = (f"/cases/{case.id}" for case in (widest, ward.case(ward.awaiting()[0])))
        tabs = ("/", "/audit", "/drift", "/adaptation", "/figures", "/certificate")
        for number, path in enumerate((*own, *tabs)):
            page.goto(path)
            screenshots(page, f"large-{number}")
            assert layout_faults(page) == [], path
        lines = page.locator(".by-class li").all_inner_texts()
        assert len(lines) < 15 and all(any(name in line for line in lines) for name in CLASSES)
