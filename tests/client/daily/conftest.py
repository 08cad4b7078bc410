import pytest

from tests.client.daily.laboratory import Laboratory, study_of_slides
from tests.client.daily.ward import Ward, later_patients


@pytest.fixture(scope="session")
def newcomers(tmp_path_factory):
    return later_patients(tmp_path_factory.mktemp("later"))


@pytest.fixture
def ward(simulation, newcomers, tmp_path):
    return Ward(simulation.sites["North"], tmp_path, newcomers)


@pytest.fixture(scope="session")
def scanned(tmp_path_factory):
    return study_of_slides(tmp_path_factory.mktemp("scanned"))


@pytest.fixture
def lab(scanned, tmp_path):
    return Laboratory(scanned.sites["North"], tmp_path)
