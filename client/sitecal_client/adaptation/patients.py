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
    if assignment.role is Role.CALIBRATE:
        # The guarantee does not cover a patient whom the adapter saw, so most are left alone.
        rows = rows[cohort.labels[rows] == UNLABELLED]
        order = np.argsort(keyed_uniform(key, [cohort.patients[row] for row in rows], "adapt"))
        rows = rows[order[: min(len(rows) // 2, MOST_UNLABELLED)]]
        rows = np.union1d(rows, assignment.rows(Split.TUNE))
    return rows if len(rows) >= FEWEST_TO_ADAPT else rows[:0]
