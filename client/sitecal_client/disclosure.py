"""The only way out of a site. Every answer is checked, encoded and recorded here."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from sitecal_client.folder import Policy
from sitecal_client.ledger import Disclosure, Ledger
from sitecal_client.stages.session import Session
from sitecal_shared.errors import listing
from sitecal_shared.protocol import fixed_point
from sitecal_shared.protocol.faults import EXPLANATIONS, Fault, Refusal
from sitecal_shared.protocol.step import Step, SumStep, TellStep
from sitecal_shared.protocol.wire import Reply, pack
from sitecal_shared.record import Record

NAMED = "under this site's name"
MASKED = "masked: the coordinator can read only the sum over the cohort"
ALONE = "not masked: this site is the only one in the sum"
SIMULATED = "not masked: all sites are simulated in one process"


@dataclass(frozen=True)
class Asked:
    digest: str
    counter: int


class DisclosureGate:
    """`masked` is false only for sites that share the coordinator's process. No request and no
    setting reaches it."""

    def __init__(self, ledger: Ledger, policy: Policy, *, masked: bool) -> None:
        self._ledger = ledger
        self._policy = policy
        self._masked = masked

    def status(self, session: Session, step: TellStep[Any], status: Record, asked: Asked) -> bytes:
        if type(status) is not step.status:
            raise TypeError(f"'{step.name}' may answer only with {step.status.__name__}")
        content = status.model_dump(mode="json")
        message = pack(Reply(request=asked.digest, status=content), {})
        return self._record(message, session, step, form=NAMED, content=content)

    def admit(self, session: Session, step: SumStep) -> None:
        """Refuse a sum before any work is done on it."""
        cohort = session.cohort(step.needs)
        if session.name not in cohort or len(cohort) < self._policy.smallest_cohort:
            raise Refusal(
                Fault.COHORT,
                f"The coordinator asked for '{step.name}' from fewer than the "
                f"{self._policy.smallest_cohort} sites that policy.smallest_cohort needs.",
            )
        patients = session.digest(step.needs)
        earlier = [
            entry.disclosure.cohort
            for entry in self._ledger.entries
            if (entry.disclosure.step, entry.disclosure.patients_digest) == (step.name, patients)
        ]
        if earlier and cohort not in earlier and not self._policy.allow_changed_cohort:
            raise Refusal(
                Fault.REPEATED_SUM,
                f"This site has sent '{step.name}' on the same patients in a sum that differs by "
                f"{listing(sorted(set(earlier[-1]) ^ set(cohort)))}. Subtracting the two sums "
                "would reveal their part. To consent, set policy.allow_changed_cohort = true.",
            )

    def summand(
        self, session: Session, step: SumStep, arrays: Mapping[str, ArrayLike], asked: Asked
    ) -> bytes:
        cohort = session.cohort(step.needs)
        words = fixed_point.encode(step.layout(session.dimensions), arrays)
        if self._masked:
            words = session.masker.mask(
                words, cohort=cohort, counter=asked.counter, request=asked.digest
            )
        return self._record(
            pack(Reply(request=asked.digest), {"words": words}),
            session,
            step,
            form=SIMULATED if not self._masked else MASKED if len(cohort) > 1 else ALONE,
            cohort=cohort,
            patients_digest=session.digest(step.needs),
        )

    def fault(self, fault: Fault, digest: str) -> bytes:
        message = pack(Reply(request=digest, fault=fault), {})
        what = f"That this site {EXPLANATIONS[fault]}."
        self._append(message, study=None, step=None, what=what, form=NAMED)
        return message

    def _record(self, message: bytes, session: Session, step: Step, **facts: Any) -> bytes:
        self._append(
            message, study=session.study.name, step=step.name, what=step.discloses, **facts
        )
        return message

    def _append(self, message: bytes, **facts: Any) -> None:
        digest = hashlib.sha256(message).hexdigest()
        self._ledger.append(Disclosure(size_bytes=len(message), sha256=digest, **facts))
