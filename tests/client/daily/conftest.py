import pytest

from tests.client.daily.ward import Ward, later_patients


@pytest.fixture(scope="session")
def newcomers(tmp_path_factory):
    return later_patients(tmp_path_factory.mktemp("later"))


@pytest.fixture
def ward(simulation, newcomers, tmp_path):
    return Ward(simulation.sites["North"], tmp_path, newcomers)
