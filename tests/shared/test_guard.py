import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from sitecal_shared import guard
from sitecal_shared.guard import Evidence, judge
from sitecal_shared.roles import AdaptationVerdict as Verdict


def evidence(falls):
    falls = np.asarray(falls, dtype=float)
    return Evidence(patients=len(falls), total=falls.sum(), squares=(falls**2).sum())


HELPS, HARMS, UNCLEAR = [0.1, 0.2] * 5, [-0.1, -0.2] * 5, [0.1, -0.1] * 5


@pytest.mark.parametrize(
    ("own", "federation", "shift", "verdict"),
    [
        (HELPS, HARMS, 0.9, Verdict.APPLIED),
        (HELPS[:9], UNCLEAR, 0, Verdict.SHADOW),
        ([], HELPS, 0.19, Verdict.APPLIED),
        (UNCLEAR, HELPS, 0.19, Verdict.APPLIED),
        (UNCLEAR, HELPS, 0.2, Verdict.ROLLED_BACK),
        (HARMS[:4], HELPS, 0, Verdict.ROLLED_BACK),
        (UNCLEAR, HARMS, 0, Verdict.ROLLED_BACK),
        ([0.0] * 20, [0.0] * 20, 0, Verdict.SHADOW),
        ([], [], 0, Verdict.SHADOW),
    ],
)
def test_verdicts(own, federation, shift, verdict):
    assert judge(evidence(own), evidence(federation), class_mix_shift=shift).verdict is verdict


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
            guard.judge(Evidence.of(*pair, labels, np.ones(2)), Evidence(), class_mix_shift=0)
            for pair in ((right, offset), (offset, right))
        )
        adding += added.verdict is Verdict.APPLIED
        removing += removed.verdict is Verdict.APPLIED
    return adding <= 10 and removing >= 250


def test_the_guard_is_valid():
    assert guard_is_valid()


@pytest.mark.parametrize("verdict", [Verdict.APPLIED, Verdict.SHADOW])
def test_a_constant_verdict_is_caught(monkeypatch, verdict):
    monkeypatch.setattr(guard, "_verdict", lambda *_: (verdict, "always"))
    assert not guard_is_valid()
