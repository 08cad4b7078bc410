"""From submitting a study to auditing a case, in Chromium, over a real loopback deployment."""

import logging
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from sitecal.demo.arrivals import NEW_PATIENTS, write_hospital_files
from sitecal.demo.setup import create_coordinator, enrol
from sitecal_client.daemon.run import run_site
from sitecal_client.daily.status import workload
from sitecal_client.daily.store import Store
from sitecal_client.site import Site
from sitecal_server.service.pace import Pace
from sitecal_server.service.run import running_service
from sitecal_shared.protocol import wire
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.access.store import Access
from tests.browser import chromium, log_in, screenshots, watched_page
from tests.server.link.loopback import until
from tests.small_study import HOSPITALS, set_settings
from tests.web import PASSWORD

PATIENCE_MS = 180_000  # only a failure waits this long
STUDY = """\
name = "Three subtypes"
classes = ["Subtype A", "Subtype B", "Subtype C"]
groups.sex = ["female", "male"]
training = { rounds = 4, learning_rate = 0.004 }
adaptation.steps = 3
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        expect.set_options(timeout=PATIENCE_MS)
        yield opened
        expect.set_options(timeout=None)


@pytest.fixture
def third_round(monkeypatch):
    """Sites begin it when this is set, so that a fast machine cannot finish the study unseen."""
    allowed, rounds, handle = threading.Event(), Counter(), Site.handle

    def patiently(site, message):
        rounds[site] += wire.unpack(message, wire.Request)[0].step == "train"
        if rounds[site] == 3:
            allowed.wait()
        return handle(site, message)

    monkeypatch.setattr(Site, "handle", patiently)
    return allowed


@pytest.fixture
def deployment(tmp_path, caplog, third_round):
    """The dashboard's URL, and each site's folder and URL by name."""
    caplog.set_level(logging.INFO, "sitecal_client.daemon")
    home = create_coordinator(tmp_path / "coordinator")
    set_settings(home, web__listen="127.0.0.1:0")
    Access(home.root).accounts.add("ada", AccountRole.ADMINISTRATOR, PASSWORD, by="a test")
    hospitals = write_hospital_files(tmp_path / "data", HOSPITALS[:3], seed=1)
    stop, folders, urls = threading.Event(), {}, {}

    def logged_urls():
        return {line.url for line in caplog.records if hasattr(line, "url")}

    with ExitStack() as stack:
        service = stack.enter_context(running_service(home, Pace(offer_s=0.5)))
        pool = stack.enter_context(ThreadPoolExecutor(len(hospitals)))
        stack.callback(stop.set)
        stack.callback(third_round.set)
        for name, files in hospitals.items():
            folder = folders[name] = enrol(home, name, files, tmp_path / "sites", seed=1)
            set_settings(folder, web__listen="127.0.0.1:0")
            accounts = Access(folder.root).accounts
            accounts.add("sam", AccountRole.ADMINISTRATOR, PASSWORD, by="a test")
            accounts.add("pat", AccountRole.PATHOLOGIST, PASSWORD, by="a test")
            before = logged_urls()
            pool.submit(run_site, folder, stop)
            until(lambda before=before: logged_urls() - before)
            [urls[name]] = logged_urls() - before
        yield service.dashboard, folders, urls


def test_from_submitting_a_study_to_auditing_a_case(browser, deployment, third_round, tmp_path):
    dashboard, folders, worklists = deployment
    with (
        watched_page(browser, dashboard) as coordinator,
        watched_page(browser, *worklists.values()) as hospital,
    ):
        for page in (coordinator, hospital):
            page.set_default_timeout(PATIENCE_MS)
        fingerprint = submit(coordinator, tmp_path / "study.toml")
        coordinator.evaluate("window.neverReloaded = true")
        approved = coordinator.locator("#roster").get_by_text("Approved")
        for number, url in enumerate(worklists.values()):
            expect(approved).to_have_count(number)
            expect(coordinator.get_by_text("0 of 4 rounds done")).to_be_visible()
            approve(hospital, url, fingerprint)

        expect(coordinator.locator("#standing .status").first).to_have_text("Running")
        expect(coordinator.locator("#facts")).to_contain_text("2 of 4")
        third_round.set()
        expect(coordinator.get_by_role("link", name="See the results")).to_be_visible()
        expect(coordinator.get_by_text("4 of 4 rounds done")).to_be_visible()
        expect(coordinator.locator("#standing figure svg").first).to_be_visible()
        assert coordinator.evaluate("window.neverReloaded")
        read_results(coordinator, list(worklists))

        north = Store(folders["North"])
        hospital.goto(worklists["North"])
        hospital.get_by_role("button", name="Log out").click()
        hospital.get_by_role("button", name="Log in").wait_for()
        log_in(hospital, "pat", worklists["North"])
        expect(hospital.get_by_text(f"{NEW_PATIENTS} of {NEW_PATIENTS}")).to_be_visible()
        expect(hospital.locator(".tile").filter(has_text="Unprocessed").locator("b")).to_have_text(
            "0"
        )
        open_a_referred_case(hospital)
        waiting = workload(north).audits_pending
        record_an_audit_diagnosis(hospital)
        assert workload(north).audits_pending == waiting - 1


def tab(page, name):
    page.get_by_role("navigation", name="Main").get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def submit(page, file):
    """Returns the roster's fingerprint."""
    file.write_text(STUDY)
    log_in(page, "ada")
    page.get_by_role("link", name="Submit the first").click()
    page.get_by_label("Upload a study file").set_input_files(file)
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("heading", name="Three subtypes")).to_be_visible()
    return page.locator("dt:text('Roster fingerprint') + dd").inner_text()


def approve(page, url, fingerprint):
    log_in(page, "sam", url)
    tab(page, "Studies")
    offer = page.get_by_role("row").filter(has_text="Awaiting approval")
    offer.get_by_role("link", name="Three subtypes").click()
    expect(page.locator(".fingerprint")).to_have_text(fingerprint)
    page.get_by_label("The fingerprint, as they read it").fill(fingerprint)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Approved by sam")).to_be_visible()


def read_results(page, sites):
    page.get_by_role("link", name="See the results").click()
    expect(page.locator(".tile").filter(has_text="Coverage").first).to_contain_text(
        re.compile(r"\d%")
    )
    for site in sites:
        expect(page.get_by_role("row").filter(has_text=site).first).to_contain_text("90%")
    screenshots(page, "journey-results")
    with page.expect_download() as download:
        page.get_by_role("link", name="Report", exact=True).click()
    report = download.value.path().read_text()
    assert all(words in report for words in ("Three subtypes", "Synthetic data", *sites))


def open_a_referred_case(page):
    page.get_by_role("link", name="Referred", exact=True).click()
    page.wait_for_url("**/?show=refer")
    page.get_by_role("rowheader").get_by_role("link").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Referred")
    expect(page.get_by_text("A pathologist must decide")).to_be_visible()
    page.locator(".map img").first.evaluate("image => image.decode()")  # fails if it is broken
    screenshots(page, "journey-referred")


def record_an_audit_diagnosis(page):
    tab(page, "Audit")
    page.get_by_role("rowheader").get_by_role("link").first.click()
    page.get_by_label("Your diagnosis").select_option("Subtype B")
    prediction = page.get_by_role("heading", name="Where the model looked")
    expect(prediction).to_have_count(0)
    page.get_by_role("button", name="Record the diagnosis").click()
    expect(page.get_by_text("The diagnosis is recorded.")).to_be_visible()
    expect(prediction).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="Subtype B").last).to_contain_text("pat")
