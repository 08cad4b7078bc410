"""The quick subset. `python -m tests.bench.faults` runs every scenario."""

from functools import partial

import pytest

from tests.faults import scenarios
from tests.faults.disk import CannotMount
from tests.faults.harness import COORDINATOR, deployment, write_cohort


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("hospitals"))


@pytest.fixture(scope="module")
def undisturbed(hospitals, tmp_path_factory):
    with deployment(tmp_path_factory.mktemp("undisturbed"), hospitals) as deployed:
        return scenarios.undisturbed(deployed)


@pytest.fixture
def deployed(hospitals, undisturbed, tmp_path):
    with deployment(tmp_path, hospitals) as deployed:
        yield deployed


def test_f1_f2_a_late_site_is_waited_for_and_a_cut_upload_counts_once(deployed, undisturbed):
    begin = partial(scenarios.begin_without_the_largest, deployed)
    assert scenarios.upload_reset(deployed, begin=begin) == undisturbed


def test_either_side_resumes_after_kill_9(deployed, undisturbed):
    for trap in scenarios.held_at(deployed, [("train", 2), ("calibrate", 1)]):
        killed = scenarios.VICTIM if trap.step == "train" else COORDINATOR
        scenarios.kill_and_restart(deployed, killed)
    assert deployed.finish() == undisturbed


def test_a_sites_full_disk_is_named_and_the_study_resumes(deployed, undisturbed):
    try:
        releases = scenarios.site_disk_full_after(deployed, [("train", 1)], from_the_start=True)
    except CannotMount as reason:
        pytest.skip(str(reason))
    assert releases == undisturbed
