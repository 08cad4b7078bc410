"""What a site's tuning patients fix, before any calibration patient is looked at."""

from collections.abc import Iterable

import numpy as np

from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.error_bound import confidence_profile
from sitecal_shared.conformal.gate import Gate, passing, tuning_gate
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.conformal.ranks import rank
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.study import Study


class Tuning(Record):
    """Part of the frozen pipeline. Only the gate holds a value that is one patient's own."""

    gate: Gate | None = None  # without one, the calibration patients set it
    references: int = 0  # in-domain tuning patients
    expected_counts: tuple[int, ...] = ()  # training and tuning patients, by class
    deferral: float | None = None  # the uncertainty above which a patient is deferred
    confidences: tuple[float, ...] = ()  # see `confidence_profile`

    def with_gate(self, gate: Gate | None) -> "Tuning":
        return self.model_copy(update={"gate": gate})

    def defers(self, scores: Scores, settings: CalibrationSettings) -> Flags:
        if settings.defer is None or self.deferral is None:
            return np.zeros(len(scores), dtype=np.bool_)
        return scores.uncertainty(settings.defer_by) > self.deferral


UNTUNED = Tuning()


def settle(
    scores: Scores, study: Study, *, calibration_patients: int, expected_counts: Iterable[int] = ()
) -> Tuning:
    """From the frozen model's scores for the tuning patients, of whom there may be none."""
    settings, scores = study.calibration, scores.take(scores.labels != OUT_OF_DOMAIN)
    tuning = Tuning(
        gate=tuning_gate(scores.ood, calibration_patients=calibration_patients, settings=settings),
        references=len(scores),
        expected_counts=tuple(map(int, expected_counts)),
        deferral=deferral_cutoff(scores, settings),
    )
    if settings.max_error is None:
        return tuning
    eligible = passing(tuning.gate, scores.ood) & ~tuning.defers(scores, settings)
    return tuning.model_copy(update={"confidences": confidence_profile(scores, eligible)})


def deferral_cutoff(scores: Scores, settings: CalibrationSettings) -> float | None:
    """What a new patient exceeds with the chance asked for. None if they cannot tell."""
    if settings.defer is None or rank(len(scores), settings.defer) > len(scores):
        return None
    uncertainty = scores.uncertainty(settings.defer_by)
    if not uncertainty.any():  # as is SNGP's variance, at a site that trained nobody
        return None
    # A new patient exceeds the k-th of n with chance 1 − k/(n + 1), which is Weibull's position.
    cutoff = np.quantile(uncertainty, 1 - settings.defer, method="weibull")
    return float(f"{cutoff:.4g}")  # so that it is nobody's own value
