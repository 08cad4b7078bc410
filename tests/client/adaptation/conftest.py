import pytest

from tests.client.adaptation.world import World


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return World.trained(tmp_path_factory.mktemp("world"))
