"""Pages and commands read without the site's lock, so a release may go while they read it."""

import pytest

from sitecal_client.daily.recalibration.pruning import remove_release
from sitecal_client.daily.recalibration.recalibrate import recalibrate
from sitecal_client.daily.releases import list_releases
from sitecal_client.release.manifest import ISSUE
from sitecal_client.release.sealed import MANIFEST
from sitecal_client.worklist.explanation import explain
from sitecal_shared.errors import SitecalError
from tests.races import just_before_reading

READERS = {
    "list": lambda ward, made: made.release in [one.name for one in list_releases(ward.store)],
    "case": lambda ward, made: not explain(ward.folder, made).withdrawn,
}


@pytest.fixture
def made(ward):
    """A prediction by a release that is no longer current."""
    [patient] = ward.arrive(1)
    recalibrate(ward.store, alpha=0.2)
    return ward.case(patient).prediction


@pytest.mark.parametrize("file", [MANIFEST, ISSUE])
@pytest.mark.parametrize("finds", READERS.values(), ids=READERS)
def test_a_release_removed_while_it_is_read_counts_as_gone(ward, made, finds, file, monkeypatch):
    assert finds(ward, made)
    path = ward.folder.releases / made.release / file
    just_before_reading(monkeypatch, path, lambda: remove_release(ward.folder, made.release))
    assert not finds(ward, made)
    assert [release.current for release in list_releases(ward.store)] == [True]


@pytest.mark.parametrize("file", [MANIFEST, ISSUE])
@pytest.mark.parametrize("finds", READERS.values(), ids=READERS)
def test_a_release_that_lost_a_file_is_still_an_error(ward, made, finds, file):
    (ward.folder.releases / made.release / file).unlink()
    with pytest.raises(SitecalError, match="from a backup"):
        finds(ward, made)
