from dataclasses import replace

import numpy as np
import pytest

from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.phrases import at_least
from sitecal_shared.conformal.tuning import Tuning, deferral_cutoff
from tests.shared.conformal.synthetic import make_study, no_floors, scoring


@pytest.mark.parametrize(
    ("probability", "text"), [(0.75, "75%"), (0.7311, "73.2%"), (0.9997412, "99.975%")]
)
def test_a_needed_probability_is_never_understated_or_rounded_to_certainty(probability, text):
    assert at_least(probability) == text


def test_the_certificate_gives_both_cutoffs():
    study = make_study(max_error=0.05, defer=0.2)
    site = scoring([0.01] * 50 + [0.7] * 10)
    calibration = conformalize(site, study, no_floors(study), Tuning(deferral=0.6543))
    assert "needs a probability of 75%" in calibration.guarantee.sentence
    assert "total uncertainty is above 0.6543 is deferred" in " ".join(calibration.guarantee.notes)


def test_risk_control_keeps_the_warning_about_other_diagnoses():
    study, site = make_study(), scoring([0.01] * 60, labels=[0] * 58 + [OUT_OF_DOMAIN] * 2)
    notes = " ".join(conformalize(site, study, no_floors(study)).guarantee.notes)
    assert "any other diagnosis may still be reported" in notes
    assert "2 out-of-domain patients got past the checks" in notes


def test_an_uncertainty_that_is_always_zero_gives_no_cutoff():
    tuners = replace(scoring([0.1] * 30), aleatoric=np.zeros(30))
    assert deferral_cutoff(tuners, make_study(defer=0.2).calibration) is None
