import pytest

from sitecal_server.enrolment.port import open_public_port
from tests.deployment import make_coordinator


@pytest.fixture
def coordinator(tmp_path):
    return make_coordinator(tmp_path / "coordinator")


@pytest.fixture
def superlink(coordinator):
    with open_public_port(coordinator) as superlink:
        yield superlink
