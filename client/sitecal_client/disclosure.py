"""The only way out of a site. Every answer is checked, encoded and recorded here."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from sitecal_client.earlier_sums import EarlierSums, refusal_in_words
from sitecal_client.external.discloses import disclosed_by
from sitecal_client.ledger import ALONE, MASKED, SIMULATED, Disclosure, Ledger
from sitecal_client.stages.session import Session
from sitecal_shared.protocol import fixed_point
from sitecal_shared.protocol.faults import EXPLANATIONS, Fault, Refusal
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.step import Step, SumStep, TellStep
from sitecal_shared.protocol.steps import AskDrift, Offer
from sitecal_shared.protocol.wire import Reply, pack
from sitecal_shared.record import Record


@dataclass(frozen=True)
class Asked:
    digest: str
    counter: int


class DisclosureGate:
    """`masked` is false only for sites that share the coordinator's process. No request and no
    setting reaches it."""

    def __init__(self, ledger: Ledger, *, masked: bool) -> None:
        self._ledger = ledger
        self._masked = masked
        self._admitted: str | None = None  # a job
        self._unwritten: list[Disclosure] = []

    def status(
        self,
        proposal: Proposal,
        step: TellStep[Any],
        status: Record,
        asked: Asked,
        *,
        by: str | None = None,
    ) -> bytes:
        if type(status) is not step.status:
            raise TypeError(f"'{step.name}' may answer only with {step.status.__name__}")
        content = status.model_dump(mode="json")
        message = pack(Reply(request=asked.digest, status=content), {})
        # These are asked again and again, and the same answer tells nothing new.
        repeated = isinstance(step, Offer | AskDrift)
        if not (repeated and self._last_answer(proposal, step) == content):
            self._record(_disclosure(message, proposal, step, content=content, decided_by=by))
        return message

    def admit(self, session: Session, step: SumStep, *, allow_changed_cohort: bool) -> None:
        """Refuse a sum before any work is done on it."""
        cohort, smallest = session.cohort(step.needs), session.policy.smallest_cohort
        if session.name not in cohort or len(cohort) < smallest:
            raise Refusal(
                Fault.COHORT,
                f"The coordinator asked for '{step.name}' from fewer than the {smallest} sites "
                "that policy.smallest_cohort needs.",
            )
        if self._masked and self._admitted != session.job:
            _admit_patients(session, consent=allow_changed_cohort)
            self._admitted = session.job

    def summand(
        self, session: Session, step: SumStep, arrays: Mapping[str, ArrayLike], asked: Asked
    ) -> bytes:
        cohort = session.cohort(step.needs)
        words = fixed_point.encode(step.layout(session.dimensions), arrays)
        if self._masked:
            words = session.masker.mask(
                words, cohort=cohort, counter=asked.counter, request=asked.digest
            )
        message = pack(Reply(request=asked.digest), {"words": words})
        self._record(
            _disclosure(
                message,
                session.proposal,
                step,
                form=SIMULATED if not self._masked else MASKED if len(cohort) > 1 else ALONE,
                cohort=cohort,
            )
        )
        return message

    def fault(self, fault: Fault, digest: str, proposal: Proposal | None) -> bytes:
        """On a full disk the code goes first, and is recorded ahead of the next answer."""
        message = pack(Reply(request=digest, fault=fault), {})
        self._unwritten.append(
            Disclosure.of(message, **_study(proposal), what=f"That it {EXPLANATIONS[fault]}.")
        )
        with suppress(OSError):
            self._catch_up()
        return message

    def _record(self, disclosure: Disclosure) -> None:
        self._catch_up()
        self._ledger.append(disclosure)

    def _catch_up(self) -> None:
        while self._unwritten:
            self._ledger.append(self._unwritten[0])
            del self._unwritten[0]

    def _last_answer(self, proposal: Proposal, step: Step) -> dict[str, Any] | None:
        sent = (entry.disclosure for entry in reversed(self._ledger.entries))
        return next(
            (d.content for d in sent if (d.step, d.study_id) == (step.name, proposal.id)), None
        )


def _admit_patients(session: Session, *, consent: bool) -> None:
    """Of all the study's sums at once, so that it is not refused after hours of training."""
    earlier = EarlierSums(session.folder)
    sites = {kind: session.cohort(kind) for kind in Holding if session.name in session.cohort(kind)}
    coming = earlier.describe(sites, session.patients.cohort, session.held)
    if standing := [one for one in earlier.objections(coming) if one.forgotten or not consent]:
        raise Refusal(Fault.REPEATED_SUM, refusal_in_words(standing, session.proposal.id))
    earlier.record(*coming)


def _disclosure(message: bytes, proposal: Proposal, step: Step, **facts: Any) -> Disclosure:
    what = disclosed_by(type(step), proposal.study)
    return Disclosure.of(message, **_study(proposal), step=step.name, what=what, **facts)


def _study(proposal: Proposal | None) -> dict[str, str]:
    return {"study": proposal.study.name, "study_id": proposal.id} if proposal else {}
