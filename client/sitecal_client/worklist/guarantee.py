"""The certificate, and the site's exact figures."""

from functools import lru_cache

from sqlalchemy import func, select
from starlette.responses import Response

from sitecal_client.daily.audit import AuditFigures, audit_figures
from sitecal_client.daily.releases import ReleaseSummary, newer_releases, release_summary
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import diagnoses, predictions, progress
from sitecal_client.release.manifest import CERTIFICATE, load_manifest, release_names
from sitecal_shared.record import Record
from sitecal_shared.results import SiteResults
from sitecal_shared.storage.documents import load_if_present
from sitecal_shared.study import Study
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.downloads import attachment
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Visit

VIEWER = AccountRole.VIEWER


class Certificate(Record):
    release: ReleaseSummary | None
    newer: tuple[ReleaseSummary, ...] = ()  # and not in use


class Figures(Record):
    release: str | None = None  # the current one
    series: str | None = None  # its audit goes by this name
    study: Study | None = None
    at_the_study: SiteResults | None = None  # as its own release stood when the study ended
    audits: tuple[AuditFigures, ...] = ()  # newest release first


def add_guarantee(web: WebApp, store: Store) -> None:
    folder = store.folder

    @lru_cache(maxsize=1)
    def audits(_state: object) -> tuple[AuditFigures, ...]:
        return tuple(reversed(audit_figures(store)))

    @web.page("/certificate", "certificate.html", role=VIEWER)
    def certificate() -> Certificate:
        """What the current release guarantees, and whether a drift alarm suspends it."""
        if not release_names(folder):
            return Certificate(release=None)
        current = release_summary(store)
        return Certificate(release=current, newer=newer_releases(store, current))

    @web.download("/certificate.txt", role=VIEWER)
    def certificate_file(visit: Visit) -> Response:
        """The current release's certificate, as it was issued."""
        name = load_manifest(folder).name
        visit.log("exported the certificate", f"release {name}")
        return attachment((folder.releases / name / CERTIFICATE).read_bytes(), CERTIFICATE)

    @web.page("/figures", "figures.html", role=VIEWER)
    def figures() -> Figures:
        """The site's exact figures: from its audit, and from the current release's study."""
        if not release_names(folder):
            return Figures()
        manifest = load_manifest(folder)
        results = folder.study(manifest.study_id).results
        return Figures(
            release=manifest.name,
            series=manifest.series,
            study=manifest.study,
            at_the_study=load_if_present(results, SiteResults),
            audits=audits(_state(store)),
        )


def _state(store: Store) -> tuple[object, ...]:
    """Changes with every prediction, diagnosis and erasure."""
    marks = (func.max(predictions.c.id), func.max(diagnoses.c.id), progress.c.erasures)
    with store.reading() as connection:
        return tuple(connection.scalar(select(mark)) for mark in marks)
