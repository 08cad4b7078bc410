"""What the pages and the API say, to whom, and what they refuse."""

import pytest

from sitecal_server.service.status import status
from sitecal_shared.limits import MAX_SETTINGS_BYTES
from tests.shared.metrics.cohorts import make_study
from tests.web import Person, assert_guarded, program

GOOD = 'name = "Kidney"\nclasses = ["a", "b"]'
HTML = '<img src=x onerror="alert(1)">'
FORMULA = "=HYPERLINK(A1)"


def test_every_route_is_guarded_and_documented(scene):
    assert_guarded(scene.web, scene.url)
    api = program(scene.web, scene.url)
    paths = api.get("/openapi.json").json()["paths"]
    assert {"/api/v1/sites", "/api/v1/results", "/api/v1/studies/{study}/admit"} <= set(paths)
    assert all(request["description"] for path in paths.values() for request in path.values())
    assert api.get("/audit").status_code == 403
    for path in ("/studies/none", "/results?study=none", "/results/none/report.html"):
        assert api.get(path).status_code == 404


def test_names_made_of_html_or_formulas_stay_text(scene):
    scene.enrol(HTML, FORMULA, f"late {HTML}")
    study = make_study(name=HTML, groups={HTML: (HTML, FORMULA)}).model_copy(
        update={"classes": (HTML, FORMULA, "</svg><script>")}
    )
    finished = scene.finished(study, {HTML: 300, FORMULA: 30})
    scene.finished(study, {HTML: 300})
    scene.drift(finished, HTML, "alarm")
    stopped, _ = scene.stopped(study, HTML), scene.running(study, awaited=[HTML])
    person, files = Person(scene.url, "administrator"), f"/results/{finished.id}"
    paths = ["/", "/sites", "/studies", "/submit", "/audit", f"/results?study={finished.id}"]
    paths += [f"/studies/{stopped.id}", f"/studies/{finished.id}", f"{files}/report.html"]
    answers = [person.get(path) for path in paths]
    answers.append(person.submit("/studies", {"text": f"</textarea>{HTML}"}, page="/submit"))
    for answer in answers:
        assert "&lt;img src=x" in answer.text, answer.url
        assert "<img src=x" not in answer.text and "<script>" not in answer.text, answer.url
    for name in ("report.html", "results.json"):
        headers = person.get(f"{files}/{name}").headers
        assert headers["content-disposition"].endswith(f"''{finished.id}-{name}")
        assert headers["content-type"] == "application/octet-stream"
    assert person.get(f"{files}/results.json").json()["study"]["classes"][:2] == [HTML, FORMULA]


def test_s3_a_missing_figure_says_why_and_sites_are_not_ranked(scene):
    sizes = {"Site 10": 900, "Site 9": 10, "Site 2": 300, "Site 1": 5}
    scene.enrol(*sizes)
    finished = scene.finished(make_study(), sizes, secretive=["Site 2"])
    scene.drift(finished, "Site 10", "no alarm", hours_ago=30)
    scene.drift(finished, "Site 9", "alarm")
    sites = program(scene.web, scene.url).get("/results").json()["shown"]["sites"]
    assert [(s["name"], s["coverage"]["withheld"], s["fairness_withheld"]) for s in sites] == [
        ("Site 1", "no guarantee", "too few patients"),
        ("Site 2", "the site’s policy", "the site’s policy"),
        ("Site 9", "to protect small counts", "too few patients"),
        ("Site 10", None, None),
    ]
    page = Person(scene.url, "viewer").get("/results").text
    for why in ("to protect small counts", "the site’s policy"):
        assert f'Withheld<small class="under">{why}' in page
    assert "Drift alarm at Site 9." in page and "Suspended" in page
    assert page.count("out of date") == 1 and "30 h ago" in page


def test_a_site_that_stopped_a_study_is_not_shown_as_approved(scene):
    scene.enrol("East", "North")
    stopped, viewer = scene.stopped(make_study(), "North"), Person(scene.url, "viewer")
    sites = program(scene.web, scene.url).get("/sites").json()["sites"]
    assert [site["queued"][0]["answer"] for site in sites] == ["approved", "fault"]
    assert viewer.get("/sites").text.count("Approved") == 1
    assert viewer.get(f"/studies/{stopped.id}").text.count("Approved") == 1


def test_the_sites_page_says_who_holds_up_what(scene):
    scene.enrol("East", "North")
    scene.enrol("South", online=False, key_days=400)
    running = scene.running(make_study(), ["East", "North"], awaited=["North"])
    scene.waiting(make_study(), East="pending")
    api, viewer = program(scene.web, scene.url), Person(scene.url, "viewer")
    found = api.get("/sites").json()
    assert {
        site["name"]: (site["role"], [q["holdup"]["reason"] for q in site["queued"] if q["holdup"]])
        for site in found["sites"]
    } == {
        "East": ("train", ["pending"]),
        "North": ("train", ["working"]),
        "South": (None, ["offline"]),
    }
    assert "sitecal site renew" in found["warnings"][0]
    page = viewer.get(f"/studies/{running.id}").text
    assert "about 6 min of training left" in page and "/cancel" not in page

    scene.service.close()
    page = viewer.get("/").text
    assert "The service is not running" in page and "Interrupted" in page


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "There is no study file"),
        ({"text": GOOD, "file": GOOD}, "Give only one"),
        ({"text": "classes = [a"}, "The pasted text is not valid TOML"),
        ({"text": "a = " + "[" * 5000}, "nests too deeply"),
        ({"file": "#" * (MAX_SETTINGS_BYTES + 1)}, "over the limit"),
        ({"text": 'classes = ["a"]'}, "classes: Tuple should have at least 2"),
        ({"text": GOOD, "sites": ["Nowhere"]}, "No site has joined as 'Nowhere'"),
        ({"text": GOOD, "seed": -1}, "seed"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_submission_names_its_cause_and_queues_nothing(one_site, given, cause):
    answer = program(one_site.web, one_site.url, "administrator").post("/studies", json=given)
    assert answer.status_code == 400 and cause in answer.json()["error"]
    assert not status(one_site.coordinator).studies


def test_the_audit_log_pages_through_decisions_and_logins_in_order(scene):
    scene.enrol("East")
    for number in range(30):
        scene.waiting(make_study(name=f"study {number}"))
        for _ in range(2):
            scene.web.access.log.record("bo", "logged in", str(number))
    api = program(scene.web, scene.url, "administrator")
    pages = [api.get("/audit", params={"page": page}).json() for page in (1, 2)]
    events = [event for page in pages for event in page["events"]]
    assert len(events) == pages[0]["paging"]["total"]
    assert [e["actor"] for e in events if e["actor"] != "a test"] == ["bo", "bo", "ann"] * 30
