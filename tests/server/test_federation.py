import numpy as np
import pytest

from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_server.federation import Federation
from sitecal_server.link.direct import DirectLink
from sitecal_server.rounds.statistics import gather_statistics
from sitecal_server.rounds.study import run_study
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.statistics import Moments
from tests.small_study import direct_link, propose, read_table, set_settings, site_folders


def test_masks_change_no_bit_of_a_study(cohort, tmp_path):
    outcomes, predictions = [], []
    for masked in (True, False):
        folders = site_folders(cohort, tmp_path / str(masked))
        link = direct_link(folders, masked=masked)
        outcomes.append(run_study(link, propose(folders, seed=3)))
        predictions.append([folder.predictions.read_bytes() for folder in folders.values()])
    assert outcomes[0].checkpoint.model_dump_json() == outcomes[1].checkpoint.model_dump_json()
    assert outcomes[0].results == outcomes[1].results
    assert predictions[0] == predictions[1]


def test_summed_statistics_are_those_of_the_pooled_training_patients(cohort, tmp_path):
    folders = site_folders(cohort, tmp_path / "sites")
    found = gather_statistics(Federation(direct_link(folders), propose(folders)))

    splits = [read_table(folder.studies()[0].splits) for folder in folders.values()]
    training = {p for table in splits for p in table["patient"][table["split"] == "train"]}
    cases = read_table(cohort[0]).loc[lambda rows: rows["patient"].isin(training)]
    store = pack(open_features(cohort[1]), list(cases["slide"]), tmp_path / "bags")
    slides = cases.groupby("patient")["slide"].transform("size").to_numpy()
    tiles = np.diff(store.offsets)
    weights = np.repeat(1 / (slides * tiles), tiles)
    mean = np.average(store.tiles.astype(float), axis=0, weights=weights)
    variance = np.average((store.tiles - mean) ** 2, axis=0, weights=weights)
    assert found.mean == pytest.approx(mean, abs=1e-5)
    assert found.scale == pytest.approx(np.sqrt(variance), abs=1e-5)
    assert list(found.counts) == list(cases.groupby("label")["patient"].nunique())
    assert found.style.directions.shape == (64, 2)


def test_t10_sites_with_different_encoders_of_one_width_are_refused(cohort, tmp_path):
    folders = site_folders(cohort, tmp_path)
    # East sorts first and records nothing, so it agrees with both.
    for site, encoder in {"North": "uni_v1", "West": "phikon_v2"}.items():
        set_settings(folders[site], extraction__encoder=encoder)
    with pytest.raises(SitecalError, match=r"'North' and 'West'.*encoder uni against phikon-v2"):
        Federation(direct_link(folders), propose(folders))


@pytest.mark.parametrize("fault", ["garbage", "stale"])
def test_a_malformed_or_stale_answer_is_never_summed(cohort, tmp_path, fault):
    folders = site_folders(cohort, tmp_path)
    handlers = dict(direct_link(folders).handlers)
    honest, answers = handlers["South"], []

    def south(request):
        answers.append(honest(request))
        return answers[-1] if len(answers) < 4 else {"garbage": b"?", "stale": answers[2]}[fault]

    federation = Federation(DirectLink({**handlers, "South": south}), propose(folders))
    federation.sum(Moments())
    with pytest.raises(SitecalError, match="answer from 'South' is malformed"):
        federation.sum(Moments())
