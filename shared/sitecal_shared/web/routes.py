"""Declaring a view once, for browsers and for the JSON API, with the least role that it needs."""

import inspect
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NoReturn, TypeVar

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.access.store import Access
from sitecal_shared.web.endpoints import View, endpoint
from sitecal_shared.web.gate import Gate, Rule
from sitecal_shared.web.rendering import Frame
from sitecal_shared.web.visit import API, Done, Visit, local

V = TypeVar("V", bound=View)


class Problem(Record):
    error: str


class WebApp:
    """An ASGI application. Views are plain functions, and run in threads.

    A view's parameters come from the path and the query, as in FastAPI. One named `visit` gets the
    Visit, and one named `form` gets a record from the posted form or the JSON body. The view's
    docstring documents the API.
    """

    def __init__(self, access: Access, frame: Frame) -> None:
        self.access, self.frame = access, frame
        self.rules: dict[int, Rule] = {}
        self.fastapi = FastAPI(
            title=f"sitecal {frame.product}",
            version=version("sitecal"),
            openapi_url=None,  # FastAPI's own pages need no login, and load scripts from a CDN
            exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _to_the_gate),
        )
        self.fastapi.add_middleware(Gate, self.fastapi.router, self.rules, access, frame)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.fastapi(scope, receive, send)

    def page(self, path: str, template: str, *, role: AccountRole) -> Callable[[V], V]:
        """The view returns a record: `view` in the template, and the API's answer."""

        def present(visit: Visit, view: Record) -> Response:
            return self.frame.page(visit, template, view=view)

        return self._both("GET", path, role, present)

    def download(self, path: str, *, role: AccountRole) -> Callable[[V], V]:
        """The view returns a Response: a file or an image."""
        return self._both("GET", path, role, _unchanged)

    def change(self, path: str, *, role: AccountRole) -> Callable[[V], V]:
        """The view returns Done. After a SitecalError, a browser sees its form again."""
        if role == AccountRole.VIEWER:
            raise ValueError(f"{path}: a viewer may change nothing")
        return self._both("POST", path, role, _go_on)

    def add_own_route(self, method: str, path: str, rule: Rule, view: View) -> None:
        """For the frame's own pages, which have no JSON and may be open to all."""
        self._add(method, path, rule, endpoint(view, _unchanged, json=False))

    def _both(
        self, method: str, path: str, role: AccountRole, present: Callable[[Visit, Any], Any]
    ) -> Callable[[V], V]:
        rule = Rule(AccountRole(role))

        def declare(view: V) -> V:
            answer = inspect.signature(view, eval_str=True).return_annotation
            if answer is inspect.Signature.empty:
                raise TypeError(f"{path}: annotate what the view returns, for the API's schema")
            is_file = inspect.isclass(answer) and issubclass(answer, Response)
            self._add(method, path, rule, endpoint(view, present, json=False))
            self._add(
                method,
                API + path,
                rule,
                endpoint(view, _unchanged, json=True),
                include_in_schema=True,
                **({"response_class": Response} if is_file else {"response_model": answer}),
                responses={"4XX": {"model": Problem, "description": "The cause and the cure"}},
                dependencies=[Depends(HTTPBearer(auto_error=False))],  # only documents the token
                openapi_extra={"x-least-role": str(role)},
            )
            return view

        return declare

    def _add(self, method: str, path: str, rule: Rule, run: View, **options: Any) -> None:
        options.setdefault("include_in_schema", False)
        self.fastapi.add_api_route(path, run, methods=[method], **options)
        self.rules[id(self.fastapi.routes[-1])] = rule


def _unchanged(_: Visit, answer: Any) -> Any:
    return answer


def _go_on(visit: Visit, done: Done) -> Response:
    visit.access.sessions.set_flash(visit.secret, done.message)
    return RedirectResponse(local(done.location), 303)


async def _to_the_gate(_: object, error: Exception) -> NoReturn:
    raise error
