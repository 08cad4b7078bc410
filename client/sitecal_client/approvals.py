"""The studies that a site was offered, and what its policy or its operator decided."""

from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path

from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.identity.fingerprint import same_fingerprint
from sitecal_shared.identity.roster import public_identity
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.proposal import Approval, Proposal
from sitecal_shared.storage.documents import Document, load_if_present, save_document

CODE_LENGTH = 16
MOST_PENDING = 100
WITH_CONSENT = (
    "this site may join sums that differ from earlier ones by a site, or by only a few patients. "
    "Anyone with both studies' exports can then subtract them, and so read that site's part, or "
    "those patients' diagnoses. Consent never covers a forgotten patient."
)


class Offered(Document):
    proposal: Proposal
    received: datetime
    approval: Approval = Approval.PENDING
    decided_by: str | None = None
    decided: datetime | None = None
    # Consent to repeat a sum with other sites than before, or on nearly the same patients.
    allow_changed_cohort: bool = False

    @property
    def code(self) -> str:
        return self.proposal.digest[:CODE_LENGTH]

    def require_fingerprint(self, typed: str) -> None:
        if not same_fingerprint(typed, self.proposal.roster.fingerprint):
            raise SitecalError(
                "That is not this roster's fingerprint, so nothing was approved. Check the digits. "
                "If another site really reads other digits, it was shown other keys: decline."
            )


class Approvals:
    """A file for each proposal. The daemon adds them, and removes only undecided ones."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder

    def receive(self, proposal: Proposal, settings: SiteSettings) -> Offered:
        """Where the proposal stands. A roster that the policy names needs no operator, unless
        the study would publish exact counts."""
        if proposal.roster.identities.get(settings.name) != public_identity(self._folder.identity):
            raise Refusal(
                Fault.KEYS,
                f"The roster of study {proposal.id} does not hold this site's key under its name, "
                f"{settings.name!r}. Ask the coordinator which key it has.",
            )
        path = self.path(proposal)
        if offered := load_if_present(path, Offered):
            if offered.proposal.digest != proposal.digest:
                raise Refusal(Fault.UNAPPROVED, f"{path} holds another study than the one sent.")
        else:
            self._make_room_for(proposal)
            offered = Offered(proposal=proposal, received=datetime.now(UTC))
            save_document(path, offered)
        policy = settings.policy
        unasked = proposal.study.publication is None or policy.approve_publications
        pinned = policy.approved_rosters if unasked else ()
        if offered.approval is Approval.PENDING and any(
            same_fingerprint(fingerprint, proposal.roster.fingerprint) for fingerprint in pinned
        ):
            return self.decide(offered, Approval.APPROVED, by="the site's policy")
        return offered

    def all(self) -> list[Offered]:
        """Oldest first. The daemon may withdraw one while they are read."""
        paths = self._folder.proposals.glob("*.json")
        found = (offered for path in paths if (offered := load_if_present(path, Offered)))
        return sorted(found, key=lambda one: (one.received, one.decided or one.received))

    def pending(self) -> list[Offered]:
        return [offered for offered in self.all() if offered.approval is Approval.PENDING]

    def find(self, study: str) -> Offered:
        """The latest proposal with this code, study id or study name."""
        everything = self.all()
        # Names come last: a coordinator could name one study after another's code.
        for key in map(attrgetter, ("code", "proposal.id", "proposal.study.name")):
            if found := [offered for offered in everything if key(offered) == study]:
                _require_one_pending(study, found)
                return found[-1]
        known = listing(dict.fromkeys(offered.proposal.id for offered in everything)) or "none"
        raise SitecalError(
            f"This site was offered no study {study!r}. It was offered: {known}. An offer arrives "
            "once the study is submitted, and only while `sitecal site run` is running."
        )

    def decide(
        self, offered: Offered, approval: Approval, *, by: str, allow_changed_cohort: bool = False
    ) -> Offered:
        """Declining an approved study stops this site's part in it at the next step."""
        decided = Offered(
            proposal=offered.proposal,
            received=offered.received,
            approval=approval,
            decided_by=by,
            decided=datetime.now(UTC),
            allow_changed_cohort=allow_changed_cohort,
        )
        save_document(self.path(offered.proposal), decided)
        return decided

    def _make_room_for(self, proposal: Proposal) -> None:
        """An undecided proposal gives way to a later one of its study, or to a flood."""
        pending = self.pending()
        replaced = [offered for offered in pending if offered.proposal.id == proposal.id]
        for offered in replaced + pending[: -MOST_PENDING + 1]:
            self.path(offered.proposal).unlink(missing_ok=True)

    def path(self, proposal: Proposal) -> Path:
        return self._folder.proposals / f"{proposal.digest[:CODE_LENGTH]}.json"


def _require_one_pending(name: str, found: list[Offered]) -> None:
    pending = [offered for offered in found if offered.approval is Approval.PENDING]
    if len(pending) > 1:
        offers = (
            f"\n  {offered.proposal.id}  offered {offered.received.astimezone():%Y-%m-%d %H:%M %Z}"
            for offered in pending
        )
        raise SitecalError(
            f"{len(pending)} studies called {name!r} await approval. Ask the coordinator which is "
            f"meant, and give its id:{''.join(offers)}"
        )
