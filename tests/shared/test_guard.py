import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from sitecal_shared import guard
from sitecal_shared.guard import Evidence, judge_member, judge_newcomer
from sitecal_shared.roles import AdaptationVerdict as Verdict


def evidence(falls):
    falls = np.asarray(falls, dtype=float)
    return Evidence(patients=len(falls), total=falls.sum(), squares=(falls**2).sum())


HELPS, HARMS, UNCLEAR = [0.1, 0.2] * 5, [-0.1, -0.2] * 5, [0.1, -0.1] * 5


@pytest.mark.parametrize(
    ("own", "federation", "verdict"),
    [
        (HELPS, HARMS, Verdict.APPLIED),
        (HELPS[:9], UNCLEAR, Verdict.SHADOW),
        ([], HELPS, Verdict.APPLIED),
        (UNCLEAR, HELPS, Verdict.APPLIED),
        (HARMS[:4], HELPS, Verdict.ROLLED_BACK),
        (UNCLEAR, HARMS, Verdict.ROLLED_BACK),
        ([0.0] * 20, [0.0] * 20, Verdict.SHADOW),
        ([], [], Verdict.SHADOW),
    ],
)
def test_a_members_verdicts(own, federation, verdict):
    assert judge_member(evidence(own), evidence(federation)).verdict is verdict


@pytest.mark.parametrize(
    ("own", "chance", "verdict"),
    [
        ([], 0.9, Verdict.APPLIED),
        ([], 0.89, Verdict.SHADOW),
        ([], 0.05, Verdict.ROLLED_BACK),
        (UNCLEAR, 0.95, Verdict.APPLIED),
        (HELPS, 0.0, Verdict.APPLIED),
        (HELPS[:9], 0.5, Verdict.SHADOW),
        (HARMS[:4], 1.0, Verdict.ROLLED_BACK),
    ],
)
def test_a_newcomers_verdicts(own, chance, verdict):
    assert judge_newcomer(evidence(own), chance=chance).verdict is verdict


def test_the_test_is_a_one_sided_t_test():
    for falls in np.random.default_rng(0).normal(0.4, 1, (200, 12)):
        expected = stats.ttest_1samp(falls, 0, alternative="greater").pvalue < 0.05
        assert (evidence(falls).direction == 1) == expected


def test_classes_are_weighted_as_in_training():
    source, adapted = np.full((2, 2), 0.5), np.array([[1.0, 0.0], [1.0, 0.0]])
    found = Evidence.of(source, adapted, np.array([0, 1]), np.array([1.0, 3.0]))
    assert found.gain == pytest.approx((0.5 - 3 * 1.5) / 2)


def guard_is_valid():
    """Adding an offset of 3 to the logits is accepted at most 2% of the time, and removing one at
    least half the time."""
    rng = np.random.default_rng(6)
    adding = removing = 0
    for _ in range(500):
        labels = rng.integers(2, size=60)
        logits = 2.5 * rng.normal(2.5 * (labels - 0.5))
        right, offset = (np.c_[expit(-z), expit(z)] for z in (logits, logits + 3))
        added, removed = (
            judge_member(Evidence.of(*pair, labels, np.ones(2)), Evidence())
            for pair in ((right, offset), (offset, right))
        )
        adding += added.verdict is Verdict.APPLIED
        removing += removed.verdict is Verdict.APPLIED
    return adding <= 10 and removing >= 250


def test_the_guard_is_valid():
    assert guard_is_valid()


@pytest.mark.parametrize("verdict", [Verdict.APPLIED, Verdict.SHADOW])
def test_a_constant_verdict_is_caught(monkeypatch, verdict):
    monkeypatch.setattr(guard, "_by_own_labels", lambda *_: (verdict, "always"))
    assert not guard_is_valid()
