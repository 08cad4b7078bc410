import numpy as np
import pytest

from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.changes import what_changed
from tests.shared.conformal.synthetic import make_study, no_floors, scoring


@pytest.mark.parametrize(
    ("labels", "forgotten", "options", "words"),
    [
        ([0] * 9, 0, {}, "The guarantee is lost"),
        ([0] * 45, 0, {"max_error": 0.05, "gate": False}, "no longer reports any label"),
        ([0] * 10, 0, {}, "no longer a domain check"),
        ([0] * 39, 0, {}, "domain check is looser"),
        ([1] * 9 + [0] * 20, 0, {}, "threshold for 'c1'"),
        ([0] * 30, 29, {}, None),
    ],
)
def test_what_one_patient_fewer_costs(labels, forgotten, options, words):
    study, rows = make_study(**options), np.arange(len(labels))
    site = scoring([0.01] * len(labels), labels=labels, ood=rows)
    old, new = (
        conformalize(s, study, no_floors(study)) for s in (site, site.take(rows != forgotten))
    )
    found = [words in change for change in what_changed(old, new)]
    assert found == ([True] if words else [])
