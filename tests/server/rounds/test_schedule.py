import pytest

from sitecal_server.rounds.schedule import plan
from sitecal_shared.settings.training import TrainingSettings


@pytest.mark.parametrize(("sites", "steps"), [(3, 19), (8, 50), (10, 50), (100, 50)])
def test_a_round_is_one_pass_so_a_sites_work_stops_growing_with_the_federation(sites, steps):
    assert plan(TrainingSettings(), patients=400 * sites, sites=sites, width=64).steps == steps


@pytest.mark.parametrize(("sites", "rate"), [(3, 0.001), (8, 0.001), (32, 0.002)])
def test_fewer_steps_are_larger(sites, rate):
    schedule = plan(TrainingSettings(), patients=400 * sites, sites=sites, width=64)
    assert schedule.peak_learning_rate == pytest.approx(rate)


def test_a_linear_probe_takes_larger_steps_unless_the_study_sets_them():
    def rate(**settings):
        sizes = {"patients": 900, "sites": 3, "width": 192}
        return plan(TrainingSettings(**settings), head="linear", **sizes).peak_learning_rate

    assert (rate(), rate(learning_rate=0.002)) == pytest.approx((0.01, 0.002))
