import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from sitecal_shared.conformal.ranking import Ranking
from sitecal_shared.conformal.ranks import fewest_patients, rank
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.calibration import CalibrationSettings


def chosen_rank(patients, **settings):
    scores, everyone = np.arange(1.0, patients + 1), np.ones((1, patients), bool)
    chosen = CalibrationSettings(**settings)
    return Ranking.of(scores, everyone).thresholds(chosen.alpha, chosen.pac_delta).item()


@pytest.mark.parametrize(
    ("patients", "alpha", "expected"),
    [
        (100, 0.1, 91),
        (19, 0.05, 19),
        (18, 0.05, math.inf),  # clamping gives 18
        (149, 0.18, 123),  # floats give 124
        (19, 0.15, 17),  # Fraction(0.15) gives 18
        (0, 0.1, math.inf),
    ],
)
def test_exact_ranks(patients, alpha, expected):
    assert chosen_rank(patients, alpha=alpha) == expected


@pytest.mark.parametrize(("patients", "expected"), [(100, 95), (22, 22), (21, math.inf)])
def test_exact_pac_ranks(patients, expected):
    assert chosen_rank(patients, alpha=0.1, pac_delta=0.1) == expected


@pytest.mark.parametrize(
    ("alpha", "delta", "fewest"),
    [(0.1, None, 9), (0.05, None, 19), (0.01, None, 99), (0.3, None, 3), (0.1, 0.1, 22)],
)
def test_fewest_patients_is_where_the_threshold_turns_finite(alpha, delta, fewest):
    settings = {"alpha": alpha, "pac_delta": delta}
    assert fewest_patients(CalibrationSettings(**settings)) == fewest
    assert chosen_rank(fewest, **settings) == fewest
    assert chosen_rank(fewest - 1, **settings) == math.inf


@given(st.integers(0, 400), st.integers(1, 45), st.sampled_from([0.003, 0.051, 0.107, 0.33]))
def test_pac_rank_is_the_first_that_the_binomial_allows(patients, percent, delta):
    alpha = percent / 100
    safe = binom.cdf(np.arange(patients), patients, 1 - alpha) >= 1 - delta
    assert rank(patients, alpha, delta) == 1 + np.append(safe, True).argmax()


@pytest.mark.parametrize("alpha", [0.0, 1.0, -0.1, math.nan])
def test_alpha_outside_zero_to_one_is_refused(alpha):
    with pytest.raises(SitecalError, match="between 0 and 1"):
        rank(10, alpha)
