"""The studies that the site was offered, and approving or declining one."""

from datetime import datetime

from pydantic import Field

from sitecal_client.approvals import WITH_CONSENT, Approvals, Offered
from sitecal_client.daily.store import Store
from sitecal_client.preview import Preview, preview
from sitecal_client.stops import why_stopped
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.record import Record
from sitecal_shared.report.sites import name_order
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Done, NotFound, Visit


class Offer(Record):
    code: str  # of this very proposal: a changed study, seed or roster has another
    id: str
    name: str
    seed: int
    sites: tuple[str, ...]
    joining: bool  # the study is finished, and this site would only take its model
    received: datetime
    approval: Approval
    decided_by: str | None
    decided: datetime | None
    allow_changed_cohort: bool
    finished: bool  # at this site
    stopped: str | None  # why, if this site refused or failed a step


class Offers(Record):
    offers: tuple[Offer, ...]


class OfferInFull(Offer):
    fingerprint: str
    preview: Preview
    with_consent: str = WITH_CONSENT


class Consent(Record):
    fingerprint: str = Field(description="The roster's, as the other sites read it out.")
    allow_changed_cohort: bool = Field(default=False, description=f"If so, {WITH_CONSENT}")


def add_studies(web: WebApp, store: Store) -> None:
    folder, approvals = store.folder, Approvals(store.folder)

    def find(code: str) -> Offered:
        """Never by name, which the coordinator chooses and could make another's code."""
        for offered in approvals.all():
            if offered.code == code:
                return offered
        raise NotFound("There is no such offer. It may have been replaced: see the studies.")

    def summary(offered: Offered) -> Offer:
        proposal = offered.proposal
        return Offer(
            **offered.model_dump(exclude={"version", "proposal"}),
            code=offered.code,
            id=proposal.id,
            name=proposal.study.name,
            seed=proposal.seed,
            sites=tuple(sorted(proposal.sites, key=name_order)),
            joining=proposal.joining,
            finished=folder.study(proposal.id).results.exists(),
            stopped=why_stopped(folder, offered),
        )

    @web.page("/studies", "studies.html", role=AccountRole.VIEWER)
    def studies() -> Offers:
        """The studies that this site was offered: those awaiting approval, then newest first."""
        newest_first = [summary(offered) for offered in reversed(approvals.all())]
        newest_first.sort(key=lambda offer: offer.approval is not Approval.PENDING)
        return Offers(offers=tuple(newest_first))

    @web.page("/studies/{code}", "study.html", role=AccountRole.VIEWER)
    def study(code: str) -> OfferInFull:
        """A study's settings and roster, and everything that it can make this site send."""
        offered = find(code)
        return OfferInFull(
            **dict(summary(offered)),
            fingerprint=offered.proposal.roster.fingerprint,
            preview=preview(folder, offered.proposal),
        )

    @web.change("/studies/{code}/approve", role=AccountRole.ADMINISTRATOR)
    def approve(visit: Visit, code: str, form: Consent) -> Done:
        """Take part. Refused unless the fingerprint is the roster's."""
        offered, consent = find(code), form.allow_changed_cohort
        offered.require_fingerprint(form.fingerprint)
        by = visit.user.in_log
        approvals.decide(offered, Approval.APPROVED, by=by, allow_changed_cohort=consent)
        visit.log("approved a study", f"study {offered.proposal.id}")
        return Done(
            message="Approved. It starts when all its sites have approved, unless it is cancelled.",
            location=f"/studies/{code}",
        )

    @web.change("/studies/{code}/decline", role=AccountRole.ADMINISTRATOR)
    def decline(visit: Visit, code: str) -> Done:
        """Decline a study, or stop taking part at its next step."""
        offered = approvals.decide(find(code), Approval.DECLINED, by=visit.user.in_log)
        visit.log("declined a study", f"study {offered.proposal.id}")
        message = "Declined. This site sends nothing more for it."
        return Done(message=message, location=f"/studies/{code}")
