import pytest

from tests.client.daily.conftest import newcomers, ward  # noqa: F401
from tests.client.worklist.scenes import worklist


@pytest.fixture
def site(ward):  # noqa: F811
    with worklist(ward.folder) as served:
        yield served
