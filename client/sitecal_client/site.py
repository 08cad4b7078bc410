"""A site: requests in, answers out. Whatever goes wrong, only a fixed code leaves."""

import errno
import hashlib
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

from sitecal_client.approvals import Approvals, Offered
from sitecal_client.bags.features import FeatureSource
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.disclosure import Asked, DisclosureGate
from sitecal_client.drift_status import drift_status
from sitecal_client.file_changes import Contents, contents
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import Ledger
from sitecal_client.stages.check import open_session
from sitecal_client.stages.keys import joined
from sitecal_client.stages.registry import HANDLERS, STEPS
from sitecal_client.stages.saved import largest_request
from sitecal_client.stages.scope import in_scope
from sitecal_client.stages.session import Session
from sitecal_client.stops import clear_stop, note_stop
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol import wire
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.pinning import ModelHash
from sitecal_shared.protocol.proposal import Approval, Proposal
from sitecal_shared.protocol.statuses import Answer, Drift
from sitecal_shared.protocol.step import Stage, Step, SumStep, TellStep
from sitecal_shared.protocol.steps import AskDrift, Check, Introduce, Offer
from sitecal_shared.storage.atomic import write_bytes


@dataclass(frozen=True)
class Answered:
    step: str
    seconds: float
    size_bytes: int
    fault: Fault | None


class Site:
    def __init__(
        self,
        folder: SiteFolder,
        *,
        masked: bool = True,
        features: FeatureSource | None = None,
        observe: Callable[[Answered], None] = lambda answered: None,
    ) -> None:
        """`features` lets simulated sites share one index of the feature folder."""
        self._folder = folder
        self._features = features
        self._observe = observe
        self._approvals = Approvals(folder)
        self._gate = DisclosureGate(Ledger(folder.ledger), masked=masked)
        self._session: Session | None = None
        self._answered = ("", b"")
        # What the open job was last checked against, so that a step need not parse it all again.
        self._approved: tuple[Contents, Offered] | None = None
        self._forgotten: Contents | None = None
        self._model: ModelHash | None = None  # of what has arrived of a pinned one
        # After a restart, the first request may well be a round's.
        self._idle_limit = largest_request(folder)

    @property
    def session(self) -> Session | None:
        """For a caller who holds the site's data anyway, as in a validation study."""
        return self._session

    def request_limit(self) -> int:
        return wire.request_limit(self._session.dimensions) if self._session else self._idle_limit

    def handle(self, message: bytes) -> bytes:
        """A request sent twice gets the same bytes, and is worked on once."""
        digest = hashlib.sha256(message).hexdigest()
        if self._answered[0] == digest:
            return self._answered[1]
        start, name, fault = time.monotonic(), "unknown", None
        proposal = self._session.proposal if self._session else None
        try:
            request, step = _read(message)
            name, proposal = step.name, getattr(step, "proposal", proposal)
            with self._folder.lock():
                answer = self._answer(request, step, digest)
            self._answered = digest, answer
            if isinstance(step, Check):
                self._folder.last_error.unlink(missing_ok=True)
                clear_stop(self._folder, step.proposal)
        except Exception as error:
            fault = self._diagnose(error, proposal)
            answer = self._gate.fault(fault, digest, proposal)
        self._observe(Answered(name, time.monotonic() - start, len(answer), fault))
        return answer

    def _answer(self, request: wire.Request, step: Step, digest: str) -> bytes:
        asked = Asked(digest, request.counter)
        if isinstance(step, Offer):
            self._session = None  # offers come between studies, so the last one's memory can go
            offered = self._approvals.receive(step.proposal, self._folder.settings())
            if step.withdrawn and offered.approval is Approval.PENDING:
                self._approvals.path(step.proposal).unlink()
            answer = Answer(approval=offered.approval, version=version("sitecal"))
            return self._gate.status(step.proposal, step, answer, asked, by=offered.decided_by)
        if isinstance(step, AskDrift):
            self._session = None  # as with an offer
            offered = self._latest_offer(step.study_id)
            drift = Drift(status=drift_status(self._folder, offered))
            return self._gate.status(offered.proposal, step, drift, asked)
        if isinstance(step, Check):
            return self._gate.status(step.proposal, step, joined(self._open(request, step)), asked)

        session = self._advance(request, step)
        offered = self._require_approval(session.proposal)
        self._require_pinned_model(session.proposal, step)
        if isinstance(step, SumStep):
            consent = offered.allow_changed_cohort or session.policy.allow_changed_cohort
            self._gate.admit(session, step, allow_changed_cohort=consent)
            return self._gate.summand(session, step, HANDLERS[type(step)](session, step), asked)
        assert isinstance(step, TellStep)
        return self._gate.status(session.proposal, step, HANDLERS[type(step)](session, step), asked)

    def _latest_offer(self, study_id: str) -> Offered:
        """The one that an operator's decline applies to."""
        for offered in reversed(self._approvals.all()):
            if offered.proposal.id == study_id:
                return offered
        raise Refusal(Fault.UNAPPROVED, f"This site was never offered study {study_id}.")

    def _require_approval(self, proposal: Proposal) -> Offered:
        folder = self._folder
        files = contents(folder.settings_file, folder.identity, self._approvals.path(proposal))
        if self._approved and self._approved[0] == files:
            return self._approved[1]
        offered = self._approvals.receive(proposal, folder.settings())
        if offered.approval is not Approval.APPROVED:
            raise Refusal(
                Fault.UNAPPROVED,
                f"Study {proposal.id} is {offered.approval} here. To read and approve it, run: "
                f"sitecal site approve {proposal.id}",
            )
        self._approved = files, offered
        return offered

    def _open(self, request: wire.Request, step: Check) -> Session:
        if self._session and self._session.job == request.job:
            raise Refusal(Fault.ORDER, "The coordinator opened one job twice.")
        self._session = None  # frees the last study's bags first
        self._approved = self._forgotten = None
        proposal = self._require_approval(step.proposal).proposal
        self._model = ModelHash(proposal.study, proposal.seed) if proposal.model else None
        self._session = open_session(self._folder, step, job=request.job, features=self._features)
        return self._session

    def _advance(self, request: wire.Request, step: Step) -> Session:
        session = self._session
        if session is None or request.job != session.job:
            raise Refusal(Fault.RESTARTED, f"'{step.name}' belongs to no job that is open here.")
        self._require_nobody_forgotten(session)
        if (
            request.counter <= session.counter
            or step.stage < session.stage
            or bool(session.members) == isinstance(step, Introduce)
        ):
            raise Refusal(Fault.ORDER, f"The coordinator sent '{step.name}' out of order.")
        if not in_scope(type(step), session.proposal):
            fault = Fault.COHORT if isinstance(step, SumStep) else Fault.ORDER
            raise Refusal(fault, f"'{step.name}' is no step of the study that this site approved.")
        try:
            wire.check_arrays(step, session.dimensions)
        except ValueError as error:
            raise Refusal(Fault.MALFORMED, f"In step '{step.name}', {error}.") from error
        session.counter, session.stage = request.counter, step.stage
        return session

    def _require_pinned_model(self, proposal: Proposal, step: Step) -> None:
        """Before the pipeline is frozen, and so before anything is measured or kept."""
        if not (self._model and proposal.model):
            return
        self._model.add(step)
        if step.stage is Stage.FREEZE and self._model.sha256 != proposal.model.sha256:
            self._session = None
            raise Refusal(
                Fault.MODEL,
                f"The coordinator sent a model with SHA-256 {self._model.sha256}, and this site "
                f"approved {proposal.model.sha256}.",
            )

    def _require_nobody_forgotten(self, session: Session) -> None:
        files = contents(self._folder.forgotten)
        if files == self._forgotten:
            return
        listed = (*session.patients.cohort.patients, *session.patients.without_features)
        if any(map(Forgotten(self._folder).has_patient, listed)):
            self._session = None
            raise Refusal(
                Fault.CHANGED,
                "A patient of this study has been forgotten since it began. Ask the coordinator "
                "to submit it again.",
            )
        self._forgotten = files

    def _diagnose(self, error: Exception, proposal: Proposal | None) -> Fault:
        """The code that leaves. The detail, which may name patients, goes to a file here."""
        if _is_disk_full(error):
            fault, detail = Fault.DISK, f"The disk of {self._folder.root} is full. Free some space."
        elif isinstance(error, SitecalError):
            fault, detail = error.fault if isinstance(error, Refusal) else Fault.INPUT, str(error)
        else:
            fault, detail = Fault.INTERNAL, "".join(traceback.format_exception(error))
        with suppress(OSError):
            write_bytes(self._folder.last_error, detail.encode(errors="replace"))
            if proposal:
                note_stop(self._folder, proposal, fault, detail)
        return fault


def _is_disk_full(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error is not None and _is_disk_full(error.__cause__ or error.__context__)


def _read(message: bytes) -> tuple[wire.Request, Step]:
    try:
        request, arrays = wire.unpack(message, wire.Request)
        return request, STEPS[request.step].model_validate({**request.arguments, **arrays})
    except (ValueError, KeyError) as error:
        raise Refusal(Fault.MALFORMED, f"The coordinator's request is malformed: {error}") from None
