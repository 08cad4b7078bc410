"""What an administrator can decide. The service's actions write the audit log."""

from pydantic import Field

from sitecal_server.dashboard.findings import finished_studies
from sitecal_server.dashboard.studies import proposal_of
from sitecal_server.service import actions
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.submission import finished_model, promise, read_study, too_few_sites
from sitecal_server.shared_model import SharedModel
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.record import Record
from sitecal_shared.settings.idle import idle_notices
from sitecal_shared.settings_file import parse_toml
from sitecal_shared.study import Study
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Done, Visit

ADMINISTRATOR = AccountRole.ADMINISTRATOR


class Submission(Record):
    text: str = Field(default="", description="The study file's text.")
    file: str = Field(default="", description="The same, from a browser's upload.")
    sites: tuple[str, ...] = Field(default=(), description="By default, every active site.")
    seed: int = Field(default=0, ge=0)
    model: str = Field(default="", description="A finished study, to evaluate without training.")

    def study(self, model: SharedModel | None) -> tuple[Study, list[str]]:
        """With a warning for each setting that does nothing."""
        if self.text.strip() and self.file:
            raise SitecalError("There is both an uploaded file and pasted text. Give only one.")
        if not (written := self.file or self.text).strip():
            raise SitecalError("There is no study file, or it is empty. Upload one, or paste it.")
        source = "the uploaded file" if self.file else "the pasted text"
        settings = parse_toml(written.removeprefix("\ufeff"), source=source.capitalize())
        study = read_study(settings, source=source, model=model)
        return study, list(idle_notices(study, settings))


class ActiveSites(Record):
    sites: tuple[str, ...]
    models: dict[str, str]  # each finished study that has one, by id


class ChosenSite(Record):
    site: str


def add_decisions(web: WebApp, coordinator: Coordinator) -> None:
    def id_of(study: str) -> str:
        return proposal_of(coordinator, study).id

    @web.page("/submit", "submit.html", role=ADMINISTRATOR)
    def active_sites() -> ActiveSites:
        """The sites that a new study may name."""
        sites = coordinator.registry.sites()
        finished = finished_studies(coordinator)
        return ActiveSites(
            sites=tuple(site.name for site in sites if site.state == "active"),
            models={s.id: f"{s.name} ({s.id})" for s in finished if s.has_model},
        )

    @web.change("/studies", role=ADMINISTRATOR)
    def submit(visit: Visit, form: Submission) -> Done:
        """Queue a study. Its id is the last part of `location`."""
        model = finished_model(coordinator, form.model) if form.model else None
        study, notices = form.study(model)
        proposal = actions.submit(
            coordinator,
            study,
            sites=form.sites,
            seed=form.seed,
            model=model,
            actor=visit.user.in_log,
        )
        queued = "Submitted. It starts when every site has approved and is online."
        return _done(
            proposal, " ".join([queued, promise(study), *too_few_sites(proposal), *notices[:5]])
        )

    @web.change("/studies/{study}/cancel", role=ADMINISTRATOR)
    def cancel(visit: Visit, study: str) -> Done:
        """Take a study, or a finished one's admissions, out of the queue. Its checkpoint stays."""
        proposal = actions.cancel(coordinator, id_of(study), actor=visit.user.in_log)
        return _done(proposal, "Cancelled.")

    @web.change("/studies/{study}/resume", role=ADMINISTRATOR)
    def resume(visit: Visit, study: str) -> Done:
        """Try a stopped or cancelled study again now, from its checkpoint."""
        proposal = actions.resume(coordinator, id_of(study), actor=visit.user.in_log)
        return _done(proposal, "It is in the queue again.")

    @web.change("/studies/{study}/exclude", role=ADMINISTRATOR)
    def exclude(visit: Visit, study: str, form: ChosenSite) -> Done:
        """Go on without a site, once the others approve the new roster."""
        proposal = actions.exclude(coordinator, id_of(study), form.site, actor=visit.user.in_log)
        excluded = f"{form.site} is excluded. The others must approve the new roster."
        return _done(proposal, " ".join([excluded, *too_few_sites(proposal)]))

    @web.change("/studies/{study}/admit", role=ADMINISTRATOR)
    def admit(visit: Visit, study: str, form: ChosenSite) -> Done:
        """Let a site adapt and calibrate a finished study's model. Nobody trains again."""
        proposal = actions.admit(coordinator, id_of(study), form.site, actor=visit.user.in_log)
        return _done(proposal, f"{form.site} joins once its operator approves.")


def _done(proposal: Proposal, message: str) -> Done:
    return Done(message=message, location=f"/studies/{proposal.id}")
