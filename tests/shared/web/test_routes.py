import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape
from starlette.responses import PlainTextResponse, Response

from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.forms import MAX_BODY_BYTES, MAX_LOGIN_BYTES
from sitecal_shared.web.gate import Rule
from sitecal_shared.web.paging import Paging
from tests.web import Person, assert_guarded, program

HOSTILE = '"></textarea><script>alert(1)</script>{{ 7*7 }}'


def anything() -> Response:
    return PlainTextResponse("secret")


def test_every_route_is_guarded(toy, url):
    assert_guarded(toy.web, url)


@pytest.mark.parametrize(
    ("method", "least", "fault"),
    [("GET", None, "admits a visitor"), ("POST", AccountRole.VIEWER, "admits a viewer")],
)
def test_the_walk_finds_a_route_that_is_too_open(toy, url, method, least, fault):
    toy.web.add_own_route(method, "/open", Rule(least), anything)
    with pytest.raises(AssertionError, match=fault):
        assert_guarded(toy.web, url)


def test_a_route_that_declares_nothing_is_refused_to_everyone(toy, url):
    toy.web.fastapi.get("/bare")(anything)
    toy.web.fastapi.mount("/mounted", anything())
    for path in ("/bare", "/mounted/file"):
        assert Person(url).get(path).status_code == 303
        assert Person(url, "administrator").get(path).status_code == 403
    with pytest.raises(AssertionError, match="declares no role"):
        assert_guarded(toy.web, url)


def test_a_change_cannot_be_declared_for_viewers(toy):
    with pytest.raises(ValueError, match="viewer"):
        toy.web.change("/x", role=AccountRole.VIEWER)


def test_each_role_reaches_only_its_own_routes(toy, url):
    toy.add("a")
    pathologist, administrator = Person(url, "pathologist"), Person(url, "administrator")
    assert pathologist.submit("/notes/1/remove").status_code == 403
    assert pathologist.get("/access-log").status_code == 403
    assert "/access-log" not in pathologist.get("/").text
    assert toy.notes
    assert administrator.submit("/notes/1/remove").status_code == 303
    assert not toy.notes
    assert "was refused<td>POST /notes/1/remove" in administrator.get("/access-log").text


def test_a_change_by_form_is_logged_and_announced_once(toy, url):
    person = Person(url, "pathologist")
    fields, file = {"text": HOSTILE, "tags": ["a", "b"]}, "\ufeffZoë".encode()
    assert person.submit("/notes", fields, files={"file": ("f", file)}).headers["location"] == "/"
    assert (toy.notes[1].tags, toy.notes[1].file) == (("a", "b"), "Zoë")
    announced = f"Added {escape(HOSTILE)}."
    polled = person.get("/", headers={"x-sitecal-poll": "1"})
    assert [announced in page.text for page in (polled, *map(person.get, "//"))] == [0, 1, 0]
    entry = toy.web.access.log.page().entries[0]
    assert (entry.who, entry.action, entry.target) == ("pathologist", "added a note", HOSTILE)


def test_a_refused_form_comes_back_with_what_was_typed(toy, url):
    toy.add(HOSTILE)
    fields = {"text": HOSTILE, "tone": "warn", "tags": "private"}
    page = Person(url, "pathologist").submit("/notes", fields, page="/?sort=text")
    assert page.status_code == 400
    for part in (
        "There is already a note",
        f"{escape(HOSTILE)}</textarea>",
        '"warn" selected',
        '"private" checked',
        'data-page="/?sort=text"',
    ):
        assert part in page.text
    assert "<script>alert" not in page.text
    assert page.text.count(" selected") == 1  # the filter has a field of the same name


@pytest.mark.parametrize(
    ("fields", "file", "cause"),
    [
        ({"text": ""}, b"", "text: missing"),
        ({"text": "a", "tone": "loud"}, b"", "tone: Input should be"),
        ({"text": "a"}, b"\xff\xfe", "is not UTF-8"),
        ({"text": "", "_page": "/gone"}, b"", "text: missing"),
    ],
)
def test_a_bad_form_names_the_cause(toy, url, fields, file, cause):
    page = Person(url, "pathologist").submit("/notes", fields, files={"file": ("f", file)})
    assert (page.status_code, cause in page.text, toy.notes) == (400, True, {})


def test_the_api_serves_the_same_views_and_changes(toy, url):
    api = program(toy.web, url, "pathologist")
    assert api.post("/notes", json={"text": "a"}).json() == {"message": "Added a.", "location": "/"}
    assert re.fullmatch(r"pathologist \(token \w{8}\)", toy.web.access.log.page().entries[0].who)
    (note,) = api.get("/", params={"tone": ""}).json()["notes"]
    assert (note["text"], note["threshold"]) == ("a", "Infinity")
    for answer, status, cause in [
        (api.post("/notes", json={"text": "a"}), 400, "already a note"),
        (api.post("/notes", json={"text": "b", "txet": 1}), 400, "txet"),
        (
            api.post("/notes", content="{", headers={"content-type": "application/json"}),
            400,
            "JSON",
        ),
        (api.get("/", params={"page": 0}), 400, "page"),
        (api.get("/nothing"), 404, "nothing at this address"),
    ]:
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True)


def test_the_api_is_documented_for_those_logged_in(toy, url):
    person = Person(url, "viewer")
    document = person.get("/openapi.json").json()
    assert document == program(toy.web, url).get("/openapi.json").json()
    assert all(path.startswith("/api/v1/") for path in document["paths"])
    listing = document["paths"]["/api/v1/"]["get"]
    assert [part["name"] for part in listing["parameters"]] == [
        "tone",
        "sort",
        "descending",
        "page",
    ]
    assert listing["security"] == [{"HTTPBearer": []}]
    assert {"Notes", "NewNote", "Results", "Problem"} <= document["components"]["schemas"].keys()
    assert "The notes, a page at a time." in person.get("/api").text


def test_a_fault_leaks_nothing_and_every_answer_has_the_headers(toy, url, caplog):
    person = Person(url, "viewer")
    faults = [person.get("/broken"), program(toy.web, url).get("/broken")]
    for answer in faults:
        assert answer.status_code == 500
        assert not re.search("1234|Traceback|KeyError", answer.text)
    assert (caplog.text.count("with KeyError"), caplog.text.count("in broken")) == (2, 2)
    assert "patient 1234" not in caplog.text
    for answer in (*faults, *map(person.get, ("/", "/gone", "/notes.csv")), Person(url).get("/")):
        assert answer.headers["cache-control"] == "no-store"
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert "unsafe" not in answer.headers["content-security-policy"]


def test_bodies_are_limited_even_without_a_declared_length(toy, url):
    assert Person(url).post("/login", content=b"x" * (MAX_LOGIN_BYTES + 1)).status_code == 413
    chunks = iter([b"x" * MAX_BODY_BYTES, b"x"])
    assert program(toy.web, url, "pathologist").post("/notes", content=chunks).status_code == 413
    largest = "\n" * 1_000_000
    Person(url, "pathologist").submit("/notes", {"text": "a", "file": largest})
    assert toy.notes[1].file == largest


def test_formulas_stay_text_in_a_download(toy, url):
    for text in ("=1+1", "@SUM(A1)", "-3.5", "Zoë"):
        toy.add(text)
    answer = Person(url, "viewer").get("/notes.csv")
    cells = [row[0] for row in csv.reader(io.StringIO(answer.content.decode("utf-8-sig")))]
    assert cells == ["text", "'=1+1", "'@SUM(A1)", "-3.5", "Zoë"]
    assert answer.headers["content-disposition"].endswith("''Zo%C3%AB%0D%0A%22notes%22.csv")


@given(st.integers(0, 500), st.integers(1, 60))
def test_pages_cover_every_row_once(total, size):
    last = Paging.of(10**30, total=total, size=size)
    pages = [Paging.of(page, total=total, size=size) for page in range(1, last.page + 1)]
    assert [row for page in pages for row in range(total)[page.offset :][:size]] == [*range(total)]
    assert last.offset < max(total, 1)
