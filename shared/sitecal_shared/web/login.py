"""Logging in and out, and changing one's own password."""

from starlette.responses import RedirectResponse, Response

from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.web.access.credentials import MIN_PASSWORD, new_secret
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.cookies import read_cookie, set_cookie
from sitecal_shared.web.gate import Rule
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Visit, local


class Login(Record):
    name: str
    password: str
    next: str = "/"


class NewPassword(Record):
    current: str
    new: str
    again: str


def add_login(web: WebApp, first_account_command: str) -> None:
    accounts, sessions = web.access.accounts, web.access.sessions

    def start_session(visit: Visit, secret: str, location: str) -> Response:
        response = RedirectResponse(local(location), 303)
        set_cookie(visit.request, response, "session", secret)
        return response

    def login_page(visit: Visit, next: str = "/") -> Response:
        visit.secret = visit.secret or new_secret()
        command = None if accounts.all() else first_account_command
        response = web.frame.page(visit, "web/login.html", next=local(next), command=command)
        set_cookie(visit.request, response, "login", visit.secret)
        return response

    def log_in(visit: Visit, form: Login) -> Response:
        secret = sessions.log_in(form.name, form.password, visit.address)
        sessions.end(read_cookie(visit.request, "session"))
        return start_session(visit, secret, form.next)

    def log_out(visit: Visit) -> Response:
        sessions.end(visit.secret)
        visit.log("logged out")
        response = RedirectResponse("/login", 303)
        set_cookie(visit.request, response, "session", "")
        return response

    def account_page(visit: Visit) -> Response:
        return web.frame.page(visit, "web/account.html", shortest=MIN_PASSWORD)

    def change_password(visit: Visit, form: NewPassword) -> Response:
        name = visit.user.name
        if form.new != form.again:
            raise SitecalError("The two new passwords differ. Type them again.")
        sessions.confirm_password(name, form.current, visit.address)
        accounts.set_password(name, form.new, by=name)
        secret = sessions.log_in(name, form.new, visit.address)
        sessions.set_flash(secret, "Your password is changed, and your other sessions have ended.")
        return start_session(visit, secret, "/account")

    anyone, logged_in = Rule(None), Rule(AccountRole.VIEWER)
    web.add_own_route("GET", "/login", anyone, login_page)
    web.add_own_route("POST", "/login", anyone, log_in)
    web.add_own_route("POST", "/logout", logged_in, log_out)
    web.add_own_route("GET", "/account", logged_in, account_page)
    web.add_own_route("POST", "/account/password", logged_in, change_password)
