import pandas as pd
import pytest

from sitecal_client.cases.table import read_cases
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder


@pytest.fixture
def forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(SiteFolder, "split_key", lambda self: b"key")
    found = Forgotten(SiteFolder(tmp_path))
    found.add(patients=["7"], slides=["a/S1.svs", "12"])
    return found


def kept(forgotten, **columns):
    rows = read_cases(pd.DataFrame(columns), need_labels=False)
    return forgotten.removed_from(rows)["slide"].tolist()


@pytest.mark.parametrize("slide", ["S1", "a/S1.h5", "./a/S1", "/data/a/S1.svs", "pt_files/S1.pt"])
def test_a_forgotten_slide_is_known_under_any_id_and_spelling(forgotten, slide):
    assert kept(forgotten, slide=[slide, "S2"]) == ["S2"]
    assert kept(forgotten, patient=["P", "P", "Q"], slide=[slide, "S3", "S2"]) == ["S2"]


def test_a_name_that_only_looks_the_same_is_kept(forgotten):
    assert kept(forgotten, slide=["b/S1.svs", "7"]) == ["b/S1.svs", "7"]
    by_patient = pd.DataFrame({"patient": ["7", "12"], "slide": ["7", "12"]})
    by_patient.attrs["slide_ids"] = False
    assert forgotten.removed_from(by_patient)["patient"].tolist() == ["12"]
