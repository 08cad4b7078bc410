"""What both applications serve: the static files, the access log and the API's description."""

from collections.abc import Callable
from importlib.resources import files

from starlette.responses import JSONResponse, Response

from sitecal_shared.web.access.log import LogPage
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.gate import Rule
from sitecal_shared.web.paging import PageNumber
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Visit


def add_common_pages(web: WebApp, resolve: Callable[[str], str]) -> None:
    static = files(__package__) / "static"
    _add_static(web, "style.css", "text/css", web.frame.stylesheet())
    for name, kind in (("live.js", "text/javascript"), ("favicon.svg", "image/svg+xml")):
        _add_static(web, name, kind, (static / name).read_text(encoding="utf-8"))

    @web.page("/access-log", "web/access_log.html", role=AccountRole.ADMINISTRATOR)
    def access_log(page: PageNumber = 1) -> LogPage:
        """Who did what, newest first."""
        kept = web.access.log.page(page)
        shown = (e.model_copy(update={"target": resolve(e.target)}) for e in kept.entries)
        return LogPage(entries=tuple(shown), paging=kept.paging)

    @web.download("/openapi.json", role=AccountRole.VIEWER)
    def openapi() -> Response:
        """This API, as an OpenAPI document."""
        return JSONResponse(web.fastapi.openapi())

    def api_page(visit: Visit) -> Response:
        return web.frame.page(visit, "web/api.html", paths=web.fastapi.openapi()["paths"])

    web.add_own_route("GET", "/api", Rule(AccountRole.VIEWER), api_page)


def _add_static(web: WebApp, name: str, kind: str, content: str) -> None:
    def static_file() -> Response:
        return Response(content, media_type=kind)

    web.add_own_route("GET", f"/static/{name}", Rule(None), static_file)
