"""A web application that has its login, frame and access log, and awaits its own pages."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from sitecal_shared.web.access.store import Access
from sitecal_shared.web.common_pages import add_common_pages
from sitecal_shared.web.login import add_login
from sitecal_shared.web.rendering import Frame, Tab
from sitecal_shared.web.routes import WebApp

PRODUCTS = {"site": "worklist", "coordinator": "dashboard"}


def create_app(
    side: Literal["site", "coordinator"],
    folder: Path,
    *,
    name: str,
    templates: str,
    tabs: Sequence[Tab],
    access: Access | None = None,
    resolve: Callable[[str], str] = str,
) -> WebApp:
    """`templates` names a package with a `templates` folder. Its app.css joins the stylesheet.

    `resolve` turns a target in the access log into what the log's page shows.
    """
    frame = Frame(PRODUCTS[side], name, templates, tabs)
    web = WebApp(access or Access(folder), frame)
    where = shlex.quote(str(folder.resolve()))
    add_login(web, f"sitecal {side} user add NAME --role administrator --dir {where}")
    add_common_pages(web, resolve)
    return web
