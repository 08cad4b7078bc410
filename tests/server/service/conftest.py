import pytest

from sitecal_server.rounds.study import run_study
from tests.server.service.hospitals import THREE, Hospitals
from tests.small_study import direct_link, propose, set_settings, site_folders


@pytest.fixture
def three(cohort, tmp_path):
    with Hospitals(tmp_path, cohort, THREE) as hospitals:
        yield hospitals


@pytest.fixture
def four(cohort, tmp_path):
    with Hospitals(tmp_path, cohort, [*THREE, "West"]) as hospitals:
        yield hospitals


@pytest.fixture(scope="session")
def undisturbed(cohort, tmp_path_factory):
    """What the three sites' quick study gives with no service, transport or fault."""
    folders = site_folders(cohort, tmp_path_factory.mktemp("undisturbed"), only=THREE)
    for folder in folders.values():
        set_settings(folder, policy__smallest_cohort=3)
    return run_study(direct_link(folders), propose(folders))
