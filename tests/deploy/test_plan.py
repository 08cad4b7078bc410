import numpy as np
import pytest
from scipy.stats import beta, binom, multinomial
from typer.testing import CliRunner

from sitecal import ConformalClassifier, SitecalError, plan
from sitecal.calibration.chances import chance_of_enough
from sitecal.cli.main import app
from sitecal_shared.conformal.ranks import rank

MIX = {"CCRCC": 0.57, "PRCC": 0.3, "CHRCC": 0.13}


def needs(**options):
    return [need.patients for need in plan(**options).needs]


@pytest.mark.parametrize(("alpha", "fewest"), [(0.1, 9), (0.05, 19), (0.01, 99)])
def test_the_fewest_patients_and_one_more_for_a_gate(alpha, fewest):
    assert needs(alpha=alpha, gate=False)[0] == fewest
    assert needs(alpha=alpha)[:2] == [fewest, fewest + 1]


def test_the_pac_and_error_bounds_have_their_known_sizes():
    assert needs(gate=False, max_error=0.05)[2:4] == [22, 2 * 45]


@pytest.mark.parametrize("patients", [26, 27, 40, 90])
def test_the_chance_of_enough_is_the_multinomials(patients):
    shares = list(MIX.values())
    counts = [(a, b, patients - a - b) for a in range(patients) for b in range(patients - a)]
    exact = sum(multinomial.pmf([c for c in counts if min(c) >= 9] or [[0] * 3], patients, shares))
    assert chance_of_enough(patients, np.array(shares), 9) == pytest.approx(exact, abs=1e-9)


def test_a_rare_class_follows_the_binomial():
    found = chance_of_enough(50_000, np.array([0.002]), 99)
    assert found == pytest.approx(binom.sf(98, 50_000, 0.002), abs=1e-7)


def test_so_many_patients_do_guarantee_every_class_that_often():
    patients, rng = needs(mix=MIX, gate=False)[4], np.random.default_rng(0)

    def every_class_holds(count):
        labels = rng.choice(3, count, p=list(MIX.values()))
        found = ConformalClassifier().fit(rng.dirichlet([1] * 3, count), labels).certificate()
        return all(row.basis == "own" for row in found.classes)

    assert 0.86 <= np.mean([every_class_holds(patients) for _ in range(400)]) <= 0.95
    assert np.mean([every_class_holds(patients - 15) for _ in range(400)]) < 0.86


def test_coverage_is_steady_from_that_number_on_and_not_just_below():
    def chance(n):
        return beta.sf(0.87, rank(n, 0.1), n + 1 - rank(n, 0.1))

    steady = needs(gate=False)[1]
    assert chance(steady - 1) < 0.9 <= min(map(chance, range(steady, 600)))


def test_a_goal_beyond_reach_is_said_to_be():
    assert needs(alpha=0.01, mix={"common": 1e6, "rare": 1}, gate=False)[2:4] == [None, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 10}, "alpha"),
        ({"confidence": 95}, "not a percentage"),
        ({"mix": {"A": 0.3, "B": 0.3}}, "Name every class"),
        ({"mix": {"A": 1, "B": 0}}, "above 0"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(SitecalError, match=message):
        plan(**options)


def test_counts_and_percentages_give_one_plan():
    run = CliRunner().invoke
    counted = run(app, ["plan", "--mix", "A=120", "--mix", "B=80", "--patients", "30"])
    assert "B is 8" in counted.output
    assert counted.output == run(app, ["plan", "--mix", "A=60%,B=40%", "--patients", "30"]).output
