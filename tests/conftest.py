import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and threads that spin for a busy core make each many times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Torch seeds itself anew in each process, which would let a test fail by chance."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public TCGA cohorts, which is not part of the project."""
    folder = os.environ.get("SITECAL_TEST_DATA")
    if not folder:
        pytest.skip("SITECAL_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The case table and feature folder of five small synthetic hospitals."""
    from tests.small_study import write_cohort

    return write_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="session")
def simulation(cohort, tmp_path_factory):
    """A finished study of that cohort. Tests must not change its folder."""
    import sitecal
    from tests.small_study import QUICK

    return sitecal.simulate(*cohort, tmp_path_factory.mktemp("study") / "out", settings=QUICK)
