import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from sitecal_shared.limits import MAX_GROUPS
from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.tables import tabulate
from sitecal_shared.metrics.verdicts import CoarseGap, group_verdicts
from sitecal_shared.protocol.statuses import Calibrated
from sitecal_shared.protocol.wire import MAX_STATUS_BYTES, Reply, pack
from sitecal_shared.results import public_figures
from tests.shared.metrics.cohorts import make_outcomes, make_study

STUDY = make_study(groups={"sex": ("female", "male")})


def accuracy(female, male, smallest_cell=11):
    """Each level is (wrong, right)."""
    tables = tabulate(make_outcomes(STUDY, 0), STUDY)
    tables["group0_accuracy"] = np.array([female, male, (0, 0)])
    return group_verdicts(tables, STUDY, smallest_cell=smallest_cell)[0].accuracy


def test_a_gap_is_rounded_and_says_whether_it_could_be_chance():
    assert accuracy((2, 28), (4, 26)) == CoarseGap(gap=0.05, could_be_chance=True)
    assert accuracy((50, 950), (180, 820)) == CoarseGap(gap=0.15, could_be_chance=False)


def test_too_few_patients_give_no_gap_rather_than_zero():
    assert accuracy((10, 90), (5, 5)) is None
    assert accuracy((2, 28), (4, 26), smallest_cell=31) is None


@given(st.integers(0, 1500), st.integers(0, 100))
def test_a_verdict_is_the_site_s_exact_gap_made_coarse(patients, seed):
    tables = tabulate(make_outcomes(STUDY, patients, seed), STUDY)
    [verdict] = group_verdicts(tables, STUDY, smallest_cell=11)
    for exact in evaluate(tables, STUDY, exact=True).groups[0].gaps:
        coarse = getattr(verdict, exact.measure)
        assert (coarse is None) == (exact.gap is None)
        if coarse:
            assert abs(coarse.gap - exact.gap.value) <= 0.025 + 1e-9
            assert coarse.could_be_chance == (exact.p_value > 0.05)


@pytest.mark.parametrize("gap", [0.03, -0.05, float("nan"), float("inf")])
def test_a_gap_that_is_not_coarse_cannot_be_sent(gap):
    with pytest.raises(ValidationError):
        CoarseGap(gap=gap, could_be_chance=True)


def test_the_most_groups_fit_in_a_status():
    study = make_study(groups={f"group {n}": ("a", "b") for n in range(MAX_GROUPS)})
    tables = tabulate(make_outcomes(study, 200), study)
    status = Calibrated(
        adaptation="rolled back",
        guaranteed=True,
        figures=public_figures(tables),
        fairness=group_verdicts(tables, study, smallest_cell=11),
        withheld_by_policy=(),
    )
    reply = Reply(request="0" * 64, status=status.model_dump(mode="json"))
    assert len(pack(reply, {})) < MAX_STATUS_BYTES
