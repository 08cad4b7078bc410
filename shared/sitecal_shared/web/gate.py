"""What every request passes before a view runs: who is asking, and whether they may."""

import hmac
import logging
import traceback
from dataclasses import dataclass
from urllib.parse import unquote, urlencode

from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Match, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.web import forms
from sitecal_shared.web.access.attempts import TooManyAttempts
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.access.store import Access
from sitecal_shared.web.cookies import read_cookie
from sitecal_shared.web.rendering import Frame
from sitecal_shared.web.visit import NotFound, NotLoggedIn, Refusal, Visit, local, url

logger = logging.getLogger(__name__)

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # with no-referrer, forms would not name their origin
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


@dataclass(frozen=True)
class Rule:
    least: AccountRole | None  # None is for the login page and what it needs


@dataclass
class Gate:
    app: ASGIApp
    router: Router
    rules: dict[int, Rule]  # by the id of the route, which is not hashable
    access: Access
    frame: Frame

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                added = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        visit = Visit(Request(_without_blank_query(scope), receive), self.access)
        try:
            await self._serve(visit, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            if started:
                raise
            await self._explain(visit, error)(scope, receive, send_with_headers)

    async def _serve(self, visit: Visit, receive: Receive, send: Send) -> None:
        rule = await run_in_threadpool(self._admit, visit)
        if visit.request.method == "GET":
            return await self._run(visit, receive, send)
        limit = forms.MAX_BODY_BYTES if rule.least else forms.MAX_LOGIN_BYTES
        body = await forms.read_body(visit.request, limit)
        if visit.by_api:
            return await self._run(visit, forms.replay(body, receive), send)

        posted = Request(visit.request.scope, forms.replay(body, receive))
        visit.typed, unreadable = await forms.read_fields(posted)
        _require_own_form(visit)
        try:
            if unreadable:
                raise SitecalError(f"{listing(unreadable)} is not UTF-8 text. Save it as UTF-8.")
            await self._run(visit, receive, send)
        except SitecalError as error:
            if isinstance(error, Refusal) or "_page" not in visit.typed:
                raise
            await self._show_form_again(visit, error, receive, send)
        return None

    async def _run(self, visit: Visit, receive: Receive, send: Send) -> None:
        await self.app({**visit.request.scope, "visit": visit}, receive, send)

    def _admit(self, visit: Visit) -> Rule:
        request = visit.request
        matching = (r for r in self.router.routes if r.matches(request.scope)[0] == Match.FULL)
        route = next(matching, None)
        rule = self.rules.get(id(route))
        if rule and rule.least is None:
            visit.secret = read_cookie(request, "login")
            return rule

        # The API ignores cookies, so another page cannot make a browser call it.
        if visit.by_api:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer":
                visit.identified = self.access.tokens.user(token.strip())
        else:
            visit.secret = read_cookie(request, "session")
            visit.identified = self.access.sessions.user(visit.secret, active=not visit.polling)
        if visit.identified is None:
            raise NotLoggedIn(
                "Send a current token, as `Authorization: Bearer TOKEN`."
                if visit.by_api
                else "Your session has ended, so nothing was changed. Log in again."
            )
        if route is None:
            raise NotFound("There is nothing at this address. Check the link.")
        if rule is None or rule.least is None:
            raise Refusal("This address does not say who may use it, so nobody may.")
        if not visit.may(rule.least):
            visit.log("was refused", f"{request.method} {visit.path[:200]}")
            raise Refusal(
                f"This needs the role {rule.least}, and yours is {visit.user.role}. "
                "Ask an administrator."
            )
        return rule

    async def _show_form_again(
        self, visit: Visit, error: SitecalError, receive: Receive, send: Send
    ) -> None:
        """The form's own page, with the error and what was typed."""
        path, _, query = local(visit.typed["_page"]).partition("?")
        page = {"method": "GET", "path": unquote(path), "query_string": query.encode()}
        again = Visit(Request({**visit.request.scope, **page}), self.access)
        again.typed, again.error = visit.typed, str(error)

        async def send_as_failure(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["status"] = _status(error)
            await send(message)

        try:
            await self._serve(again, receive, send_as_failure)
        except SitecalError:  # the page has gone, so the first error stands alone
            raise error from None

    def _explain(self, visit: Visit, error: Exception) -> Response:
        if isinstance(error, SitecalError):
            status, message = _status(error), str(error)
        elif isinstance(error, RequestValidationError):
            status, message = 400, forms.describe(error.errors())
        elif isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        else:
            # Neither the address nor the error's message, since they could name a patient.
            place = "".join(traceback.format_tb(error.__traceback__)[-8:])
            logger.error("A web request failed with %s:\n%s", type(error).__name__, place)
            status, message = 500, "Something went wrong in sitecal. Tell an administrator."
        if visit.by_api:
            challenge = {"www-authenticate": "Bearer"} if status == 401 else None
            return JSONResponse({"error": message}, status, challenge)
        if status == 401 and visit.request.method == "GET" and not visit.polling:
            wanted = None if visit.link() == "/" else visit.link()
            return RedirectResponse(url("/login", next=wanted), 303)
        return self.frame.error_page(visit, status, message)


def _status(error: SitecalError) -> int:
    if isinstance(error, Refusal):
        return error.status
    return 429 if isinstance(error, TooManyAttempts) else 400


def _without_blank_query(scope: Scope) -> Scope:
    """A filter left at "any" arrives as an empty parameter."""
    given = [pair for pair in QueryParams(scope["query_string"]).multi_items() if pair[1]]
    return {**scope, "query_string": urlencode(given).encode()}


def _require_own_form(visit: Visit) -> None:
    """The origin matters too, since any port of this host can set the login form's cookie."""
    headers = visit.request.headers
    origin = headers.get("origin")
    same_origin = origin is None or origin.partition("://")[2] == headers.get("host")
    sent = visit.typed.get("_csrf", "").encode()
    if not (same_origin and visit.secret and hmac.compare_digest(sent, visit.csrf.encode())):
        raise Refusal(
            "This form is out of date or came from another page, so nothing was changed. "
            "Go back, reload the page and try again."
        )
