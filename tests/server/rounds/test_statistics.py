import numpy as np
import pandas as pd
import pytest

from sitecal.demo.hospitals import CLASSES
from sitecal_server.federation import Federation
from sitecal_server.rounds.statistics import gather_statistics
from tests.small_study import direct_link, propose, site_folders

TRAINING = ["North", "South", "East"]


def summed(folders, **settings):
    """Every step's totals, in order, and the statistics."""
    federation, seen = Federation(direct_link(folders), propose(folders, **settings)), []
    total = federation.sum
    federation.sum = lambda step: seen.append((step.name, found := total(step))) or found
    return seen, gather_statistics(federation)


def change_first_patient(folder, **cells):
    path = folder.root / "cases.parquet"
    cases = pd.read_parquet(path)
    cases.loc[cases["patient"] == cases["patient"].iloc[0], list(cells)] = list(cells.values())
    cases.to_parquet(path)


def test_no_sum_of_embeddings_holds_a_rare_classs_patient(cohort, tmp_path):
    found = {}
    for split in ("train", "test"):
        folders = site_folders(cohort, tmp_path / split, only=TRAINING)
        change_first_patient(folders["North"], label="Rare", split=split)
        found[split] = summed(folders, classes=[*CLASSES, "Rare"])
    (seen, statistics), (without, _) = found["train"], found["test"]
    assert statistics.counts[-1] == 1
    assert dict(seen)["class-sums"]["sums"][-1] == pytest.approx(0)
    # The mean is zero, so whatever these lacked of zero would be that patient.
    first_sums = next(totals["sums"] for name, totals in seen if name == "class-sums")
    assert first_sums.sum(axis=0) == pytest.approx(0, abs=1e-3)
    for name in ("moments", "scatter", "residuals", "offsets"):
        np.testing.assert_equal(dict(seen)[name], dict(without)[name])


def test_offsets_are_not_summed_where_they_would_single_out_a_tiny_site(cohort, tmp_path):
    folders = site_folders(cohort, tmp_path, only=[*TRAINING, "Outpost"])
    change_first_patient(folders["Outpost"], split="train")
    seen, statistics = summed(folders)
    assert 0 < dict(seen)["moments"]["at_small_sites"] < 11
    assert [name for name, _ in seen] == ["counts", "moments", "scatter", "class-sums", "residuals"]
    assert statistics.style.directions.shape == (64, 0)
