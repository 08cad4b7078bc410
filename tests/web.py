"""Serving a web application in a test, calling it, and checking that it is guarded."""

import re
from contextlib import contextmanager
from pathlib import Path

import httpx
from fastapi.routing import APIRoute

from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.serving import serving
from sitecal_shared.web.settings import WebSettings

PASSWORD = "correct horse battery"
# Listed here, so that no application can widen them unnoticed.
OPEN_TO_ALL = {"/login", "/static/style.css", "/static/live.js", "/static/favicon.svg"}
ABOUT_ONESELF = {"/logout", "/account/password"}


@contextmanager
def served(web):
    """Yields the URL. There is an account for each role, named after it."""
    names = {account.name for account in web.access.accounts.all()}
    for role in set(AccountRole) - names:
        web.access.accounts.add(str(role), role, PASSWORD, by="a test")
    with serving(web, WebSettings(listen="127.0.0.1:0"), Path()) as url:
        yield url


class Person(httpx.Client):
    """A browser without scripts, which follows no redirect by itself."""

    def __init__(self, url, name=None, **options):
        super().__init__(base_url=url, trust_env=False, timeout=60, **options)
        if name:
            assert self.log_in(name).status_code == 303

    def log_in(self, name, password=PASSWORD, **fields):
        return self.submit("/login", {"name": name, "password": password, **fields}, page="/login")

    def csrf(self, page="/account"):
        return re.search(r'name="_csrf" value="(\w+)"', self.get(page).text)[1]

    def submit(self, action, fields=None, *, page="/account", **options):
        """Post a form, as if from `page`."""
        data = {"_csrf": self.csrf(page), "_page": page, "_form": f"{action} ", **(fields or {})}
        return self.post(action, data=data, **options)


def program(web, url, role="viewer"):
    """A client of the JSON API, whose paths start after /api/v1."""
    _, secret = web.access.tokens.issue(str(role), AccountRole(role), days=1, by="a test")
    return Person(f"{url}/api/v1", headers={"authorization": f"Bearer {secret}"})


def assert_guarded(web, url):
    """Every route refuses a visitor, and every change refuses a viewer and a form without CSRF."""
    visitor, viewer, administrator = (Person(url, n) for n in (None, "viewer", "administrator"))
    token = program(web, url).headers["authorization"]
    for route in web.fastapi.routes:
        assert isinstance(route, APIRoute) and id(route) in web.rules, f"{route} declares no role"
        if route.path in OPEN_TO_ALL:
            continue
        path = re.sub(r"\{[^}]*\}", "1", route.path)
        by_api, changes = path.startswith("/api/v1/"), route.methods != {"GET"}
        answer = visitor.request(*route.methods, path)
        sent_to_login = answer.headers.get("location", "").startswith("/login")
        assert answer.status_code == 401 or sent_to_login, f"{route} admits a visitor"
        if by_api:
            answer = administrator.request(*route.methods, path)
            assert answer.status_code == 401, f"{route} accepts a cookie"
        elif changes:
            answer = administrator.post(path)
            assert answer.status_code == 403, f"{route} accepts a forged form"
        if changes and path not in ABOUT_ONESELF:
            by_token = {"authorization": token}
            answer = visitor.post(path, headers=by_token) if by_api else viewer.submit(path)
            assert "This needs the role" in answer.text, f"{route} admits a viewer"
