"""Which of a site's patients are behind each kind of sum."""

from collections.abc import Mapping

import numpy as np

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.items import representatives
from sitecal_client.cases.splits import Assignment
from sitecal_shared.arrays import Ints
from sitecal_shared.conformal.patients import UNLABELLED
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN, Holding
from sitecal_shared.roles import Role, Split
from sitecal_shared.study import Study

_OF_EVALUATION = (Holding.CALIBRATION, Holding.HELD_OUT, Holding.TEST)


def held_rows(
    cohort: Cohort, assignment: Assignment, adapts_on: Ints, key: bytes
) -> dict[Holding, Ints]:
    def labelled(*splits: Split) -> Ints:
        rows = assignment.rows(*splits)
        return np.extract(cohort.labels[rows] != UNLABELLED, rows)

    training = representatives(cohort, assignment.rows(Split.TRAIN), key)
    tuning, nobody = assignment.rows(Split.TUNE), training[:0]
    # Elsewhere the only labelled patients in this split are out-of-domain ones, left there to
    # keep their rate in calibration natural.
    also_held_out = (Split.PREDICT,) if assignment.role is Role.PREDICT else ()
    return {
        Holding.TRAINING: training,
        Holding.TUNING: tuning if len(training) else nobody,
        Holding.STYLE: training if len(training) >= FEWEST_IN_A_MEAN else nobody,
        Holding.GUARD: tuning if len(training) and len(adapts_on) else nobody,
        Holding.CALIBRATION: assignment.rows(Split.CALIBRATE),
        Holding.HELD_OUT: labelled(Split.CALIBRATE, *also_held_out),
        Holding.TEST: labelled(Split.TEST),
    }


def declared(held: Mapping[Holding, Ints], study: Study, *, trains: bool) -> tuple[Holding, ...]:
    """The kinds of sum that the site offers to join."""
    kinds = [kind for kind, rows in held.items() if len(rows)]
    if study.model.segments:  # masks have no federation's thresholds
        kinds = [kind for kind in kinds if kind is not Holding.CALIBRATION]
    return tuple(kind for kind in kinds if trains or kind in _OF_EVALUATION)
