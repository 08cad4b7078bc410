import pytest

from sitecal_server.rounds.schedule import plan
from sitecal_shared.study import TrainingSettings


@pytest.mark.parametrize(("sites", "steps"), [(3, 19), (8, 50), (10, 50), (100, 50)])
def test_a_round_is_one_pass_so_a_sites_work_stops_growing_with_the_federation(sites, steps):
    assert plan(TrainingSettings(), patients=400 * sites, sites=sites, width=64).steps == steps
