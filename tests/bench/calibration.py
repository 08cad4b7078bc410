"""20 models × 500 splits × 3 α from stored scores, beside a loop over MAPIE. Synthetic patients.

python -m tests.bench.calibration

MAPIE does all three α in one call. Its loop is timed on the first 50 splits of each model and
scaled up; on those, both must cover the same patients.
"""

import time

import numpy as np

from sitecal_shared.conformal.resampling import Hospital, draw_splits, resample
from tests.shared.conformal.mapie_oracle import conformalized
from tests.shared.conformal.synthetic import make_study, multiclass

MODELS, SPLITS, BASELINE_SPLITS, ALPHAS = 20, 500, 50, (0.1, 0.05, 0.01)
# Held-out patients, how many of them calibrate, and classes.
COHORTS = ((200, 101, 2), (300, 150, 3), (1800, 900, 26), (2200, 1100, 46))


def with_mapie(scores, calibrates):
    """splits × α: the test patients covered. Set sizes are added up too, as a user would."""
    covered, sizes = [], np.zeros((len(scores), len(ALPHAS)), int)
    for rows in calibrates:
        oracle = conformalized(scores.probabilities[rows], scores.labels[rows], ALPHAS)
        sets = oracle.predict_set(scores.probabilities[~rows])[1]
        covered.append(sets[np.arange(len(sets)), scores.labels[~rows]].sum(axis=0))
        sizes[~rows] += sets.sum(axis=1)
    return np.array(covered)


def measure(patients, calibrating, classes):
    rng, seconds = np.random.default_rng(0), dict.fromkeys(("MAPIE", "same rule", "default"), 0.0)

    def timed(name, work, *arguments):
        start = time.process_time()
        result = work(*arguments)
        seconds[name] += time.process_time() - start
        return result

    plain, default = make_study(classes, guarantee="overall", gate=False), make_study(classes)
    for _ in range(MODELS):
        hospital = Hospital(multiclass(rng, patients, np.full(classes, 1 / classes)))
        splits = draw_splits(hospital, calibrating, SPLITS, rng)
        tallies = timed("same rule", resample, [hospital], [splits], plain, ALPHAS, ["overall"])
        timed("default", resample, [hospital], [splits], default, ALPHAS, ["auto"])
        expected = timed("MAPIE", with_mapie, hospital.scores, splits[:BASELINE_SPLITS])
        found = [tallies["overall", alpha][0].splits.covered[:BASELINE_SPLITS] for alpha in ALPHAS]
        assert np.array_equal(np.transpose(found), expected)
    baseline = seconds.pop("MAPIE") * SPLITS / BASELINE_SPLITS
    ours = (f"{name} {spent:.2f} s ({baseline / spent:.0f}x)" for name, spent in seconds.items())
    print(f"{patients} patients, {classes} classes: MAPIE {baseline:.1f} s, {', '.join(ours)}")


if __name__ == "__main__":
    for cohort in COHORTS:
        measure(*cohort)
