"""Maps and the gallery, for a model that drops tiles and doubts its weights."""

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import chromium, log_in, screenshots, watched_page
from tests.client.daily.ward import Ward
from tests.client.worklist.scenes import add_coordinates, own_study

CLASSES = ["Clear cell", "Papillary"]
SETTINGS = {
    "model.output": "variational",
    "adaptation.method": "none",
    "elimination": {"method": "proxy", "share": 0.4, "rounds": 10},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return own_study(tmp_path_factory.mktemp("maps"), "North", CLASSES, 120, **SETTINGS)


@pytest.fixture
def ward(trained, tmp_path):
    return Ward(trained[0], tmp_path, trained[1])


def diagnose_otherwise(ward, patients):
    for patient in patients:
        (ward.truth[patient],) = set(CLASSES) - {ward.truth[patient]}
    ward.diagnose(patients)


def test_the_watcher_predicts_from_the_very_tiles_that_the_map_keeps(site, ward):
    [patient] = ward.arrive(1)
    add_coordinates(ward, patient)
    answer = site.program().get("/cases/1/attention", params={"slide": f"slide-of-{patient}"})
    tiles = answer.json()["tiles"]
    dropped = tiles["dropped"]
    assert 0 < len(dropped) <= 24 and not set(dropped) & set(tiles["foremost"])
    for values in (tiles["shares"], *tiles["uncertainty"].values()):
        assert [tile for tile, value in enumerate(values) if value is None] == dropped
    total, aleatoric, epistemic = np.array(list(tiles["uncertainty"].values()), dtype=float)
    np.testing.assert_allclose(total, aleatoric + epistemic)

    with h5py.File(ward.features / f"slide-of-{patient}.h5") as file:
        kept = np.delete(file["features"][:], dropped, axis=0)
    [twin] = ward.arrive(1, lambda _: kept)
    whole, cut = (ward.case(name).prediction for name in (patient, twin))
    assert cut.probabilities == pytest.approx(whole.probabilities, abs=1e-6)
    assert cut.ood_score != pytest.approx(whole.ood_score)  # the domain check sees every tile


def test_the_gallery_has_only_answered_audits_that_were_wrong_most_confident_first(site, ward):
    ward.set(watch__audit_share=1)
    patients, api = ward.arrive(20), site.program()
    assert api.get("/failures").json()["cases"] == []
    diagnose_otherwise(ward, patients[:12])
    ward.truth[patients[12]] = "unobtainable"
    ward.diagnose(patients[12:17])
    wrong = {}
    for case in map(ward.case, patients[:12] + patients[13:17]):
        chances = case.prediction.probabilities
        if max(chances, key=chances.get) != case.diagnosis:
            wrong[case.patient] = case.reason != "out-of-domain", max(chances.values())
    pages = [api.get("/failures", params={"page": page}).json() for page in (1, 2)]
    assert 6 < len(wrong) == pages[0]["paging"]["total"] < 16
    shown = [case["patient"] for page in pages for case in page["cases"]]
    assert shown == sorted(wrong, key=wrong.get, reverse=True)[:12]


def test_go_from_the_gallery_to_a_cases_maps_in_a_browser(site, ward):
    ward.set(watch__audit_share=1)
    patients = ward.arrive(3, lambda tiles: tiles.repeat(20, axis=0))
    for patient in patients:
        add_coordinates(ward, patient)
    diagnose_otherwise(ward, patients)
    with chromium() as browser, watched_page(browser, site.url) as page:

        def see_every_map(name):
            for image in page.locator(".map img").all():
                image.scroll_into_view_if_needed()
                assert image.evaluate("map => map.decode().then(() => map.naturalHeight)") > 200
            screenshots(page, name)

        log_in(page, "viewer")
        page.get_by_role("link", name="Audit", exact=True).click()
        page.get_by_role("link", name="Cases that the model got wrong").click()
        expect(page.locator("article").first).to_contain_text("Likeliest label")
        see_every_map("gallery")
        page.locator("article h2 a").first.click()
        for words in ("From unclear tissue", "From the model’s own doubt"):
            expect(page.get_by_text(words, exact=True)).to_be_visible()
        see_every_map("case-with-maps")
        page.get_by_role("link", name="Attention on").click()
        expect(page.get_by_text("went unread, and are hatched")).to_be_visible()
        expect(page.get_by_text("Epistemic: the model’s own doubt")).to_be_visible()
        screenshots(page, "maps")
