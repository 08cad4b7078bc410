"""Pages inside the frame, with the report's filters, macros and charts to hand."""

from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import PackageLoader, PrefixLoader
from starlette.responses import HTMLResponse, Response

from sitecal_shared.report.html import new_environment, report_section, site_section
from sitecal_shared.web import times
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.visit import Visit, url

_ERROR_TITLES = {
    401: "Not logged in",
    403: "Not allowed",
    404: "Not found",
    500: "Something went wrong",
}


@dataclass(frozen=True)
class Tab:
    label: str
    path: str
    role: AccountRole = AccountRole.VIEWER
    also: tuple[str, ...] = ()  # other paths under which this tab is the current one

    def holds(self, path: str) -> bool:
        return any(path == own or path.startswith(f"{own}/") for own in (self.path, *self.also))


class Frame:
    def __init__(self, product: str, name: str, templates: str, tabs: Sequence[Tab]) -> None:
        self.product = product
        shared = {part: PackageLoader(f"sitecal_shared.{part}") for part in ("web", "report")}
        self.environment = new_environment(PrefixLoader(shared), PackageLoader(templates))
        self.environment.filters.update(
            moment=times.moment, ago=times.ago, duration=times.duration, thousands="{:,}".format
        )
        if not any(tab.holds("/access-log") for tab in tabs):
            tabs = (*tabs, Tab("Access log", "/access-log", AccountRole.ADMINISTRATOR))
        self.environment.globals.update(
            app_name=name,
            product=product,
            tabs=tabs,
            url=url,
            report_section=report_section,
            site_section=site_section,
        )

    def page(self, visit: Visit, template: str, **context: object) -> Response:
        wanted = visit.identified and not visit.polling
        flash = visit.access.sessions.take_flash(visit.secret) if wanted else None
        return HTMLResponse(self._render(template, visit=visit, flash=flash, **context))

    def error_page(self, visit: Visit, status: int, message: str) -> Response:
        title = _ERROR_TITLES.get(status, "That did not work")
        html = self._render("web/error.html", visit=visit, flash=None, title=title, message=message)
        return HTMLResponse(html, status)

    def stylesheet(self) -> str:
        return self._render("web/style.css")

    def _render(self, template: str, **context: object) -> str:
        return self.environment.get_template(template).render(context)
