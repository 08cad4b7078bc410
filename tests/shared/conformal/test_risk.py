import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.ranking import Ranking
from sitecal_shared.conformal.risk import risk_threshold
from sitecal_shared.errors import SitecalError
from tests.shared.conformal.synthetic import make_study, no_floors, scoring, steps


def with_strangers(patients, strangers):
    labels = [OUT_OF_DOMAIN] * strangers + [0] * (patients - strangers)
    return scoring(steps(patients), labels=labels)


def test_nine_strangers_in_99_are_attainable():
    study = make_study()
    calibration = conformalize(with_strangers(99, 9), study, no_floors(study))
    assert calibration.guarantee.holds
    assert calibration.thresholds == ((90 / 1024, 90 / 1024),)


def test_ten_strangers_in_99_refer_everyone_and_say_why():
    study = make_study()
    calibration = conformalize(with_strangers(99, 10), study, no_floors(study))
    assert calibration.predict(scoring([0.0])).reasons.tolist() == ["no-guarantee"]
    assert not calibration.guarantee.holds
    assert "10 out-of-domain patients" in calibration.guarantee.sentence
    assert calibration.guarantee.patients_needed == 10
    assert "Add patients as they come" in calibration.guarantee.notes[-1]


def test_strangers_are_ignored_where_the_study_names_none():
    study = make_study().model_copy(update={"out_of_domain": ()})
    calibration = conformalize(with_strangers(99, 10), study, no_floors(study))
    assert calibration.thresholds[0][0] == 81 / 1024


@given(st.lists(st.integers(0, 20), max_size=60), st.integers(0, 8), st.integers(1, 50))
def test_the_domain_case_is_risk_control_with_certain_misses(values, strangers, percent):
    ascending, alpha = np.sort(values) / 20, percent / 100
    everyone = np.append(ascending, [math.inf] * strangers)
    general = risk_threshold(lambda limit: 1.0 * (everyone > limit), ascending, risk=alpha)
    members = np.ones((1, len(ascending)), bool)
    assert Ranking.of(ascending, members).thresholds(alpha, unseen=strangers).item() == general


def test_costly_misses_raise_the_threshold_and_cheap_ones_do_not_lower_it():
    scores = scoring(steps(99), labels=[1] * 30 + [0] * 69)

    def threshold(**weights):
        study = make_study(guarantee="overall", miss_weights=weights, miss_risk=0.03)
        return conformalize(scores, study, no_floors(study)).thresholds[0][0] * 1024

    assert threshold(c0=0.1) == 97  # 2 misses at 1, and the bound, make 3
    assert threshold(c1=0.4) == 94  # 5 at 0.4
    assert threshold(c1=0.01) == 90  # coverage alone decides


def test_any_monotone_loss_is_controlled_and_not_wastefully():
    rng, grid, risks = np.random.default_rng(0), np.linspace(0, 1, 501), []
    for _ in range(1000):
        values = rng.random(50)
        limit = risk_threshold(
            lambda at, values=values: 4 * np.maximum(values - at, 0), grid, risk=0.4, bound=4
        )
        risks.append(2 * (1 - limit) ** 2)  # that loss's expectation
    assert 0.4 - 2 * 4 / 51 < np.mean(risks) <= 0.4


@pytest.mark.parametrize("value", [-0.1, 1.5, math.nan])
def test_a_loss_beyond_its_bound_is_refused(value):
    with pytest.raises(SitecalError, match="outside 0 to 1"):
        risk_threshold(lambda _: np.full(30, value), np.arange(3.0), risk=0.1)
