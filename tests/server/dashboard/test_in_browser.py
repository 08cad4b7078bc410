"""The dashboard in real Chromium. Set SITECAL_SCREENSHOTS to a folder to see every state."""

import pytest
from playwright.sync_api import expect

from sitecal_server.service import actions
from sitecal_server.service.status import status
from tests.browser import chromium, layout_faults, log_in, screenshots, watched_page
from tests.deployment import invitation_for
from tests.shared.metrics.cohorts import make_study
from tests.shared.report.large import large_sizes, large_study

GOOD = 'name = "Kidney"\r\nclasses = ["clear cell", "papillary"]\r\n'


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def upload(page, text):
    file = {"name": "study.toml", "mimeType": "text/plain", "buffer": text.encode("utf-8-sig")}
    page.get_by_label("Upload a study file").set_input_files(file)
    page.get_by_role("button", name="Submit").click()


def press(page, name):
    """Reach a control with the Tab key alone, and work it."""
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").strip() == name:
            return page.keyboard.press("Enter")
    raise AssertionError(f"the keyboard does not reach {name}")


def test_submit_a_bad_file_and_a_good_one_then_watch_and_cancel_by_keyboard(browser, scene):
    scene.enrol("East", "North", "South")
    with watched_page(browser, scene.url, statuses=[400]) as page:
        log_in(page, "administrator")
        page.get_by_role("link", name="Submit the first").click()
        page.get_by_label("North").check()
        upload(page, GOOD + "[calibration]\nalpah = 0.1")
        expect(page.get_by_role("alert")).to_contain_text("calibration.alpah: unknown key")
        expect(page.get_by_label("North")).to_be_checked()
        screenshots(page, "submit-refused")
        assert not status(scene.coordinator).studies

        page.get_by_label("South").check()
        upload(page, GOOD)
        expect(page.get_by_role("heading", name="Kidney")).to_be_visible()
        [study] = status(scene.coordinator).studies
        assert list(study.approvals) == ["North", "South"]
        expect(page.get_by_text(study.fingerprint)).to_be_visible()

        press(page, "Cancel…")
        scene.change(study, state="running", awaited=("South",))
        expect(page.get_by_text("South has not yet answered")).to_be_visible(timeout=20_000)
        press(page, "Cancel the study")  # still open, though the page has changed under it
        expect(page.get_by_role("button", name="Resume now")).to_be_visible(timeout=20_000)
        assert status(scene.coordinator).studies[0].state == "cancelled"


def test_every_page_fits_a_laptop_and_a_tablet_in_every_state(browser, scene):
    with watched_page(browser, scene.url) as page:

        def look(state, *paths):
            for path in paths:
                page.goto(path)
                name = "study" if path.startswith("/studies/") else path[1:] or "overview"
                screenshots(page, f"{state}-{name}")

        log_in(page, "administrator")
        look("empty", "/", "/sites", "/studies", "/submit", "/results")

        names = [f"Hospital {number}" for number in range(1, 33)]
        names += ["Universitätsklinikum Schleswig-Holstein, Campus Lübeck", "Outpost"]
        scene.enrol(*names[:-2])
        scene.enrol(names[-2], sitecal="0.0.9")
        scene.enrol("Outpost", online=False, key_days=400)
        invitation_for(scene.folder, "Newcomer")
        study = make_study(26, name="Rare tumours of the head and neck")
        running = scene.running(study, awaited=["Hospital 2", "Hospital 10", "Outpost"])
        scene.waiting(make_study(name="Lung"), names[:4], **{"Hospital 3": "pending"})
        look("running", "/", "/sites", "/studies", f"/studies/{running.id}", "/submit")

        actions.cancel(scene.coordinator, running.id, actor="ann")
        stopped = scene.stopped(study, "Hospital 7")
        look("failed", "/", "/studies", f"/studies/{stopped.id}")

        actions.cancel(scene.coordinator, stopped.id, actor="ann")
        sizes = {name: (900, 30, 140, 5, 14, 60)[n % 6] for n, name in enumerate(names[:-1])}
        finished = scene.finished(study, sizes, secretive=["Hospital 6"])
        answers = ("no alarm", "alarm", "not monitored", "no alarm", "no alarm", "withheld")
        for name, answer in zip(names, answers, strict=False):
            scene.drift(finished, name, answer, hours_ago=30 if name == "Hospital 4" else 0.05)
        look("finished", "/", f"/studies/{finished.id}", "/results", "/audit")


def test_results_of_46_classes_and_20_sites_stay_readable(browser, scene):
    sizes = large_sizes()
    scene.enrol(*sizes)
    finished = scene.finished(large_study(published=False), sizes)
    for site in list(sizes)[8:]:
        scene.drift(finished, site, "alarm")
    running = scene.running(large_study(), awaited=list(sizes)[1:])
    with watched_page(browser, scene.url) as page:
        log_in(page, "administrator")
        for path in ("/", "/sites", f"/studies/{running.id}", "/results"):
            page.goto(path)
            screenshots(page, f"large-{path.split('/')[1]}")
            assert layout_faults(page) == [], path
        expect(page.locator(".message.bad")).to_contain_text("more.")
        expect(page.locator(".spots")).to_contain_text("Least often recognised")
