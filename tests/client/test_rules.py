import numpy as np

from sitecal_client.stages.rules import CalibrationData
from sitecal_shared.conformal.federation import federation_floors
from sitecal_shared.conformal.grid import BINS
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.study import Study


def test_a_site_with_no_guarantee_reports_nobody_even_leave_one_out():
    # Two strangers among 25 are one too many for risk control, so without either it would hold.
    labels, zeros = np.array([0] * 23 + [OUT_OF_DOMAIN] * 2), np.zeros(25, np.int64)
    calibration, decisions = CalibrationData(
        scores=Scores.of(np.tile([0.9, 0.1], (25, 1)), labels),
        calibrates=zeros == 0,
        contributed=False,
        floors={0.1: federation_floors(np.zeros((2, BINS), np.int64), sites=0, alpha=0.1)},
    ).decide(Study(classes=["a", "b"], out_of_domain=["normal"]))
    assert not calibration.guarantee.holds
    assert set(decisions.reasons) == {"no-guarantee"}
