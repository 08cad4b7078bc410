"""A calibration's guarantee in plain words, for pathologists. It never sees a score."""

from dataclasses import dataclass
from itertools import product

from sitecal_shared.conformal.evidence import Evidence
from sitecal_shared.conformal.guarantee import Basis, ClassGuarantee, GateOrNone, Guarantee
from sitecal_shared.conformal.notes import gate_note, notes_on
from sitecal_shared.conformal.phrases import all_but, count
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.conformal.referral_wording import describe_error_bound
from sitecal_shared.conformal.risk import fewest_for_domain, fewest_for_risk
from sitecal_shared.settings.calibration import CalibrationSettings

_ALL_REFERRED = "Until then, every patient is referred."
_NO_BOUND = "This does not limit how often a reported label is wrong."


def describe(
    evidence: Evidence,
    settings: CalibrationSettings,
    classes: tuple[str, ...],
    levels: tuple[str, ...],
    *,
    gate: GateOrNone,
    deferral: float | None,
    references: int,
) -> Guarantee:
    words = _Words(
        evidence,
        settings,
        gate,
        patients=evidence.patients,
        fewest=fewest_patients(settings),
        in_pool=sum(evidence.counts[label] for label in evidence.pooled),
    )
    cells = zip(product(levels or (None,), enumerate(classes)), evidence.counts, strict=True)
    bound = None
    if evidence.error_bound and settings.max_error:
        bound = describe_error_bound(
            evidence.error_bound, settings.max_error, settings.max_error_delta
        )
    if evidence.shortfall is None:
        sentence = f"{words.promise()} {bound.sentence if bound else _NO_BOUND}"
    else:
        sentence, bound = words.refusal(), None
    return Guarantee(
        holds=evidence.shortfall is None,
        alpha=settings.alpha,
        pac_delta=settings.pac_delta,
        mode=settings.guarantee,
        patients=words.patients,
        patients_needed=words.needed,
        gate=gate,
        classes=tuple(
            words.for_class(label, name, level, seen) for (level, (label, name)), seen in cells
        ),
        sentence=sentence,
        notes=(
            gate_note(evidence, settings, gate, references),
            *notes_on(evidence, settings, deferral),
        ),
        how_measured=words.how_measured(),
        error_bound=bound,
    )


@dataclass(frozen=True)
class _Words:
    evidence: Evidence
    settings: CalibrationSettings
    gate: GateOrNone
    patients: int
    fewest: int
    in_pool: int

    @property
    def coverage(self) -> str:
        return all_but(self.settings.alpha)

    @property
    def target(self) -> str:
        delta = self.settings.pac_delta
        return self.coverage + ("" if delta is None else f" with {all_but(delta)} confidence")

    @property
    def needed(self) -> int:
        return 0 if self.evidence.shortfall is None else max(self.enough - self.patients, 1)

    @property
    def enough(self) -> int:
        """In-domain patients, to meet every requirement at once."""
        evidence, settings, least = self.evidence, self.settings, [self.fewest]
        if evidence.out_of_domain is not None:
            least.append(fewest_for_domain(evidence.out_of_domain, settings.alpha))
        if settings.miss_risk is not None and evidence.largest_cost is not None:
            least.append(fewest_for_risk(settings.miss_risk, evidence.largest_cost))
        return max(least)

    def how_measured(self) -> str:
        if self.evidence.shortfall is not None:
            return "With no guarantee, every patient counts as referred."
        text = "Each calibration patient's set comes from the thresholds of the others."
        if self.gate == "calibration":
            text += (
                " So does their domain check, so the number who pass it here can differ from the "
                "number under this release's own check."
            )
        if self.patients <= self.enough:
            text += (
                " This site has none to spare, so where the others alone have no guarantee, their "
                f"widest threshold is used. Coverage may then read under {self.coverage}."
            )
        if self.evidence.error_bound:
            text += " Who is referred is this release's own decision, as in daily use."
        if self.evidence.error_bound and self.evidence.error_bound.holds:
            text += (
                " These patients set the probability needed to report, so their share of wrong "
                "labels may flatter it: go by the guaranteed limit."
            )
        return text

    def promise(self) -> str:
        settings = self.settings
        claim = f"the set holds the true diagnosis for at least {self.coverage} on average"
        if self.evidence.with_items is not None:
            claim = f"the sets hold the true label for at least {self.coverage} of a patient's "
            claim += "slides or patches, on average over patients"
        if settings.guarantee == "group":
            claim += f", for each diagnosis within each level of {settings.group}"
        elif settings.guarantee == "class" and self.evidence.pooled:
            rare = len(self.evidence.pooled)
            claim += f", for the {rare} rare diagnoses taken together"
            claim += "" if rare == len(self.evidence.counts) else " and for each other diagnosis"
        elif settings.guarantee == "class":
            claim += ", for each diagnosis"
        if settings.pac_delta is not None:
            apiece = " in each case" if settings.guarantee in ("class", "group") else ""
            claim += f", with {all_but(settings.pac_delta)} confidence{apiece}"
        who = "who" if self.gate == "none" else "who pass the domain check and"
        return f"At this site, among patients {who} have one of the study's diagnoses, {claim}."

    def refusal(self) -> str:
        evidence, needed = self.evidence, self.needed
        has = f"This site has {count(self.patients, 'calibration')}"
        if self.gate != "none":
            has += " who passed the domain check"
        if evidence.shortfall == "out-of-domain" and evidence.with_items is not None:
            return (
                f"Nothing is guaranteed. {has}, but out-of-domain slides or patches that no check "
                f"caught count as misses, and are too many for {self.coverage}. Every patient is "
                "referred."
            )
        if evidence.shortfall == "out-of-domain" and evidence.out_of_domain:
            has += (
                f", besides {count(evidence.out_of_domain, 'out-of-domain')} whom no check "
                "caught. Those count as misses"
            )
            strangers = evidence.out_of_domain
            if strangers >= self.settings.alpha * (self.patients + strangers):
                return (
                    f"Nothing is guaranteed. {has}, and at that rate no number of patients gives "
                    f"{self.coverage}. Every patient is referred."
                )
        asks = self.target if self.patients + needed == self.fewest else "risk control"
        if evidence.shortfall == "miss-risk":
            asks = f"a mean cost of misses within {self.settings.miss_risk:g}"
        return (
            f"Nothing is guaranteed yet. {has}; {asks} needs {self.patients + needed:,}, "
            f"so {needed:,} more. {_ALL_REFERRED}"
        )

    def for_class(self, label: int, name: str, level: str | None, patients: int) -> ClassGuarantee:
        basis, needed = self._basis(label, patients), max(self.fewest - patients, 0)
        if basis == "own":
            text = f"Guaranteed at {self.target}, on average."
        elif basis == "pooled":
            text = (
                "Guaranteed only together with the other rare diagnoses "
                f"({count(self.in_pool, 'calibration')} in all), not by itself."
            )
        elif basis == "always":
            text = "In every set, so never ruled out."
        elif basis == "federation":
            text = (
                f"Not guaranteed here. Its threshold covers at least {self.coverage} of all sites' "
                "calibration patients with that diagnosis, but may cover far fewer at this site."
            )
        elif self.evidence.shortfall == "patients":
            text = "Not guaranteed here. There is no threshold to borrow, so it is in every set."
        elif self.settings.guarantee == "overall":
            text = "Not guaranteed by itself; the study asks only for an overall guarantee."
        else:
            text = "Not guaranteed here."
        return ClassGuarantee(
            label=name,
            level=level,
            patients=patients,
            basis=basis,
            patients_needed=needed,
            sentence=text,
        )

    def _basis(self, label: int, patients: int) -> Basis:
        if label in self.evidence.borrowed:
            return "federation"
        if self.evidence.shortfall is not None or self.settings.guarantee == "overall":
            return "none"
        if label in self.evidence.pooled:
            return "pooled" if self.in_pool >= self.fewest else "always"
        if patients >= self.fewest:
            return "own"
        return "none" if self.settings.guarantee == "auto" else "always"
