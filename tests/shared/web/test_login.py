import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sitecal_shared.errors import SitecalError
from sitecal_shared.web.access import attempts, sessions
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.serving import serving
from sitecal_shared.web.settings import WebSettings
from sitecal_shared.web.visit import local
from tests.web import PASSWORD, Person, program, served

NEW = "quite another phrase"
POLL = {"x-sitecal-poll": "1"}


def test_with_no_accounts_the_login_page_gives_the_command(toy, tmp_path):
    command = f"sitecal site user add NAME --role administrator --dir {tmp_path}"
    with serving(toy.web, WebSettings(listen="127.0.0.1:0"), tmp_path) as url:
        assert command in Person(url).get("/login").text
    with served(toy.web) as url:
        assert "user add" not in Person(url).get("/login").text


def test_login_leads_back_to_the_page_that_was_wanted(url):
    person = Person(url)
    login = person.get("/?sort=text").headers["location"]
    assert 'name="next" value="/?sort=text"' in person.get(login).text
    answer = person.log_in(" VIEWER ", next="/?sort=text")
    assert answer.headers["location"] == "/?sort=text"
    assert "HttpOnly" in answer.headers["set-cookie"]
    assert person.log_in("viewer", next="//elsewhere.invalid").headers["location"] == "/"


@given(st.text("/\\\t\n :.a@"))
@example("/\t/a")
@example("/\\a")
def test_a_redirect_never_leaves_the_server(address):
    as_a_browser_reads_it = local(address).replace("\\", "/")
    assert urljoin("http://own/", as_a_browser_reads_it).startswith("http://own/")


def test_forged_forms_are_refused_login_included(toy, url):
    visitor, login = Person(url), {"name": "viewer", "password": PASSWORD}
    others = Person(url).csrf("/login")
    assert visitor.post("/login", data=login | {"_csrf": others}).status_code == 403
    visitor.get("/login")
    for csrf in ("", "é", others):
        assert visitor.post("/login", data=login | {"_csrf": csrf}).status_code == 403
    person = Person(url, "pathologist")
    for origin in ("null", "http://127.0.0.1"):
        assert person.submit("/notes", {"text": "a"}, headers={"origin": origin}).status_code == 403
    assert not toy.notes


def test_guessing_is_limited_alike_for_real_and_unknown_names(toy, url):
    person = Person(url)

    def answers(name):
        tries = [person.log_in(name, "a wrong guess") for _ in range(attempts.FAILURES_PER_NAME)]
        tries.append(person.log_in(name))
        return [(answer.status_code, answer.text.replace(f'"{name}"', "")) for answer in tries]

    real = answers("viewer")
    assert real == answers("nobody")
    assert [status for status, _ in real] == [400] * 5 + [429]
    assert "a wrong guess" not in real[0][1]
    assert "nobody" not in toy.web.access.log.page().model_dump_json()
    assert person.log_in("pathologist").status_code == 303
    toy.skipped_s = attempts.WINDOW_S
    assert person.log_in("viewer").status_code == 303


def test_guesses_sent_together_or_across_names_are_limited_too(toy):
    def refused(name, address):
        with pytest.raises(SitecalError) as raised:
            toy.web.access.sessions.log_in(name, "a wrong guess", address)
        return isinstance(raised.value, attempts.TooManyAttempts)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(refused, ["one"] * 16, "abcdefghijklmnop")).count(False) == 5
    assert [refused(f"name {n}", "z") for n in range(51)] == [False] * 50 + [True]


@pytest.mark.parametrize(("headers", "status"), [({}, 200), (POLL, 303)])
def test_activity_keeps_a_session_and_polling_does_not(toy, url, headers, status):
    person = Person(url, "viewer")
    toy.skipped_s = sessions.IDLE_S - 60
    assert person.get("/", headers=headers).status_code == 200
    toy.skipped_s += 120
    assert person.get("/").status_code == status


def test_even_a_busy_session_ends(toy, url):
    person, statuses = Person(url, "viewer"), []
    for toy.skipped_s in range(0, sessions.LONGEST_S + 1, sessions.IDLE_S // 2):
        statuses.append(person.get("/account").status_code)
    assert statuses == [200] * 48 + [303]


@pytest.mark.parametrize(
    "end",
    [
        lambda person, _: person.submit("/logout"),
        lambda person, _: person.log_in("pathologist"),
        lambda _, accounts: accounts.set_password("viewer", NEW, by="x"),
        lambda _, accounts: accounts.set_role("viewer", AccountRole.PATHOLOGIST, by="x"),
        lambda _, accounts: accounts.remove("viewer", by="x"),
    ],
    ids=["logout", "another login", "password", "role", "removal"],
)
def test_an_ended_session_s_cookie_is_worthless(toy, url, end):
    person = Person(url, "viewer")
    copy = Person(url, cookies=dict(person.cookies))
    assert copy.get("/").status_code == 200
    end(person, toy.web.access.accounts)
    assert copy.get("/").status_code == 303


def test_changing_one_s_own_password(url):
    person, elsewhere = Person(url, "viewer"), Person(url, "viewer")
    good = {"current": PASSWORD, "new": NEW, "again": NEW}
    for wrong, cause in [
        ({"current": NEW}, "not your current password"),
        ({"again": PASSWORD}, "differ"),
        ({"new": "short", "again": "short"}, "12 to 256"),
        ({"new": "viewerviewer12", "again": "viewerviewer12"}, "too easy"),
    ]:
        assert cause in person.submit("/account/password", good | wrong).text
    assert elsewhere.get("/").status_code == 200
    assert "is changed" in person.submit("/account/password", good, follow_redirects=True).text
    assert elsewhere.get("/").status_code == 303
    assert [elsewhere.log_in("viewer", word).status_code for word in (PASSWORD, NEW)] == [400, 303]


def test_a_token_is_bounded_by_its_owner_and_its_expiry(toy, url):
    access, api = toy.web.access, program(toy.web, url, "administrator")
    with pytest.raises(SitecalError, match="more than its owner"):
        access.tokens.issue("viewer", AccountRole.PATHOLOGIST, days=1, by="x")
    assert Person(url, headers=api.headers).get("/").status_code == 303
    assert api.get("/access-log").status_code == 200
    access.accounts.set_role("administrator", AccountRole.VIEWER, by="x")
    assert (api.get("/access-log").status_code, api.get("/").status_code) == (403, 200)
    toy.skipped_s = 86_400
    assert (api.get("/").status_code, access.tokens.current()) == (401, [])
    api = program(toy.web, url)
    access.accounts.remove("viewer", by="x")
    access.accounts.add("viewer", AccountRole.VIEWER, NEW, by="x")
    assert api.get("/").status_code == 401


def test_no_secret_is_stored(toy, url, tmp_path):
    person, api = Person(url, "viewer"), program(toy.web, url)
    person.log_in(NEW, "typed in the wrong box")
    files = list(tmp_path.glob("accounts.sqlite*"))
    stored = b"".join(file.read_bytes() for file in files)
    assert b"$argon2id$" in stored
    secrets = [PASSWORD, NEW, *person.cookies.values(), api.headers["authorization"][-40:]]
    assert [secret for secret in secrets if secret.encode() in stored] == []
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_the_log_is_paged_and_append_only(toy, tmp_path):
    log = toy.web.access.log
    assert log.page().entries == ()
    for number in range(120):
        log.record("someone", "viewed a case", str(number))
    targets = [int(entry.target) for page in (1, 2, 3) for entry in log.page(page).entries]
    assert targets == [*range(120)][::-1]
    for change in ("DELETE FROM log", "UPDATE log SET who = 'another'"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            sqlite3.connect(tmp_path / "accounts.sqlite", isolation_level=None).execute(change)
