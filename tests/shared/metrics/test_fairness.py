import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact, permutation_test

from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.fairness import assess_gap, gap_interval, permutation_p_value
from sitecal_shared.metrics.tables import tabulate
from tests.shared.metrics.cohorts import make_outcomes, make_study


def table_of(right, sizes):
    return np.column_stack([np.subtract(sizes, right), right])


def assess(right, sizes):
    return assess_gap("accuracy", "abcdef", table_of(right, sizes), Detail(exact=True))


@pytest.fixture(scope="module")
def equal_groups():
    """2,000 studies of groups of 20, 30 and 50 patients, all with accuracy 0.85."""
    sizes = (20, 30, 50)
    draws = np.random.default_rng(0).binomial(sizes, 0.85, (2000, 3))
    distinct, which = np.unique(draws, axis=0, return_inverse=True)
    gaps = [assess(right, sizes) for right in distinct]
    return [gaps[index] for index in which]


def is_valid(flags):
    return 0.025 <= np.mean(flags) <= 0.065


def test_equal_groups_are_seldom_called_different(equal_groups):
    assert is_valid([gap.p_value <= 0.05 for gap in equal_groups])
    assert np.mean([gap.gap.value for gap in equal_groups]) == pytest.approx(0.11, abs=0.01)
    assert np.mean([gap.gap.low == 0 for gap in equal_groups]) >= 0.95


def test_flagging_gaps_over_a_tenth_fails_that_check(equal_groups):
    assert not is_valid([gap.gap.value > 0.1 for gap in equal_groups])


def test_a_large_gap_is_found():
    gap = assess((20, 48), (50, 50))
    assert gap.gap.value == pytest.approx(0.56)
    assert 0.3 < gap.gap.low < 0.56 < gap.gap.high < 0.75
    assert gap.p_value == 1 / 2000


def test_two_equal_sized_groups_agree_with_fisher():
    table = table_of((30, 38), (45, 45))
    assert permutation_p_value(table) == pytest.approx(fisher_exact(table).pvalue, abs=0.02)


def test_drawing_from_the_table_agrees_with_shuffling_patients():
    table = np.array([[1, 14, 5, 0, 0], [0, 19, 9, 0, 2], [4, 36, 10, 0, 0]])
    oracle = permutation_test(
        [np.repeat(np.arange(5), row) for row in table],
        lambda *groups, axis: np.ptp([group.mean(axis) for group in groups], axis=0),
        alternative="greater",
        n_resamples=20_000,
        rng=0,
    )
    assert 0.02 < oracle.pvalue < 0.5
    assert permutation_p_value(table) == pytest.approx(oracle.pvalue, abs=0.02)


@pytest.mark.parametrize(
    "shares",
    [
        [[0.3, 0.7], [0.1, 0.9], [0.15, 0.85]],
        [[0, 0.98, 0.02], [0, 0.8, 0.2], [0.05, 0.85, 0.1]],
    ],
)
def test_the_interval_holds_the_true_gap(shares):
    true = np.ptp(np.array(shares) @ np.arange(len(shares[0])))
    tables = np.random.default_rng(1).multinomial((20, 30, 50), shares, (500, 3))
    _, low, high = np.array([gap_interval(table) for table in tables]).T
    assert np.mean((low <= true) & (true <= high)) >= 0.95
    assert np.mean(high - low) < 0.75


@given(st.lists(st.lists(st.integers(7, 40), min_size=3, max_size=3), min_size=2, max_size=5))
def test_a_gap_lies_in_its_interval_and_repeats(rows):
    first, again = (assess_gap("set_size", "abcde", np.array(rows), Detail(True)) for _ in "12")
    assert 0 <= first.gap.low <= first.gap.value <= first.gap.high
    assert 1 / 2000 <= first.p_value <= 1
    assert first == again


def test_levels_under_twenty_merge_into_others():
    gap = assess((18, 5, 0, 6), (20, 5, 0, 6))
    assert [(level.labels, level.others, level.patients) for level in gap.levels] == [
        (("a",), False, 20),
        (("b", "d"), True, 11),
    ]
    assert gap.gap.value == pytest.approx(0.1)


def test_s3_a_group_of_two_gets_no_verdict():
    gap = assess((90, 0), (100, 2))
    assert (gap.gap, gap.p_value, gap.left_out) == (None, None, ("b",))
    assert gap.not_assessable
    assert assess((90, 45, 0), (100, 50, 2)).gap.value == 0


@pytest.mark.parametrize("exact", [True, False])
def test_s3_a_site_of_eight_gets_no_verdict(exact):
    study = make_study()
    found = evaluate(tabulate(make_outcomes(study, 8), study), study, exact=exact)
    gaps = [gap for group in found.groups for gap in group.gaps]
    assert len(gaps) == 6
    assert all(gap.gap is None and gap.p_value is None and gap.not_assessable for gap in gaps)
