from dataclasses import replace

import numpy as np
import pytest

from sitecal_shared.conformal.calibration import conformalize, leave_one_out
from sitecal_shared.conformal.federation import federation_floors, score_histograms
from sitecal_shared.conformal.gate import Gate, gate_in_force, passing
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.tuning import Tuning
from tests.shared.conformal.synthetic import make_study, multiclass

SHARES = [0.5, 0.25, 0.12, 0.08, 0.05]
MODES = [
    {"guarantee": "auto"},
    {"guarantee": "overall"},
    {"guarantee": "class"},
    {"guarantee": "group", "group": "sex"},
]
OPTIONS = [{}, {"pac_delta": 0.2}, {"miss_weights": {"c0": 0.1, "c1": 0.3}, "miss_risk": 0.08}]
# Around the fewest patients (4, or 8 under PAC), and where the small-site gate starts to drop two.
SIZES = [0, 1, 4, 5, 6, 8, 9, 10, 13, 25, 39, 40]


def draw_site(rng, in_domain):
    """With or without strangers, tied scores and tied distances."""
    strangers = rng.choice([0, 0, 1, 3, 8])
    site = multiclass(rng, in_domain + strangers, SHARES, signal=1.0)
    site.labels[rng.permutation(len(site))[:strangers]] = OUT_OF_DOMAIN
    if rng.random() < 0.5:
        site = replace(site, probabilities=site.probabilities.round(1), noise=site.noise.round())
    lone = rng.choice([-1.0, 1.0]) * (np.arange(len(site)) == 0)
    return replace(site, ood=[site.ood, site.ood, site.ood.round(), lone][rng.integers(4)])


def assert_matches_the_loop(rng, study, site, gate):
    def floors_of(histograms):
        return federation_floors(histograms, sites=3, alpha=study.calibration.alpha)

    contributed = bool(rng.random() < 0.8)
    counted = contributed & passing(gate_in_force(site, study.calibration, gate), site.ood)
    summed = score_histograms(multiclass(rng, rng.choice([0, 30]), SHARES), study, gate=None)
    summed += contributed * score_histograms(site, study, gate=gate)
    given = {"tuning": Tuning(gate=gate, expected_counts=(50, 25, 20, 8, 5))}
    fast = leave_one_out(site, study, floors_of(summed), contributed=contributed, **given)
    assert len(fast.reasons) == len(site)
    for row in range(len(site)):
        alone = np.arange(len(site)) == row
        own = score_histograms(site.take(alone & counted), study, gate=gate)
        others = conformalize(site.take(~alone), study, floors_of(summed - own), **given)
        slow = others.predict(site.take(alone))
        assert fast.sets[row].tolist() == slow.sets[0].tolist()
        assert (fast.passed[row], fast.reasons[row]) == (slow.passed[0], slow.reasons[0])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("source", ["tuning", "calibration", "none"])
def test_leave_one_out_matches_the_loop(mode, options, score, source, request):
    rng = np.random.default_rng(list(request.node.name.encode()))
    study = make_study(5, alpha=0.2, score=score, gate=source != "none", **mode, **options)
    gate = Gate(cutoff=1.0) if source == "tuning" else None
    for in_domain in SIZES:
        assert_matches_the_loop(rng, study, draw_site(rng, in_domain), gate)
