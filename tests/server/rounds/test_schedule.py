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
