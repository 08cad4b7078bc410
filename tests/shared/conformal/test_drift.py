import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.drift import DriftMonitor


class FixedReference(DriftMonitor):
    def _remember(self, distance):
        pass


class Silent(DriftMonitor):
    def p_value(self, distance, noise):
        return noise


def alarm_rate(kind, *, draws, arrivals, shift_at=None):
    """With a shift, an alarm counts only if it comes after it."""
    rng, alarms = np.random.default_rng(11), 0
    for _ in range(draws):
        monitor, distances = kind(rng.normal(size=50).tolist()), rng.normal(size=arrivals)
        if shift_at:
            distances[shift_at:] += 1
        for distance, noise in zip(distances.tolist(), rng.random(arrivals).tolist(), strict=True):
            monitor.observe(distance, noise)
            if monitor.alarmed:
                alarms += monitor.arrivals > (shift_at or 0)
                break
    return alarms / draws


def check_false_alarms(kind, draws):
    assert alarm_rate(kind, draws=draws, arrivals=2000) <= 0.02


def check_detection(kind, draws):
    assert alarm_rate(kind, draws=draws, arrivals=700, shift_at=200) >= 0.95


def test_false_alarms_are_rare():
    check_false_alarms(DriftMonitor, 1000)


def test_a_shift_of_one_deviation_is_noticed_within_500_patients():
    check_detection(DriftMonitor, 500)


@pytest.mark.parametrize(
    ("check", "fault"), [(check_false_alarms, FixedReference), (check_detection, Silent)]
)
def test_each_check_fails_on_its_fault(check, fault):
    with pytest.raises(AssertionError):
        check(fault, 100)


distances = st.integers(0, 4).map(float)


@given(st.lists(distances), st.lists(st.tuples(distances, st.floats(0, 1))), st.integers(0, 9))
def test_the_statistic_follows_its_formula_through_ties_and_a_restart(known, arrivals, restart):
    monitor, wealth, bets = DriftMonitor(known), np.zeros(4), np.array([0.75, -0.75, 1.5, -1.5])
    assert monitor.statistic == 1
    for t, (u, v) in enumerate(arrivals, start=1):
        if t == restart:
            monitor = DriftMonitor(known, arrivals=monitor.arrivals, wealth=monitor.wealth)
        p = (sum(other > u for other in known) + v * (1 + known.count(u))) / (len(known) + 1)
        wealth = (wealth + 1 / (t * (t + 1))) * (1 + bets * (p - 0.5))
        known = [*known, u]
        monitor.observe(u, v)
        assert monitor.statistic == pytest.approx(wealth.mean() + 1 / (t + 1))
