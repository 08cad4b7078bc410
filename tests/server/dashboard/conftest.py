import pytest

from tests.server.dashboard.scenes import Scene


@pytest.fixture
def scene(tmp_path):
    with Scene(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def one_site(tmp_path_factory):
    """For tests that change nothing."""
    with Scene(tmp_path_factory.mktemp("scene")) as made:
        made.enrol("East")
        yield made
