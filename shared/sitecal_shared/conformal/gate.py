"""The domain check: a cut-off on each patient's distance from the training data."""

import math

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.guarantee import GateSource
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.conformal.ranking import Ranking
from sitecal_shared.conformal.ranks import fewest_patients, ranks_of
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import GATE_SHARE, CalibrationSettings

FEWEST_REFERENCES = 19


class Gate(Record):
    """The cut-off is one patient's distance, so a gate never leaves its site."""

    cutoff: float
    source: GateSource = "tuning"

    def passes(self, ood: Floats) -> Flags:
        # The calibration patient who set the cut-off was dropped, so all who tie must be too.
        return ood < self.cutoff if self.source == "calibration" else ood <= self.cutoff


def tuning_gate(
    references: Floats, *, calibration_patients: int, settings: CalibrationSettings
) -> Gate | None:
    """Refers a patient whose p-value against the in-domain tuning patients is within the share."""
    refused = _set_aside(np.array([len(references)]), settings)[0]
    too_few = not refused or len(references) < FEWEST_REFERENCES
    if not settings.gate or too_few or calibration_patients == fewest_patients(settings):
        return None
    if not np.isfinite(references).all():
        raise SitecalError("a tuning patient's distance is not finite; check their features")
    return Gate(cutoff=float(np.sort(references)[-refused]), source="tuning")


def fewest_references(settings: CalibrationSettings) -> int:
    """The in-domain tuning patients that `tuning_gate` needs."""
    near = max(int(1 / (settings.gate_share or GATE_SHARE)) - 2, FEWEST_REFERENCES)
    sizes = near + np.arange(4)
    return int(sizes[_set_aside(sizes, settings) > 0][0])


def small_site_gate(references: Floats, settings: CalibrationSettings) -> Gate | None:
    """Drops the most distant in-domain calibration patients, but none that the site cannot spare.

    A new patient passes exactly when they would not have been dropped had they been among the
    references, which keeps them exchangeable with the calibration patients who remain.
    """
    everyone = np.ones((1, len(references)), dtype=np.bool_)
    cutoff = small_site_cutoffs(ranked_distances(references, everyone), settings)[0]
    return Gate(cutoff=cutoff, source="calibration") if cutoff < math.inf else None


def ranked_distances(ood: Floats, references: Flags) -> Ranking:
    """`references` is calibrations × patients."""
    order = np.argsort(ood)
    return Ranking.of(ood[order], references[:, order])


def small_site_cutoffs(distances: Ranking, settings: CalibrationSettings) -> Floats:
    """For each calibration. Infinite where there is no gate."""
    patients = distances.counts
    wanted = _set_aside(patients, settings).clip(min=1)
    dropped = np.minimum(wanted, patients - fewest_patients(settings))
    # A model that measures no distance gives everyone the same.
    varied = distances.highest(patients) < distances.highest(patients.clip(max=1))
    return distances.highest(dropped * varied)[:, 0]


def _set_aside(references: Ints, settings: CalibrationSettings) -> Ints:
    """⌊share × (n + 1)⌋, in exact fractions."""
    return references + 1 - ranks_of(references, settings.gate_share or GATE_SHARE)


def gate_in_force(scores: Scores, settings: CalibrationSettings, gate: Gate | None) -> Gate | None:
    """The pipeline's gate, or failing that the one that these calibration patients give."""
    if not settings.gate:
        return None
    # A patient's items rise and fall together, which breaks the symmetry of the small-site gate.
    if gate is not None or isinstance(scores, ItemScores):
        return gate
    return small_site_gate(scores.ood[scores.labels >= 0], settings)


def passing(gate: Gate | None, ood: Floats) -> Flags:
    return np.ones(len(ood), dtype=np.bool_) if gate is None else gate.passes(ood)
