"""Equal wherever the two define the same thing. docs/guarantees.md explains the rest."""

from dataclasses import replace

import numpy as np
import pytest
from mapie.utils import _compute_classification_quantile

from sitecal_shared.conformal.calibration import conformalize
from tests.shared.conformal.mapie_oracle import conformalized
from tests.shared.conformal.synthetic import make_study, multiclass, no_floors, scoring, steps

SHARES = [0.4, 0.3, 0.2, 0.1]
sizes = pytest.mark.parametrize(("patients", "alpha"), [(21, 0.1), (57, 0.2), (300, 0.05)])


def cohorts(patients):
    rng = np.random.default_rng(patients)
    return multiclass(rng, patients, SHARES, signal=1.0), multiclass(rng, 500, SHARES, signal=1.0)


def calibrated(site, alpha, **settings):
    study = make_study(site.probabilities.shape[1], alpha=alpha, gate=False, **settings)
    return conformalize(site, study, no_floors(study))


def mapie(site, new, alpha, conformity=None, **options):
    oracle = conformalized(site.probabilities, site.labels, [alpha], **options)
    sets = oracle.predict_set(new.probabilities, conformity)[1][:, :, 0]
    return oracle._mapie_classifier.quantiles_[0], sets


@sizes
def test_lac(patients, alpha):
    site, new = cohorts(patients)
    threshold, sets = mapie(site, new, alpha)
    calibration = calibrated(site, alpha, guarantee="overall")
    assert calibration.thresholds == ((threshold,) * 4,)
    assert (calibration.predict(new).sets == sets).all()


@sizes
def test_randomised_aps_on_the_same_random_numbers(patients, alpha):
    site, new = (
        replace(part, noise=1 - np.random.RandomState(0).uniform(size=len(part)))
        for part in cohorts(patients)
    )
    randomised = {"include_last_label": "randomized"}
    threshold, sets = mapie(site, new, alpha, randomised, conformity_score="aps", random_state=0)
    calibration = calibrated(site, alpha, guarantee="overall", score="aps")
    assert calibration.thresholds[0][0] == pytest.approx(threshold, abs=1e-12)
    assert (calibration.predict(new).sets == sets).all()

    _, by_default = mapie(site, new, alpha, conformity_score="aps", random_state=0)
    assert set(by_default.sum(axis=1) - sets.sum(axis=1)) == {0, 1}


@pytest.mark.filterwarnings("ignore:.*number of labels")
@pytest.mark.parametrize("alpha", [0.1, 0.2])
def test_class_thresholds_are_mapies_on_each_class_alone(alpha):
    site, new = cohorts(300)
    calibration = calibrated(site, alpha, guarantee="class")
    for label in range(4):
        own = 1 - site.probabilities[site.labels == label, label]
        threshold = _compute_classification_quantile(own, np.array([alpha]))[0]
        assert calibration.thresholds[0][label] == threshold
        inside = 1 - new.probabilities[:, label] <= threshold
        assert (calibration.predict(new).sets[:, label] == inside).all()


def test_mapie_rounds_one_rank_up_where_floats_mislead():
    site = scoring(steps(149), labels=np.arange(149) % 2)
    assert calibrated(site, 0.18, guarantee="overall").thresholds[0][0] == 123 / 1024
    assert mapie(site, site, 0.18)[0] == 124 / 1024


def test_mapie_refuses_the_fewest_patients_that_give_a_guarantee():
    site = scoring(steps(9), labels=np.arange(9) % 2)
    assert calibrated(site, 0.1, guarantee="overall").thresholds[0][0] == 9 / 1024
    with pytest.raises(ValueError, match="too low"):
        mapie(site, site, 0.1)


def test_mapie_admits_a_score_just_above_the_threshold():
    site, new = scoring(steps(19), labels=np.arange(19) % 2), scoring([18 / 1024 + 1e-9])
    assert not calibrated(site, 0.1, guarantee="overall").predict(new).sets.any()
    assert mapie(site, new, 0.1)[1].any()
