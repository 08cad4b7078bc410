"""Validity with no sampling error.

Given n + 1 exchangeable patients, each is equally likely to be the new one. So a bound that holds
for the leave-one-out average of every cohort holds on average for every population.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sitecal_shared.conformal.calibration import leave_one_out
from sitecal_shared.conformal.gate import Gate
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.tuning import Tuning
from tests.shared.conformal.synthetic import covered, make_study, no_floors, scoring, steps

ALPHA = 0.25
GATES = st.sampled_from([None, Gate(cutoff=4)])


@st.composite
def cohorts(draw, strangers=0):
    """Few distinct distances, so many ties, and scores that rise or fall with the distance."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    in_domain = draw(st.sampled_from([4, 5, 6, 12, 19, 38, 39, 40, 41, 59, 60]))
    labels = rng.choice(4, size=in_domain, p=[0.55, 0.25, 0.1, 0.1])
    labels = np.append(labels, [OUT_OF_DOMAIN] * draw(st.integers(0, strangers))).astype(int)
    ood = rng.integers(draw(st.sampled_from([3, 6, 1000])), size=len(labels))
    # One odd distance among equal ones is the exception that docs/guarantees.md states.
    assume(np.unique(ood[:in_domain], return_counts=True)[1].max() != in_domain - 1)
    values = (rng.random(len(labels)) + draw(st.sampled_from([-1, 0, 1])) * ood / 3).argsort()
    level = rng.integers(2, size=len(labels))
    return scoring(values.argsort() / 128, labels=labels, classes=4, ood=ood, level=level)


def misses_within_alpha(cohort, study, gate, parts, **options):
    decisions = leave_one_out(cohort, study, no_floors(study), Tuning(gate=gate, **options))
    missed = decisions.passed & ~covered(decisions, cohort) & (decisions.reasons != "no-guarantee")
    return all((missed & part).sum() <= ALPHA * (decisions.passed & part).sum() for part in parts)


def test_forty_patients_behind_the_small_site_gate_cover_36_of_39():
    study = make_study(guarantee="overall")
    cohort = replace(scoring(steps(41)), ood=np.random.default_rng(0).random(41))
    decisions = leave_one_out(cohort, study, no_floors(study))
    assert (covered(decisions, cohort).sum(), decisions.passed.sum()) == (36, 39)  # 0.9231


@settings(max_examples=300)
@given(cohorts(strangers=12), GATES, st.sampled_from(["auto", "overall", "class"]))
def test_everyone_who_passes_is_covered_strangers_included(cohort, gate, mode):
    study = make_study(4, alpha=ALPHA, guarantee=mode)
    assert misses_within_alpha(cohort, study, gate, [True, cohort.labels >= 0])


@given(cohorts(strangers=3), GATES)
def test_the_default_covers_each_class_with_enough_patients(cohort, gate):
    study = make_study(4, alpha=ALPHA)
    passed = leave_one_out(cohort, study, no_floors(study), Tuning(gate=gate)).passed
    classes = [cohort.labels == label for label in range(4)]
    claimed = [rows for rows in classes if (rows & passed).sum() - 1 >= 3]
    assert misses_within_alpha(cohort, study, gate, claimed)


@given(cohorts())
def test_pooled_classes_are_covered_together(cohort):
    study, counts = make_study(4, alpha=ALPHA, guarantee="class"), np.array([97, 1, 1, 1])
    assume(len(cohort) > 19)  # so that the first class is not pooled too
    parts = [cohort.labels == 0, cohort.labels > 0]
    assert misses_within_alpha(cohort, study, None, parts, expected_counts=counts)


@pytest.mark.parametrize("level", [0, 1])
@given(cohorts(), GATES)
def test_each_class_within_each_level_is_covered(level, cohort, gate):
    study = make_study(4, alpha=ALPHA, guarantee="group", group="sex")
    parts = [(cohort.labels == label) & (cohort.level == level) for label in range(4)]
    assert misses_within_alpha(cohort, study, gate, parts)
