"""What a cohort adds to a model's probabilities, for conformal prediction."""

import numpy as np
from numpy.typing import NDArray

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import keyed_uniform
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.conformal.tuning import Tuning, settle
from sitecal_shared.roles import Split
from sitecal_shared.study import Study


def cohort_scores(
    cohort: Cohort, rows: Ints, study: Study, key: bytes, probabilities: Floats, **given: Floats
) -> Scores:
    """`given` are other fields of `Scores`."""
    group = study.calibration.group
    scores = Scores.of(
        probabilities,
        cohort.labels[rows],
        noise=keyed_uniform(key, cohort.names(rows), "aps"),
        level=cohort.levels[group][rows] if group else np.zeros_like(rows),
        **given,
    )
    return ItemScores(**vars(scores), patient=cohort.owners[rows]) if cohort.of_items else scores


def supplied_ood(study: Study, probabilities: Floats, column: Floats | None) -> Floats:
    """The out-of-domain score of another tool's model, whose table may have a `column` for it."""
    if study.calibration.ood_score == "probability":
        return np.asarray(1 - probabilities.max(axis=1))
    return np.zeros(len(probabilities)) if column is None else column


def cohort_tuning(cohort: Cohort, splits: NDArray[np.str_], tuners: Scores, study: Study) -> Tuning:
    """`splits` has each entry's, and `tuners` the scores of the tuning patients."""
    in_domain = cohort.labels >= 0
    fitted = cohort.labels[in_domain & np.isin(splits, [Split.TRAIN, Split.TUNE])]
    return settle(
        tuners,
        study,
        calibration_patients=cohort.count(np.flatnonzero(in_domain & (splits == Split.CALIBRATE))),
        expected_counts=np.bincount(fitted, minlength=len(study.classes)),
    )
