import pytest

from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from tests.shared.conformal.synthetic import make_study, no_floors, scoring, steps


def guarantee(patients, *, strangers=0, gated=False, scale=1, **settings):
    study, total = make_study(**settings), patients + strangers
    scores = scoring(
        scale * steps(total),
        labels=[0] * patients + [OUT_OF_DOMAIN] * strangers,
        ood=scale * steps(total) if gated else None,
    )
    return conformalize(scores, study, no_floors(study)).guarantee


def test_a_small_site_is_told_how_many_more_it_needs():
    assert "This site has 6 calibration patients; 90% needs 9, so 3 more." in guarantee(6).sentence
    assert "1 calibration patient; 97.5% needs 39," in guarantee(1, alpha=0.025).sentence
    assert "90% with 95% confidence needs 29," in guarantee(6, pac_delta=0.05).sentence


@pytest.mark.parametrize(
    "settings",
    [{}, {"guarantee": "class"}, {"guarantee": "group", "group": "sex"}, {"pac_delta": 0.1}],
)
def test_the_promise_states_its_limits_and_depends_on_no_score(settings):
    stated = guarantee(60, gated=True, **settings)
    for phrase in ("at least 90% on average", "who pass the domain check", "reported label"):
        assert phrase in stated.sentence
    assert stated == guarantee(60, gated=True, scale=7, **settings)


def test_a_site_without_a_gate_does_not_claim_one():
    assert "domain check" not in guarantee(60, gate=False).sentence


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pac_delta": 0.1},
        {"strangers": 3},
        {"strangers": 2, "alpha": 0.15},
        {"miss_weights": {"c0": 0.5}, "miss_risk": 0.02},
        {"miss_weights": {"c0": 0.3, "c1": 0.2}, "miss_risk": 0.01, "strangers": 1},
    ],
)
def test_the_patients_asked_for_are_just_enough(settings):
    enough = 4 + guarantee(4, **settings).patients_needed
    assert guarantee(enough, **settings).holds
    one_short = guarantee(enough - 1, **settings)
    assert not one_short.holds
    assert f"needs {enough}, so 1 more" in one_short.sentence
