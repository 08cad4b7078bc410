"""A prediction beside the thresholds, the gate and the error rates of the release that made it."""

import math

import numpy as np

from sitecal_client.daily.cases import Prediction
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import load_issue, load_manifest, unless_removed
from sitecal_shared.conformal.guarantee import ErrorGuarantee
from sitecal_shared.conformal.nonconformity import label_scores
from sitecal_shared.conformal.patients import Reason, Scores
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import CalibrationSettings, Uncertainty


class Candidate(Record):
    label: str
    probability: float
    in_set: bool
    # The label is in the set if its score is at most the threshold, and the domain check passed.
    score: float
    threshold: float | None  # None where the release has been withdrawn
    guaranteed: bool | None  # by itself, and not only among all diagnoses; None likewise
    wrong: Rate | None  # among this site's held-out patients for whom it alone was reported


class Deferral(Record):
    by: Uncertainty
    cutoff: float


class Explanation(Record):
    withdrawn: bool  # the release, as an old online update or when a patient was forgotten
    score: str  # under lac, a score is 1 minus the probability
    level: str | None  # the patient's, where thresholds depend on a group
    candidates: tuple[Candidate, ...]  # likeliest first
    any_label_wrong: Rate | None
    passed_domain_check: bool
    domain_cutoff: float | None  # None without a check
    error_bound: ErrorGuarantee | None  # where the study limits wrong reports
    needed_to_report: float | None  # the probability, where that limit is shown
    deferral: Deferral | None
    most_uncertainty: float  # the entropy of equal probabilities


def explain(folder: SiteFolder, made: Prediction) -> Explanation:
    classes = list(made.probabilities)
    calibration = measured = None
    with unless_removed(folder, made.release):
        manifest, issue = load_manifest(folder, made.release), load_issue(folder, made.release)
        calibration, measured = manifest.of_sets, issue.held_out
    rows = measured.reported_error_by_label if measured else ()
    wrong = {row.labels: row.rate for row in rows}
    settings = calibration.settings if calibration else CalibrationSettings()
    scores = label_scores(_as_scores(made), settings, len(classes))[0]
    grouped = calibration is not None and bool(calibration.levels)
    thresholds = calibration.thresholds[made.level if grouped else 0] if calibration else None
    level = calibration.levels[made.level] if calibration and grouped else None
    own = calibration.guarantee.by_itself(level) if calibration else None
    candidates = (
        Candidate(
            label=label,
            probability=made.probabilities[label],
            in_set=label in made.labels,
            score=scores[index],
            threshold=thresholds[index] if thresholds else None,
            guaranteed=None if own is None else label in own,
            wrong=wrong.get((label,)),
        )
        for index, label in enumerate(classes)
    )
    bound = calibration.guarantee.error_bound if calibration else None
    deferral = None
    if calibration and calibration.tuning.deferral is not None:
        deferral = Deferral(by=calibration.settings.defer_by, cutoff=calibration.tuning.deferral)
    return Explanation(
        withdrawn=calibration is None,
        score=settings.score,
        level=level,
        candidates=tuple(sorted(candidates, key=lambda candidate: -candidate.probability)),
        any_label_wrong=measured.reported_error if measured else None,
        passed_domain_check=made.reason != Reason.OUT_OF_DOMAIN,
        domain_cutoff=calibration.gate.cutoff if calibration and calibration.gate else None,
        error_bound=bound,
        needed_to_report=calibration.least_confidence
        if calibration and bound and bound.holds
        else None,
        deferral=deferral,
        most_uncertainty=math.log(len(classes)),
    )


def _as_scores(made: Prediction) -> Scores:
    return Scores.of(
        [list(made.probabilities.values())],
        ood=np.array([made.ood_score]),
        noise=np.array([made.noise]),
        level=np.array([made.level]),
    )
