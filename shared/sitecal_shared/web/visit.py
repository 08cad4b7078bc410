"""One request, as views and templates see it."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request

from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole, User
from sitecal_shared.web.access.store import Access

API = "/api/v1"


class Refusal(SitecalError):
    status = 403


class NotFound(Refusal):
    status = 404


class NotLoggedIn(Refusal):
    status = 401


class TooLarge(Refusal):
    status = 413


class Done(Record):
    """A change's outcome. A browser goes to `location` and is shown the message."""

    message: str
    location: str


@dataclass
class Visit:
    request: Request
    access: Access
    identified: User | None = None
    secret: str = ""  # from the cookie: the session's or, before login, the login form's
    # The form that was posted. It stays, beside the error, when its page is shown again.
    typed: ImmutableMultiDict[str, str] = field(default_factory=ImmutableMultiDict)
    error: str | None = None
    # While a form is being drawn: `typed` if it is the form that was posted, and otherwise empty.
    refill: ImmutableMultiDict[str, str] = field(default_factory=ImmutableMultiDict)

    @property
    def user(self) -> User:
        if self.identified is None:
            raise NotLoggedIn("Log in first.")
        return self.identified

    def may(self, role: AccountRole | str) -> bool:
        return self.identified is not None and self.identified.role.includes(AccountRole(role))

    def log(self, action: str, target: str = "") -> None:
        """Add to the access log, as in `visit.log("exported cases")`. It cannot be erased."""
        self.access.log.record(self.user.in_log, action, target)

    def begin_form(self, identity: str) -> None:
        """So that what was typed about one patient never appears in another's form."""
        posted = self.typed.get("_form") == identity
        self.refill = self.typed if posted else ImmutableMultiDict()

    def end_form(self) -> None:
        self.refill = ImmutableMultiDict()

    @property
    def path(self) -> str:
        return str(self.request.scope["path"])

    @property
    def query(self) -> Mapping[str, str]:
        return self.request.query_params

    def link(self, path: str | None = None, /, **changes: object) -> str:
        """This page's address, or `path`, with this page's query. None removes a parameter."""
        kept = [pair for pair in self.request.query_params.multi_items() if pair[0] not in changes]
        return _address(path or self.path, [*kept, *changes.items()])

    @property
    def by_api(self) -> bool:
        return self.path.startswith(f"{API}/")

    @property
    def polling(self) -> bool:
        return "x-sitecal-poll" in self.request.headers

    @property
    def address(self) -> str:
        return self.request.client.host if self.request.client else "an unknown address"

    @property
    def csrf(self) -> str:
        """Only someone who holds the cookie can know this, and it does not reveal the cookie."""
        return hmac.new(self.secret.encode(), b"csrf", "sha256").hexdigest()


def visit_of(request: Request) -> Visit:
    visit: Visit = request.scope["visit"]
    return visit


def url(path: str, /, **query: object) -> str:
    """An address in which any text is safe. Put names that may hold a slash in the query."""
    return _address(path, list(query.items()))


def local(address: str) -> str:
    """The address if it is on this server, or else the home page."""
    plain = address.isascii() and address.isprintable() and "\\" not in address
    return address if plain and address.startswith("/") and address[1:2] != "/" else "/"


def _address(path: str, query: list[tuple[str, object]]) -> str:
    encoded = urlencode([pair for pair in query if pair[1] is not None], doseq=True)
    return quote(path) + (f"?{encoded}" if encoded else "")
