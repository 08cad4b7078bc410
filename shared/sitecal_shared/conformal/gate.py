"""The domain check: a cut-off on each patient's distance from the training data."""

from typing import Literal

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import CalibrationSettings

# A gate refers one ordinary patient in this many.
ONE_IN = 20


class Gate(Record):
    """The cut-off is one patient's distance, so a gate never leaves its site."""

    cutoff: float
    source: Literal["tuning", "calibration"] = "tuning"

    def passes(self, ood: Floats) -> Flags:
        # The calibration patient who set the cut-off was dropped, so all who tie must be too.
        return ood <= self.cutoff if self.source == "tuning" else ood < self.cutoff


def tuning_gate(
    references: Floats, *, calibration_patients: int, settings: CalibrationSettings
) -> Gate | None:
    """Refers a patient whose p-value against the in-domain tuning patients is at most 0.05."""
    refused = (len(references) + 1) // ONE_IN
    if not settings.gate or not refused or calibration_patients == fewest_patients(settings):
        return None
    if not np.isfinite(references).all():
        raise SitecalError("a tuning patient's distance is not finite; check their features")
    return Gate(cutoff=float(np.sort(references)[-refused]), source="tuning")


def small_site_gate(references: Floats, settings: CalibrationSettings) -> Gate | None:
    """Drops the most distant in-domain calibration patients, but none that the site cannot spare.

    A new patient passes exactly when they would not have been dropped had they been among the
    references, which keeps them exchangeable with the calibration patients who remain.
    """
    patients = len(references)
    dropped = min(max(1, (patients + 1) // ONE_IN), patients - fewest_patients(settings))
    if dropped < 1:
        return None
    ascending = np.sort(references)
    if ascending[0] == ascending[-1]:  # a model that measures no distance
        return None
    return Gate(cutoff=float(ascending[-dropped]), source="calibration")


def gate_in_force(scores: Scores, settings: CalibrationSettings, gate: Gate | None) -> Gate | None:
    """The pipeline's gate, or failing that the one that these calibration patients give."""
    if not settings.gate:
        return None
    if gate is not None:
        return gate
    return small_site_gate(scores.ood[scores.labels >= 0], settings)


def passing(gate: Gate | None, ood: Floats) -> Flags:
    return np.ones(len(ood), dtype=np.bool_) if gate is None else gate.passes(ood)
