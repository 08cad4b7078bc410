from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.rates import coarse_rate, exact_rate, size_band

proportions = st.integers(11, 5000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@pytest.mark.parametrize(
    ("count", "total", "low", "high"), [(45, 50, 0.7819, 0.9667), (0, 20, 0, 0.1684)]
)
def test_known_intervals(count, total, low, high):
    rate = exact_rate(count, total)
    assert (round(rate.low, 4), round(rate.high, 4)) == (low, high)
    assert (rate.value, rate.count, rate.total) == (count / total, count, total)


@given(proportions)
def test_intervals_agree_with_scipy(proportion):
    rate, oracle = exact_rate(*proportion), binomtest(*proportion).proportion_ci()
    assert (rate.low, rate.high) == pytest.approx((oracle.low, oracle.high), abs=1e-9)


def test_rates_need_patients():
    assert exact_rate(0, 0) is None
    assert coarse_rate(9, 10) is None
    assert coarse_rate(9, 11).value == 0.8


def test_a_coarse_rate_is_rounded_to_a_twentieth():
    rate = coarse_rate(45, 50)
    assert (rate.value, rate.low, rate.high) == (0.9, 0.75, 1)


@given(proportions)
def test_a_coarse_interval_holds_the_exact_one(proportion):
    coarse, exact = coarse_rate(*proportion), exact_rate(*proportion)
    assert coarse.is_coarse
    assert not exact.is_coarse
    assert abs(coarse.value - exact.value) <= 0.025 + 1e-12
    assert coarse.low <= exact.low and exact.high <= coarse.high


def counts_given_away(show, totals):
    """Each (count, total) with a cell of 1 to 10 that the rate and size band alone identify."""
    behind = defaultdict(list)
    for total in totals:
        for count in range(total + 1):
            if total < 100 or min(count, total - count) <= 30:
                rate = show(count, total)
                behind[rate.value, rate.low, rate.high, size_band(total)].append((count, total))
    return [
        tables[0]
        for tables in behind.values()
        for cell in ({count for count, _ in tables}, {total - count for count, total in tables})
        if len(cell) == 1 and 1 <= min(cell) <= 10
    ]


def test_no_rounded_rate_gives_away_a_small_count():
    assert counts_given_away(coarse_rate, range(11, 400)) == []
    assert counts_given_away(Detail(exact=False).rate, range(500, 1200)) == []


def test_an_exact_rate_does_give_one_away():
    assert (5, 100) in counts_given_away(exact_rate, range(90, 110))


def test_size_bands():
    bands = [size_band(n) for n in (0, 10, 11, 49, 50, 199, 200)]
    assert bands == ["under 11", "under 11", "11–49", "11–49", "50–199", "50–199", "200+"]
