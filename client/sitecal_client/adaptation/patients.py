"""Whom a site adapts on: never its calibration or test patients."""

import numpy as np

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import Assignment, keyed_uniform
from sitecal_shared.arrays import Ints
from sitecal_shared.conformal.patients import UNLABELLED
from sitecal_shared.roles import Role, Split

FEWEST_TO_ADAPT = 8
MOST_UNLABELLED = 64


def adaptation_patients(cohort: Cohort, assignment: Assignment, key: bytes) -> Ints:
    """Empty where the site has too few."""
    rows = assignment.rows(Split.TRAIN if assignment.role is Role.TRAIN else Split.PREDICT)
    # An unlabelled item may belong to a patient who calibrates.
    rows = rows[~cohort.whole_patients(assignment.rows(Split.CALIBRATE, Split.TEST))[rows]]
    if assignment.role is Role.CALIBRATE:
        # The guarantee does not cover a patient whom the adapter saw, so most are left alone.
        rows = rows[cohort.labels[rows] == UNLABELLED]
        firsts = rows[np.unique(cohort.owners[rows], return_index=True)[1]]
        order = np.argsort(keyed_uniform(key, [cohort.patients[row] for row in firsts], "adapt"))
        chosen = firsts[order[: min(len(firsts) // 2, MOST_UNLABELLED)]]
        rows = rows[cohort.whole_patients(chosen)[rows]]
        rows = np.union1d(rows, assignment.rows(Split.TUNE))
    return rows if cohort.count(rows) >= FEWEST_TO_ADAPT else rows[:0]
