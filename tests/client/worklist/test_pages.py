import io
from itertools import chain

import pandas as pd
import pytest

from sitecal_client.approvals import Approvals
from sitecal_client.daily import cases as daily_cases
from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.recalibration.recalibrate import recalibrate
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import load_issue, load_manifest
from tests.client.worklist.scenes import offer
from tests.small_study import quick_study
from tests.web import assert_guarded


def logged(site):
    entries = site.program("administrator").get("/access-log").json()["entries"][::-1]
    ours = ("viewed", "exported", "recorded", "corrected", "approved", "declined")
    return [(e["who"], e["action"], e["target"]) for e in entries if e["action"].startswith(ours)]


def test_every_route_is_guarded_and_documented(site):
    assert_guarded(site.web, site.url)
    paths = site.program().get("/openapi.json").json()["paths"]
    assert {"/api/v1/", "/api/v1/cases/{case_id}", "/api/v1/diagnoses"} <= paths.keys()
    assert all(method["description"] for path in paths.values() for method in path.values())


def test_paging_either_way_filtering_searching_and_exporting(site, ward, monkeypatch):
    ward.rows.append(("Waiting", "absent"))
    ward.scan("nobody's")
    names, api = ward.arrive(110), site.program()

    def walk(link, page=None, **query):
        answer = api.get("/", params={**query, "page": page}).json()
        rest = walk(link, answer[link], **query) if answer[link] else []
        return [[case["patient"] for case in answer["cases"]], *rest]

    by_name = {"sort": "patient", "descending": False}
    everyone = [*names, "Waiting"]
    assert walk("next", **by_name) == [everyone[:50], everyone[50:100], everyone[100:]]
    assert walk("previous", "last", **by_name) == [everyone[61:], everyone[11:61], everyone[:11]]
    for show, column in (("refer", "decision"), ("multiple", "reason")):
        expected = [n for n in names[:100] if getattr(ward.case(n), column) == show]
        query = {"show": show, "search": "SLIDE-of-new-00"}
        assert expected and list(chain(*walk("next", **query, **by_name))) == expected
        exported = pd.read_csv(io.BytesIO(api.get("/cases.csv", params=query).content))
        assert sorted(exported["patient"]) == expected
    assert len(pd.read_csv(io.BytesIO(api.get("/cases.csv").content))) == 112
    assert [slide["patient"] for slide in api.get("/unprocessed").json()["slides"]] == ["Waiting"]

    monkeypatch.setattr(daily_cases, "MOST_MATCHES", 10)
    assert not api.get("/", params={"search": "new-001"}).json()["cut_short"]
    assert api.get("/", params={"search": "new-00"}).json()["cut_short"]
    assert walk("next", search="new-00", **by_name) == [names[:10]]
    for wrong in ("/?page=x", "/?show=x", f"/audit?after={2**70}"):
        assert api.get(wrong).status_code == 400
    assert api.get(f"/cases/{2**70}").status_code == api.get("/cases/999").status_code == 404


def test_a_report_without_its_own_guarantee_says_so_and_an_alarm_asks_for_review(site, ward):
    bases = {row.label: row.basis for row in load_manifest(ward.folder).of_sets.guarantee.classes}
    cases = (ward.case(name) for name in ward.arrive(40))
    by_basis = {bases[c.prediction.labels[0]]: c.id for c in cases if c.decision == "report"}
    viewer = site.person()
    assert len(by_basis) == 2
    for basis, case in by_basis.items():
        page = viewer.get(f"/cases/{case}").text
        assert ("no guarantee of its own" in page) == (basis != "own")
        assert "attention.png" not in page  # these features have no coordinates
    assert "just before" not in viewer.get("/drift").text
    ward.drift_until_the_alarm()
    assert "Review the cases reported just before it" in viewer.get("/").text


def test_a_case_is_explained_by_the_release_that_decided_it(site, ward):
    names, api = ward.arrive(30), site.program()
    first = load_manifest(ward.folder)
    rates = load_issue(ward.folder, first.name).held_out.reported_error_by_label
    recalibrate(ward.store, alpha=0.3)
    for name in names:
        view = api.get(f"/cases/{ward.case(name).id}").json()
        why = view["explanation"]
        assert why["passed_domain_check"] == (
            view["case"]["prediction"]["ood_score"] < why["domain_cutoff"]
        )
        for row in why["candidates"]:
            meets = 1 - row["probability"] <= float(row["threshold"])
            assert row["in_set"] == (meets and why["passed_domain_check"])
        wrong = {row["label"]: row["wrong"] for row in why["candidates"] if row["wrong"]}
        assert wrong == {row.labels[0]: row.rate.model_dump() for row in rates} != {}

    forget(ward.store, load_basis(ward.folder, first.name).patients[0])
    assert "was withdrawn" in site.person().get(f"/cases/{ward.case(names[0]).id}").text


def test_the_studys_figures_keep_their_own_target_after_a_recalibration(site, ward):
    recalibrate(ward.store, alpha=0.3)
    page = site.person().get("/figures").text
    assert "dashed line: 90%" in page and "dashed line: 70%" not in page


def test_views_exports_and_diagnoses_are_logged_until_the_patient_is_forgotten(site, ward):
    ward.set(watch__audit_share=1)
    [patient], person = ward.arrive(1), site.person("pathologist")
    case_id = ward.case(patient).id
    person.get("/")
    person.get(f"/cases/{case_id}")
    person.get("/cases.csv", params={"search": patient})
    for diagnosis, correcting, status in (
        ("no such", False, 400),
        ("Subtype A", False, 303),
        ("Subtype B", False, 400),
        ("Subtype B", True, 303),
    ):
        given = {"patient": patient, "diagnosis": diagnosis, "correcting": correcting}
        assert person.submit("/diagnoses", given).status_code == status
    who, actions, targets = zip(*logged(site), strict=True)
    assert set(who) == {"pathologist"}
    assert actions == (
        *("viewed a case", "exported cases"),
        *("recorded a diagnosis", "corrected a diagnosis"),
    )
    assert [target.split()[0] for target in targets] == [patient, "1", patient, patient]

    forget(ward.store, patient)
    [successor] = ward.arrive(1)
    assert ward.case(successor).id == case_id
    assert logged(site)[0][2].startswith("a forgotten patient")


def test_only_an_administrator_with_the_fingerprint_approves(site, ward, tmp_path):
    offered = offer(ward.folder, quick_study(), ["Far", "Further"], tmp_path)
    lookalike = quick_study(name=offered.code)
    offer(ward.folder, lookalike, ["Elsewhere"], tmp_path, study_id="f" * 12)
    api, path = site.program("administrator"), f"/studies/{offered.code}"
    shown = api.get(path).json()
    assert shown["id"] == offered.proposal.id
    assert shown["preview"]["summed"] and shown["preview"]["changed_cohort"]

    def state():
        found = Approvals(ward.folder).find(offered.proposal.id)
        return found.approval, found.allow_changed_cohort

    right = {"fingerprint": shown["fingerprint"]}
    assert site.program("pathologist").post(f"{path}/approve", json=right).status_code == 403
    assert api.post(f"{path}/approve", json={"fingerprint": "1" * 40}).status_code == 400
    assert state() == ("pending", False)
    api.post(f"{path}/approve", json=right)
    assert state() == ("approved", False)
    api.post(f"{path}/approve", json=right | {"allow_changed_cohort": True})
    assert state() == ("approved", True)
    api.post(f"{path}/decline")
    assert state() == ("declined", False)
    assert [action for _, action, _ in logged(site)][-2:] == [
        "approved a study",
        "declined a study",
    ]


def test_an_alarm_and_a_failing_watcher_show_on_every_page(site, ward):
    person, pages = site.person(), ("/", "/audit", "/certificate", "/figures", "/drift", "/ledger")
    assert not any("may be missing" in person.get(page).text for page in pages)
    assert "The guarantee holds" in person.get("/certificate").text
    ward.drift_until_the_alarm()
    ward.list.unlink()
    ward.watcher.look()
    for text in (person.get(page).text for page in pages):
        assert "The guarantee is suspended" in text and "may be missing" in text
        assert "The guarantee holds" not in text
    assert site.program().get("/drift").json()["statistics"][-1] == 100


@pytest.mark.parametrize("path", ["/ledger", "/ledger.csv"])
def test_a_changed_ledger_is_not_shown_as_intact(site, ward, path):
    api = site.program()
    assert api.get(path).status_code == 200
    ward.folder.ledger.write_bytes(ward.folder.ledger.read_bytes().partition(b"\n")[2])
    assert "was changed" in api.get(path).json()["error"]
