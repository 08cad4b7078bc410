"""Nothing that the worklist serves may depend on a prediction that awaits audit."""

import re
from itertools import product

from sitecal_client.daily.tables import Decision
from sitecal_client.worklist.drift import BLOCK
from sitecal_shared.conformal.patients import Reason
from tests.client.daily.ward import Ward
from tests.client.worklist.scenes import add_coordinates, worklist

# What differs between any two sites, or says nothing of patients.
VARYING = r'<time.*?</time>|\d{4}-\d\d-\d\d[T ][\d:.+Z]+|name="_csrf" value="\w+"'
MAPS = ("attention", "uncertainty")
ELSEWHERE = {"/login", "/account", "/api", "/access-log", "/openapi.json", "/studies/{code}"}


def everything_served(site, case):
    """Every route that reads, as a page and by the API, with every filter and order."""
    person, api = site.person("pathologist"), site.program("pathologist")
    paths = {
        route.path.format(case_id=case.id) + f"?slide={case.slides[0].name}"
        for route in site.web.fastapi.routes
        if "GET" in route.methods
        and route.path not in ELSEWHERE
        and not route.path.startswith(("/api/", "/static/"))
    }
    shows = ("", *Decision, *Reason)
    paths |= {f"{path}?show={show}" for path, show in product(("/", "/cases.csv"), shows)}
    paths |= {f"/?sort={sort}" for sort in ("confidence", "ood_score")}
    paths.add(f"/?search={case.patient}")
    answers = {
        (path, kind): client.get(path)
        for path in paths
        for kind, client in (("page", person), ("api", api))
    }
    refused = {path for (path, _), answer in answers.items() if answer.status_code != 200}
    assert all(re.search(r"\.(png|geojson)", path) for path in refused)
    return {key: re.sub(VARYING, "", answer.text) for key, answer in answers.items()}


def test_two_sites_that_differ_only_in_an_audited_patients_slide_serve_the_same(
    simulation, newcomers, tmp_path
):
    before, after, reasons = [], [], set()
    for number, change in enumerate((lambda tiles: tiles, lambda tiles: tiles[::2] + 2)):
        ward = Ward(simulation.sites["North"], tmp_path / str(number), newcomers)
        ward.set(watch__audit_share=1)
        ward.diagnose(ward.arrive(2))
        ward.set(watch__audit_share=0)
        ward.arrive(BLOCK - 1)
        ward.set(watch__audit_share=1)
        [patient] = ward.arrive(1, change)
        add_coordinates(ward, patient)
        with worklist(ward.folder) as site:
            before.append(everything_served(site, ward.case(patient)))
            entries = site.program("administrator").get("/access-log").json()["entries"]
            about_maps = {e["action"] for e in entries if " map" in e["action"]}
            assert about_maps == {f"asked for an {kind} map, and got none" for kind in MAPS}
            given = {"patient": patient, "diagnosis": "Subtype A"}
            assert site.program("pathologist").post("/diagnoses", json=given).status_code == 200
            after.append(everything_served(site, ward.case(patient)))
        reasons.add(ward.case(patient).reason)

    def differing(first, second):
        return {path.partition("?")[0] for (path, _), _ in first.items() ^ second.items()}

    assert len(reasons) == 2
    assert differing(*before) == set()
    case = f"/cases/{BLOCK + 2}"
    assert differing(*after) - {"/failures"} == {
        *("/", "/cases.csv", "/figures", case, f"{case}/attention"),
        *(f"{case}/{kind}.{suffix}" for kind, suffix in product(MAPS, ("svg", "png"))),
    }


def test_a_held_up_audit_case_hides_its_earlier_prediction_too(site, ward):
    ward.set(watch__audit_share=1)
    [patient], api = ward.arrive(1), site.program()
    add_coordinates(ward, patient)
    ward.rows.append((patient, "still-to-come"))
    ward.save_list()
    ward.settle()
    view = api.get("/cases/1").json()
    assert view["case"]["decision"] == "unprocessed"
    assert (view["predictions"], view["explanation"]) == ([], None)
    assert api.get(f"/cases/1/attention?slide=slide-of-{patient}").json()["tiles"] is None
