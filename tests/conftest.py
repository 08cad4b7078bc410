import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public TCGA cohorts, which is not part of the project."""
    folder = os.environ.get("SITECAL_TEST_DATA")
    if not folder:
        pytest.skip("SITECAL_TEST_DATA is not set")
    return Path(folder)
