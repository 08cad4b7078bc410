import numpy as np
import pytest

from sitecal_client.preview import preview
from sitecal_server.asking import SitesFailed
from sitecal_server.federation import Federation
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.statistics import ClassSums, Counts, Moments, Standardise
from tests.small_study import direct_link, propose, site_folders

STYLELESS = {
    "adaptation__method": "none",
    "adaptation__interventions": False,
    "adaptation__consistency_weight": 0,
}


@pytest.mark.parametrize("changes", [{}, STYLELESS])
def test_a_site_joins_a_sum_on_style_only_if_its_preview_lists_it(cohort, tmp_path, changes):
    folders = site_folders(cohort, tmp_path)
    proposal = propose(folders, **changes)
    listed = ClassSums.discloses in preview(folders["North"], proposal).summed
    assert listed == (not changes)
    federation = Federation(direct_link(folders), proposal)
    counts, width = federation.sum(Counts())["counts"], federation.space.width
    federation.sum(Moments())
    federation.tell(Standardise(mean=np.zeros(width), scale=np.ones(width), counts=counts))
    if listed:
        assert federation.sum(ClassSums(class_means=None))["sums"].any()
        return
    with pytest.raises(SitesFailed) as failure:
        federation.sum(ClassSums(class_means=None))
    assert set(failure.value.faults.values()) == {Fault.COHORT}
