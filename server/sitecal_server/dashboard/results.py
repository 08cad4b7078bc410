"""A finished study's page, and its files."""

from typing import Literal

from starlette.responses import Response

from sitecal_server.dashboard.findings import Findings, FinishedStudy, findings, finished_studies
from sitecal_server.dashboard.studies import proposal_of
from sitecal_server.export import file_names
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.outcomes import download, results_of
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.downloads import attachment
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import NotFound, Visit

FileName = Literal[
    "report.html",
    "results.json",
    "model.safetensors",
    "model.json",
    "federation.json",
    "publication.csv",
    "forest.svg",
    "forest.pdf",
]


class ResultsPage(Record):
    finished: tuple[FinishedStudy, ...]  # newest first
    shown: Findings | None


def add_results(web: WebApp, coordinator: Coordinator) -> None:
    @web.page("/results", "results.html", role=AccountRole.VIEWER)
    def results(study: str | None = None) -> ResultsPage:
        """A finished study, by default the newest: each site's figures, and the federation's."""
        finished = tuple(finished_studies(coordinator))
        newest = finished[0].id if finished else None
        chosen = proposal_of(coordinator, study).id if study else newest
        return ResultsPage(
            finished=finished, shown=findings(coordinator, chosen) if chosen else None
        )

    @web.download("/results/{study}/{file}", role=AccountRole.VIEWER)
    def results_file(visit: Visit, study: str, file: FileName) -> Response:
        """One of the files that `sitecal coordinator export` writes."""
        study_id = proposal_of(coordinator, study).id
        if file not in file_names(results_of(coordinator, study_id)):
            raise NotFound(f"Study {study_id} has no {file}.")
        content = download(coordinator, study_id, file, actor=visit.user.in_log)
        return attachment(content, f"{study_id}-{file}")
